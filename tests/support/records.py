"""Records that aiokafka would not write, though producers in C and Go do."""

from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

MARK = "caf?"


class BatchWithBadNames(_DefaultRecordBatchBuilderPy):
    """A header that is named MARK gets a name in Latin-1."""

    def build(self):
        self._buffer[:] = self._buffer.replace(MARK.encode(), "café".encode("latin-1"))
        return super().build()
