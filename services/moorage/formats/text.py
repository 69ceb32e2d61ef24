"""Turns the bytes of a file into text."""

import logging
from math import inf

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
"""The first that fits is taken. A few names among numbers are too little to tell code pages by."""

log = logging.getLogger(__name__)


def decode(data: bytes) -> str:
    """Raises ValueError if it is not text."""
    from charset_normalizer import from_bytes  # slow to load

    fits = from_bytes(data, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    found = min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default=None)
    if found is None:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if found.encoding == "cp1252":
        log.warning("the file is read as Windows-1252; if names look wrong, save it as UTF-8")
    return str(found)
