"""How far a maintenance has got, kept on disk so that it can be resumed after its own death."""

from __future__ import annotations

import fcntl
import os
import shlex
from pathlib import Path
from typing import Literal

import msgspec

Stage = Literal["due", "draining", "running", "waiting", "done"]


class JournalError(Exception):
    """The message is a sentence for a person."""


class Job(msgspec.Struct):
    selection: list[str]
    """The nodes or the label, as they were asked for."""
    command: list[str]
    stages: dict[str, Stage]
    stays_closed: list[str] = []
    """The nodes that someone else had cordoned."""
    version: Literal[1] = 1

    @property
    def begun(self) -> list[str]:
        """The nodes that it has closed and not yet reopened."""
        return [name for name, stage in self.stages.items() if stage not in ("due", "done")]


def taken_up(earlier: Job | None, asked: Job, resume: bool, restart: bool) -> Job:
    """The job to run: this one, or the unfinished one that it continues."""
    if earlier is None or set(earlier.stages.values()) == {"due"}:
        return asked
    if restart:  # the nodes that the earlier run has left closed are still ours to reopen
        for name in earlier.begun:
            if name in asked.stages:
                asked.stages[name] = "draining"
                asked.stays_closed += [name] * (name in earlier.stays_closed)
        return asked
    if earlier.selection != asked.selection or not (resume or earlier.command == asked.command):
        what = f"{' '.join(earlier.selection)} with `{shlex.join(earlier.command)}`"
        raise JournalError(
            f"The maintenance of {what} is unfinished. Run it again, add --resume to go on with "
            "another command, or add --restart."
        )
    earlier.command = asked.command
    earlier.stages = {n: earlier.stages.get(n, "due") for n in [*asked.stages, *earlier.begun]}
    return earlier


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        """The commands inherit it, so nothing resumes while one that was orphaned still runs."""
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self.lock)
            raise JournalError(
                "A maintenance of this pool, or a command that it started, is still running."
            ) from None

    def close(self, has_orphans: bool = False) -> None:
        if not has_orphans:  # or a daemon that a command left behind would keep the lock
            fcntl.flock(self.lock, fcntl.LOCK_UN)
        os.close(self.lock)

    def load(self) -> Job | None:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=Job)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise JournalError(f"Cannot read {self.path} ({error}); move it away.") from None

    def save(self, job: Job) -> None:
        draft = self.path.with_name(f"{self.path.name}.new")
        with open(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.encode(job))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
