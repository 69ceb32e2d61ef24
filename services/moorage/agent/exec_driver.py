"""The `exec` driver: the operator's program does the work. docs/agent.md has the protocol."""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

import orjson
import psutil
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from moorage.agent.ports import Failure, Json, Key, Member, Reading, Seen, Setup, Unsettled, key_of
from moorage.agent.privilege import require_no_admin_login, require_no_escalation
from moorage.agent.process_trees import ProcessTrees

T = TypeVar("T")
TIMEOUTS = {"timeout": 60.0, "move_timeout": 1800.0}
MOST_OUTPUT_BYTES = 16 << 20
MESSAGE_BYTES = 600
TRY_AGAIN = os.EX_TEMPFAIL
STEP_SECONDS = 0.05


class Listed(BaseModel):
    model_config = ConfigDict(strict=True)

    id: str = Field(min_length=1)
    index: int = Field(default=0, ge=0)
    generation: int = Field(default=0, ge=0)
    running: bool = True
    status: int | None = None
    unbooked: Json | None = None
    usage: Any = None
    """A `Usage`. It is read apart, so that a fault in it never stops the work."""


class Usage(BaseModel):
    """The process to measure, or the program's own figures."""

    model_config = ConfigDict(strict=True, extra="forbid")

    pid: int | None = Field(default=None, gt=1, lt=2**31)
    cpu_seconds: float | None = Field(default=None, ge=0)
    waited_seconds: float = Field(default=0, ge=0)
    memory: int | None = Field(default=None, ge=0)


_LISTING, _LABELS, _OBJECT, _USAGE = (
    TypeAdapter(list[Listed]),
    TypeAdapter(dict[str, str]),
    TypeAdapter(Json),
    TypeAdapter(Usage),
)


class ExecDriver:
    def __init__(self, setup: Setup) -> None:
        if not (named := setup.options.get("program")):
            raise Failure("the exec driver needs --option program=PATH")
        if not (program := shutil.which(os.path.expanduser(named))):
            raise Failure(f"the program {named!r} does not exist, or is not executable")
        self._program, self._setup = os.path.abspath(program), setup
        self._timeouts = {name: _seconds(setup.options, name) for name in TIMEOUTS}
        if (trust := setup.options.get("trust_work", "no")) not in ("yes", "no"):
            raise Failure("--option trust_work must be yes or no")
        self._trusts_work = trust == "yes"
        if not self._trusts_work:
            require_no_admin_login(setup)
        self._calls, self._folder = setup.folder / "calls", setup.folder / "program"
        for folder in (self._calls, self._folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._listing: tuple[float, Sequence[Listed]] = 0.0, ()
        self._trees = ProcessTrees()

    def labels(self) -> dict[str, str]:
        return _read(_LABELS, self._call("labels", {}) or b"{}")

    def read_usage(self, works: Sequence[Json]) -> dict[Member, Reading]:
        """From the last listing, since a call of its own would make the agent's next one wait."""
        (at, listing), roots, readings = self._listing, {}, {}
        newest = {
            (each.id, each.index): each.usage
            for each in sorted(listing, key=lambda each: each.generation)
            if each.running
        }
        for member in ((work["id"], work["index"]) for work in works):
            if newest.get(member) is None:
                continue
            usage = _read(_USAGE, orjson.dumps(newest[member]))
            if usage.pid:
                roots[member] = usage.pid
            else:
                readings[member] = Reading(
                    at, usage.cpu_seconds, usage.waited_seconds, usage.memory
                )
        return readings | self._trees.read(roots)

    def list(self) -> list[Seen]:
        listing = _read(_LISTING, self._call("list", {}))
        self._listing = time.monotonic(), listing
        return [
            Seen(
                Key(each.id, each.index, each.generation), each.running, each.status, each.unbooked
            )
            for each in listing
        ]

    def start(self, work: Json) -> None:
        key = key_of(work)
        if not (
            _wait_for_earlier_call(self._record(work))
            and any(each.key == key for each in self.list())
        ):
            self._act("start", work)

    def stop(self, work: Json) -> None:
        self._act("stop", work)

    def resize(self, work: Json) -> None:
        self._act("resize", work)

    def move(self, work: Json, move: Json, labels: Mapping[str, str]) -> None:
        try:
            self._act("move", move | work | {"labels": dict(labels)})
        except Failure as failure:
            if not self._is_gone(work):
                raise
            raise Unsettled(f"{failure}; and it no longer runs here") from None

    def receive(self, work: Json, move: Json) -> None:
        self._act("receive", move | work)

    def _is_gone(self, work: Json) -> bool:
        with suppress(Failure):
            member = work["id"], work["index"]
            return not any(each.running and each.key[:2] == member for each in self.list())
        return False

    def _record(self, event: Json) -> Path:
        member = orjson.dumps([event.get("id"), event.get("index")])
        return self._calls / hashlib.sha256(member).hexdigest()

    def _act(self, action: str, event: Json) -> None:
        if action in ("start", "receive") and not self._trusts_work:
            require_no_escalation(self._setup, event)
        _read(_OBJECT, self._call(action, event) or b"{}")

    def _call(self, action: str, event: Json) -> bytes:
        setup = self._setup
        context = {"pool": setup.pool, "node": setup.node, "options": dict(setup.options)}
        message = event | context | {"action": action, "folder": str(self._folder)}
        seconds = self._timeouts["move_timeout" if action == "move" else "timeout"]
        _wait_for_earlier_call(record := self._record(event))
        # Files, since a workload that inherited a pipe would keep it open.
        with TemporaryFile() as output, TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    [self._program],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=errors,
                    env={k: v for k, v in os.environ.items() if not k.startswith("MOORAGE_")},
                    start_new_session=True,
                )
            except OSError as error:
                raise Failure(f"cannot run {self._program}: {error.strerror}") from None
            with suppress(BrokenPipeError), process:
                try:
                    born, deadline = (
                        psutil.Process(process.pid).create_time(),
                        time.time() + seconds,
                    )
                    record.write_bytes(orjson.dumps([process.pid, born, deadline]))
                    trouble = _wait(process, orjson.dumps(message) + b"\n", seconds, output, errors)
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)
                    record.unlink(missing_ok=True)
            if trouble:
                said = _tail(errors) or _tail(output)
                is_open = action == "move" and process.returncode == TRY_AGAIN
                kind = Unsettled if is_open else Failure
                raise kind(f"the program {trouble}" + (f": {said}" if said else ""))
            output.seek(0)
            return output.read(MOST_OUTPUT_BYTES).strip()


def _wait(
    process: subprocess.Popen[bytes], message: bytes, seconds: float, *outputs: IO[bytes]
) -> str | None:
    """What went wrong, if anything."""
    deadline = time.monotonic() + seconds
    threading.Thread(target=_feed, args=(process, message), daemon=True).start()
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(STEP_SECONDS)
        if any(os.fstat(each.fileno()).st_size > MOST_OUTPUT_BYTES for each in outputs):
            return f"printed more than {MOST_OUTPUT_BYTES >> 20} MiB"
        if process.returncode is None and time.monotonic() > deadline:
            return f"did not finish in {seconds:g} s"
    if process.returncode < 0:
        return f"was killed by signal {-process.returncode}"
    return f"exited with status {process.returncode}" if process.returncode else None


def _feed(process: subprocess.Popen[bytes], message: bytes) -> None:
    if pipe := process.stdin:
        with suppress(BrokenPipeError, ValueError), pipe:  # a program need not read it
            pipe.write(message)


def _wait_for_earlier_call(record: Path) -> bool:
    """Wait for any call that an earlier agent left under way. Say whether there was one."""
    with suppress(FileNotFoundError, ValueError, psutil.Error, ProcessLookupError):
        pid, born, deadline = orjson.loads(record.read_bytes())
        process = psutil.Process(pid)
        while process.create_time() == born and process.is_running():
            if process.status() == psutil.STATUS_ZOMBIE:
                break
            if time.time() > deadline:
                os.killpg(pid, signal.SIGKILL)
            time.sleep(STEP_SECONDS)
    return record.exists()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - MESSAGE_BYTES))
    return file.read(MESSAGE_BYTES).decode(errors="replace").strip()


def _read(shape: TypeAdapter[T], output: bytes) -> T:
    try:
        return shape.validate_json(output)
    except ValidationError as error:
        fault: Mapping[str, Any] = error.errors()[0]
        where = "".join(f"{part}: " for part in fault["loc"])
        shown = output[:MESSAGE_BYTES].decode(errors="replace")
        raise Failure(f"the program printed {shown!r} ({where}{fault['msg']})") from None


def _seconds(options: Mapping[str, str], name: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(options.get(name, TIMEOUTS[name]))) < math.inf:
            return seconds
    raise Failure(f"--option {name} must be a number of seconds above zero")
