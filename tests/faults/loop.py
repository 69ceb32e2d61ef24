"""An event loop with no sockets, no threads and no waiting."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    """Where a real loop would sleep, this one moves its clock on."""

    def __init__(self):
        super().__init__()
        self._now, self._selector = 0.0, self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "every task waits for another"
        self._now += timeout

    def run_in_executor(self, executor, work, *arguments):
        async def run():
            return work(*arguments)

        return self.create_task(run())

    def _process_events(self, events):
        """There are no sockets."""

    def _write_to_self(self):
        """There is no other thread to be woken by."""
