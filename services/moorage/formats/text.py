"""Turns the bytes of a file into text."""

import logging
from contextlib import suppress

ENCODINGS = ["utf_16", "utf_32", "cp1252"]
"""Besides UTF-8. A few names in a table of numbers are too little to tell other code pages by."""

log = logging.getLogger(__name__)


def decode(data: bytes) -> str:
    """Raises ValueError if it is not text."""
    # Valid UTF-8 is never guessed at: the detector takes some short names in it for Windows-1252.
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    from charset_normalizer import from_bytes  # slow to load, and seldom needed

    found = from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if found is None:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if not found.bom:
        log.warning("the file is not UTF-8, and is read as Windows-1252")
    return str(found)
