"""Keeps the desired state in the agent's folder, as ledger.json."""

from __future__ import annotations

import fcntl
import os
import socket
from pathlib import Path

import orjson

from moorage.agent.desired import DesiredState, MemberState
from moorage.agent.ports import Failure, Json

VERSION = 2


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
        self.was_used = (folder / "lock").exists()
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
            desired = decode(self._path.read_bytes())
        except Failure as error:
            raise Failure(f"{self._path} {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Failure(
                f"{self._path} is damaged ({error}); move it away, and it is rebuilt from the host"
            ) from None
        if (desired.pool, desired.node) != (pool, node):
            raise Failure(
                f"{self._path} is of the node {desired.node!r} in the pool {desired.pool!r}; "
                "give each node its own --state"
            )
        return desired

    def save(self, desired: DesiredState) -> None:
        if (content := encode(desired)) != self._saved:
            write_whole(self._path, content)
            self._saved = content


def encode(desired: DesiredState) -> bytes:
    rest = {k: v for k, v in vars(desired).items() if k != "members"}
    fields = {
        "version": VERSION,
        "duties": [(*member, vars(state)) for member, state in desired.members.items()],
        "left_alone": sorted(desired.left_alone),
        "to_confirm": [(*member, each) for member, each in desired.to_confirm.items()],
    }
    return orjson.dumps(rest | fields)


def decode(content: bytes) -> DesiredState:
    fields = orjson.loads(content)
    if (version := fields.pop("version")) == 1:
        _upgrade(fields)
    elif version != VERSION:
        raise Failure(f"has version {version}, and this agent reads up to {VERSION}")
    members = {(id, index): MemberState(**state) for id, index, state in fields.pop("duties")}
    left_alone = {(id, index) for id, index in fields.pop("left_alone")}
    to_confirm = {(id, index): each for id, index, each in fields.pop("to_confirm")}
    return DesiredState(**fields, members=members, left_alone=left_alone, to_confirm=to_confirm)


def _upgrade(fields: Json) -> None:
    """Format 1 does not say why a copy leaves, so a guest is stopped and keeps its definition."""
    booked = [[id, index] for id, index, _ in fields["duties"]]
    fields["left_alone"] = [each for each in fields["left_alone"] if each not in booked]
    fields["to_confirm"] = []
    for _, _, state in fields["duties"]:
        state["reason"] = "asked" if state["may_run"] else "ended"
        state["owes_stopped"] |= state["may_run"]
        meta = (state["work"] or state["leaving"] or {}).get("meta", {})
        state["was_adopted"] = state["adopted"] or not meta.keys() & {"disks", "kernel"}
        if state["adopted"] and state["phase"] == "running":
            state["phase"], state["by_name"] = "adopted", True
