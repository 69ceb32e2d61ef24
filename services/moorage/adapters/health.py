"""A file that a healthy service keeps fresh, so that a check needs no port and no heavy import."""

import hashlib
import math
import os
import tempfile
import time
from pathlib import Path

from moorage.adapters.settings import Settings

FRESH_SECONDS = 15


class Pulse:
    def __init__(self, service: str, settings: Settings) -> None:
        stack = hashlib.sha256(settings.kafka_address.encode()).hexdigest()[:12]
        self._path = Path(tempfile.gettempdir(), f"moorage-{service}-{stack}.healthy")
        self._beaten = -math.inf

    def beat(self) -> None:
        self._beaten = time.monotonic()
        # The folder is shared, so replace whatever has this name rather than write through it.
        handle, draft = tempfile.mkstemp(prefix=self._path.name)
        os.close(handle)
        try:
            os.replace(draft, self._path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def clear(self) -> None:
        """Take back this process's own beat. With none, the file is another worker's."""
        if self._beaten > -math.inf:
            self._beaten = -math.inf
            self._path.unlink(missing_ok=True)

    def is_beating(self) -> bool:
        """Whether this very process is healthy. The file may be another worker's."""
        return time.monotonic() - self._beaten < FRESH_SECONDS

    def is_fresh(self) -> bool:
        try:
            return abs(time.time() - self._path.stat().st_mtime) < FRESH_SECONDS
        except FileNotFoundError:
            return False
