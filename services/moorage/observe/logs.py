"""Logs on standard error: JSON lines for collectors, or text for a person."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime

_CREDENTIALS = re.compile(r"(?<=://)[^\s/]*(?=@)|(?<=[?&]password=)[^\s&]+|(?<=Bearer )\S+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

log = logging.getLogger(__name__)


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool, token: str) -> None:
        super().__init__()
        self._as_json, self._token = as_json, token

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = self._without_secrets(record.getMessage())
        trace = self._without_secrets(self.formatException(record.exc_info or (None, None, None)))
        if self._as_json:
            line = {"time": time, "level": record.levelname, "logger": record.name}
            line |= {"message": message} | ({"exception": trace} if record.exc_info else {})
            return json.dumps(line)
        lines = [f"{time} {record.levelname} {message}"]
        lines += trace.split("\n") if record.exc_info else ()
        return "\n".join(_CONTROL.sub(lambda found: repr(found[0])[1:-1], each) for each in lines)

    def _without_secrets(self, text: str) -> str:
        return _CREDENTIALS.sub("***", text.replace(self._token, "***") if self._token else text)


def set_up_logging() -> None:
    """Log as MOORAGE_LOG says, or else as text to a terminal and as JSON to anything else."""
    usual = "text" if sys.stderr.isatty() else "json"
    asked = os.environ.get("MOORAGE_LOG", "").strip().lower() or usual
    style = asked if asked in ("json", "text") else usual
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(style == "json", os.environ.get("MOORAGE_TOKEN", "").strip()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("moorage").setLevel(logging.INFO)
    # It logs every retry, many times a second. What matters reaches us as an exception.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    if style != asked:
        log.warning("MOORAGE_LOG must be json or text. Logging as %s.", style)
