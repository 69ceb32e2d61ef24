"""JSON that has no type of its own. The command line imports this, so it must stay light."""

from typing import Any

import orjson

Json = dict[str, Any]


def encoded(value: object) -> bytes:
    """JSON that will be kept for a while. What orjson returns takes 4 KiB however short it
    is, so this makes a copy of the right size."""
    return orjson.dumps(value, None, orjson.OPT_APPEND_NEWLINE)[:-1]
