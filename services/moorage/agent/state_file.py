"""Keeps the desired state in the agent's folder, as ledger.json."""

from __future__ import annotations

import fcntl
import os
import socket
from dataclasses import asdict
from pathlib import Path

import orjson

from moorage.agent.desired import DesiredState, MemberState
from moorage.agent.ports import Failure

VERSION = 1


def write_whole(path: Path, content: bytes) -> None:
    """After a crash, the file has either its old content or the new."""
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class StateFile:
    """Holds the folder's lock until it is closed or the process ends."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path, self._saved = folder / "ledger.json", b""
        self._lock = (folder / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise Failure(f"another agent is running with the state in {folder}") from None

    def close(self) -> None:
        self._lock.close()

    def load(self, pool: str, node: str) -> DesiredState:
        if not self._path.exists():
            desired = DesiredState(pool, node, f"{socket.gethostname()}-{os.urandom(4).hex()}")
            self.save(desired)
            return desired
        try:
            fields = orjson.loads(self._path.read_bytes())
            if (version := fields.pop("version")) != VERSION:
                raise Failure(f"{self._path} has version {version}, and this agent reads {VERSION}")
            members = {
                (id, index): MemberState(**state) for id, index, state in fields.pop("duties")
            }
            left_alone = {(id, index) for id, index in fields.pop("left_alone")}
            desired = DesiredState(**fields, members=members, left_alone=left_alone)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Failure(
                f"{self._path} is damaged ({error}); move it away to rebuild it from the events"
            ) from None
        if (desired.pool, desired.node) != (pool, node):
            raise Failure(
                f"{self._path} is of the node {desired.node!r} in the pool {desired.pool!r}; "
                "give each node its own --state"
            )
        return desired

    def save(self, desired: DesiredState) -> None:
        members = [(*member, asdict(state)) for member, state in desired.members.items()]
        fields = {"version": VERSION, "duties": members, "left_alone": sorted(desired.left_alone)}
        rest = {name: value for name, value in vars(desired).items() if name != "members"}
        if (content := orjson.dumps(rest | fields)) != self._saved:
            write_whole(self._path, content)
            self._saved = content
