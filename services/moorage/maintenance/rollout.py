"""Takes each wave of nodes through its stages: drain, run the command, await the agent, reopen.

A stage is written down before it is begun, and each can safely be begun again.
"""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import psutil

from moorage.client import BlockingClient, NotFound, Unreachable
from moorage.maintenance.journal import Job, Journal, Stage
from moorage.model.plain_json import Json

PLACEHOLDER = "{}"
POLL_SECONDS = 0.25
BLOCKED_SECONDS = 150
"""A drain may say that it is blocked for two minutes after one failed move, and then go on."""
KILL_SECONDS = 10


class Failed(Exception):
    """The message says what went wrong with one node."""


class Patience(NamedTuple):
    timeout: float
    """For each stage of each node."""
    settle: float
    """How long its agent must be heard without a break after the command."""


@dataclass
class _Progress:
    since: float = field(default_factory=time.monotonic)
    blocked_since: float = inf
    process: subprocess.Popen[bytes] | None = None
    heard: float | None = None
    """The pool's time of the agent's latest heartbeat."""
    steady_since: float | None = None
    note: str = ""


def command_for(command: list[str], node: str) -> list[str]:
    if PLACEHOLDER not in command:
        return [*command, node]
    return [node if word == PLACEHOLDER else word for word in command]


class Rollout:
    def __init__(
        self,
        client: BlockingClient,
        journal: Journal,
        job: Job,
        patience: Patience,
        report: Callable[[str, str, str], None],
    ) -> None:
        """`report` is told a node, its stage, "held" or "failed", and perhaps a detail."""
        self._client, self._journal, self._job = client, journal, job
        self._patience, self._report = patience, report
        self._active: dict[str, _Progress] = {}
        self._failures: dict[str, str] = {}
        self._is_held = False
        self._longest_gap: float = client.read("status")["settings"]["agent_timeout"] / 2

    @property
    def has_children(self) -> bool:
        return any(each.process for each in self._active.values())

    def run(self, at_once: int | None) -> dict[str, str]:
        """Returns what went wrong, by node. After a failure no further command is started."""
        stages = self._job.stages
        self._active = {name: _Progress() for name in self._job.begun}
        self._drain([name for name in self._active if stages[name] != "waiting"])
        while self._active or (self._due() and not self._failures):
            if self._active:
                for name in list(self._active):
                    self._step(name)
                time.sleep(POLL_SECONDS if self._active else 0)
            else:
                self._begin_wave(at_once)
        if not self._failures:
            self._journal.discard()
        return self._failures

    def _due(self) -> list[str]:
        return [name for name, stage in self._job.stages.items() if stage == "due"]

    def _begin_wave(self, at_once: int | None) -> None:
        for node in self._client.items("nodes"):
            is_ours = self._job.stages.get(node["id"], "due") != "due"
            if node["state"] == "unreachable" and is_ours:
                self._fail(node["id"], "it has fallen silent since its maintenance")
        plan = self._client.plan_maintenance(self._due(), at_once, waves=1)
        for name, obstacle in plan["obstacles"].items():
            self._fail(name, obstacle)
        if self._failures:
            return
        names = plan["waves"][0]["nodes"] if plan["waves"] else []
        states = {name: self._client.read("node", id=name)["state"] for name in names}
        # That state passes, and must not be taken for a cordon that is to stay.
        was_held, self._is_held = self._is_held, not names or "reconciling" in states.values()
        if self._is_held:
            if not was_held:
                self._report(self._due()[0], "held", "the pool awaits an import or its agents")
            time.sleep(POLL_SECONDS)
            return
        self._job.stays_closed += [name for name in names if states[name] != "open"]
        self._drain(names)

    def _drain(self, names: list[str]) -> None:
        for name in names:
            self._enter(name, "draining")
        if names:
            self._send({"type": "drain", "node": names, "evict": True, "avoid": self._due()})

    def _step(self, name: str) -> None:
        progress, stage = self._active[name], self._job.stages[name]
        try:
            try:
                if stage == "draining":
                    self._follow_drain(name, progress)
                elif stage == "running":
                    self._follow_command(name, progress)
                else:
                    self._follow_agent(name, progress)
            except Unreachable as error:  # Moorage itself may run on a node that is rebooting
                self._note(name, progress, str(error))
            is_late = time.monotonic() - progress.since > self._patience.timeout
            if is_late and self._active.get(name) is progress:
                _end(progress.process)
                cause = f": {progress.note}" if progress.note else ""
                raise Failed(f"it was still {stage} after {self._patience.timeout:g} s{cause}")
        except (Failed, NotFound) as error:
            self._fail(name, str(error))

    def _follow_drain(self, name: str, progress: _Progress) -> None:
        if self._failures:
            return self._reopen(name, "due")
        node, now = self._client.read("node", id=name), time.monotonic()
        if drain := node["drain"]:
            self._note(name, progress, "; ".join(drain["stuck"]))
            if drain["blocked"] and progress.blocked_since == inf and self._requeue_evictable(node):
                return None
            progress.blocked_since = min(progress.blocked_since, now) if drain["blocked"] else inf
            if now - progress.blocked_since > BLOCKED_SECONDS:
                raise Failed(f"its drain is blocked: {progress.note}")
        elif node["state"] in ("open", "down") or node["work"]:
            raise Failed(f"its drain was called off, and it is {node['state']}")
        else:
            self._start_command(name)
        return None

    def _requeue_evictable(self, node: Json) -> bool:
        """Have the evictable work that is stuck there wait for room, as it would if evicted."""
        names = {each["id"] for each in node["work"]}
        evictable = {name for name in names if self._client.read("request", id=name)["evictable"]}
        members = [
            {"id": m["id"], "index": m["index"]} for m in node["work"] if m["id"] in evictable
        ]
        self._client.send_many({"type": kind} | m for kind in ("stop", "start") for m in members)
        return bool(members)

    def _start_command(self, name: str) -> None:
        self._enter(name, "running")
        try:
            self._active[name].process = subprocess.Popen(
                command_for(self._job.command, name),
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is kept for the report
                env=os.environ | {"MOORAGE_NODE": name},
                pass_fds=[self._journal.lock],
            )
        except (OSError, ValueError) as error:
            raise Failed(f"the command could not be run: {error}") from None

    def _follow_command(self, name: str, progress: _Progress) -> None:
        if progress.process and (status := progress.process.poll()) is not None:
            if status:
                raise Failed(f"the command ended with status {status}")
            self._enter(name, "waiting")

    def _follow_agent(self, name: str, progress: _Progress) -> None:
        """A reboot may begin some seconds after the command, so one beat is not enough."""
        node = self._client.read("node", id=name)
        if node["state"] == "down":
            raise Failed("it has been declared down")
        if node["agent"] is None:
            return self._reopen(name, "done")
        before, progress.heard = progress.heard, node["heard"]
        if before is None or before == node["heard"]:
            return None
        if progress.steady_since is None or node["heard"] - before > self._longest_gap:
            progress.steady_since = node["heard"]
        if node["heard"] - progress.steady_since >= self._patience.settle:
            self._reopen(name, "done")
        return None

    def _reopen(self, name: str, stage: Stage) -> None:
        if name not in self._job.stays_closed:
            self._send({"type": "uncordon", "node": name})
        self._enter(name, stage)
        del self._active[name]

    def _enter(self, name: str, stage: Stage) -> None:
        self._job.stages[name], self._active[name] = stage, _Progress()
        self._journal.save(self._job)
        self._report(name, stage, "")

    def _note(self, name: str, progress: _Progress, note: str) -> None:
        if note and note != progress.note:
            self._report(name, self._job.stages[name], note)
        progress.note = note

    def _fail(self, name: str, detail: str) -> None:
        self._failures[name] = detail
        self._active.pop(name, None)
        self._report(name, "failed", detail)

    def _send(self, command: Json) -> None:
        if (answer := self._client.send(command)).type == "rejected":
            raise Failed(f"{command['type']} was rejected: {answer.detail}")


def _end(process: subprocess.Popen[bytes] | None) -> None:
    """With all that it has started: the command is often a script round `ssh`."""
    if process is None or process.poll() is not None:
        return
    family = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    for each in family:
        with suppress(psutil.Error):
            each.terminate()
    deadline = time.monotonic() + KILL_SECONDS
    while time.monotonic() < deadline and (process.poll() is None or any(map(_runs, family))):
        time.sleep(POLL_SECONDS)
    for each in family:
        with suppress(psutil.Error):
            each.kill()
    process.kill()
    process.wait()


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
