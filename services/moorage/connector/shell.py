"""The connector's loop: read the pool, read the cluster, advance the moves, and tell the pool."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from moorage.client import BlockingClient, NotFound, Unreachable
from moorage.connector import claim
from moorage.connector.api import Api, Trouble, Unusable
from moorage.connector.mirror import Mirror
from moorage.connector.mover import Mover
from moorage.connector.survey import Survey
from moorage.estates.estate import Estate
from moorage.estates.proxmox_cluster import estate_of
from moorage.model.plain_json import Json

MOVE_POLL_SECONDS = 2.0
BEAT_SECONDS = 60
TO_WATCH = {"Sys.Audit", "VM.Audit", "Datastore.Audit", "Pool.Audit"}
TO_ACT = "VM.Migrate"
NO_POOL: Json = {"seq": 0, "nodes": [], "allocations": [], "stopped": [], "moves": []}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choices:
    acts: bool = False
    copies_disks: bool = False
    overcommit: Mapping[str, float] = field(default_factory=dict)


class Connector:
    def __init__(self, client: BlockingClient, api: Api, choices: Choices) -> None:
        self._client, self._api, self._choices = client, api, choices
        self._survey, self._mirror = Survey(api), Mirror(choices.overcommit)
        self._mover = Mover(api, choices.acts, choices.copies_disks)
        self._claim: Json | None = None
        self._said: set[str] = set()
        self._in_step_at = self._told_at = 0.0
        """When a turn last succeeded, and when the pool was last told so."""

    def run(self, interval: float) -> None:
        """Raises Unusable or MoorageError. It may be stopped at any moment."""
        due, last_trouble = 0.0, None
        while True:
            try:
                if time.monotonic() >= due or self._read("moves", {"items": []})["items"]:
                    due = time.monotonic() + interval
                    self.turn(time.time())
                    if last_trouble:
                        log.info("In step again.")
                    last_trouble = None
            except (Trouble, Unreachable) as trouble:
                if isinstance(trouble, Trouble) and trouble.is_lasting and not self._claim:
                    raise Unusable(str(trouble)) from None
                if str(trouble) != last_trouble:
                    log.warning("The pool may be out of date: %s", trouble)
                last_trouble = str(trouble)
            time.sleep(min(interval, MOVE_POLL_SECONDS))

    def turn(self, now: float) -> None:
        snapshot = self._read("snapshot", NO_POOL)
        settings = self._read("status", {"settings": {}})["settings"]
        claim.require_still_ours(self._claim, settings.get("connector"), snapshot)
        if self._claim and self._in_step_at >= self._told_at + BEAT_SECONDS:
            self._send([{"type": "configure", "connector": self._claim}])
            self._told_at = now
        moves = snapshot["moves"]
        self._mover.note(moves, now, are_inherited=self._claim is None)
        try:
            name = f"proxmox/{self._api.find_quorum()}"
            self._require_privileges()
            tasks = self._mover.read_tasks(moves)
            cluster = self._survey.take({each["id"] for each in moves}, now)
        except Trouble as trouble:
            self._send(self._mover.give_up_unbegun(moves, str(trouble), now))
            raise
        estate = estate_of(cluster, self._choices.copies_disks)
        self._log_notes(estate)
        held = settings.get("connector")
        if not self._claim or held != self._claim:
            claim.require_free(name, held, snapshot, cluster)
            wanted = self._claim or claim.made(name, self._choices.acts, held, now)
            self._take_pool(wanted, now)
        claim.require_same_cluster(name, self._claim)
        balances = settings.get("auto_balance", False)
        pool = self._mirror.as_held(estate.pools[0], snapshot, balances, now)
        work = {each.id: each for each in pool.work}
        # The records first, so that what follows the end of a move is planned on the truth.
        for refused in self._send(self._mirror.changes(pool, cluster, snapshot, now)):
            self._mirror.note_refused(refused)
        ends = [*self._mover.advance(moves, tasks, cluster, work, now)]
        if stopped := self._mover.interrupted:
            ends += self._mirror.hold(stopped, estate.pools[0], cluster, snapshot, balances, now)
        self._send(ends)
        self._in_step_at = now

    def _take_pool(self, wanted: Json, now: float) -> None:
        answer = self._client.send({"type": "configure", "connector": wanted})
        if answer.type == "rejected":
            raise Unusable(answer.detail)
        self._claim, self._told_at = wanted, now
        self._mirror.start_over()
        does = "Its moves are carried out" if wanted["acts"] else "Without --act, nothing is moved"
        log.info("The pool %r mirrors %s. %s.", self._client.pool, wanted["cluster"], does)

    def _require_privileges(self) -> None:
        """Proxmox leaves out what a token may not see, which would pass for deleted."""
        lacking = [f"{each} on /" for each in sorted(TO_WATCH - self._api.privileges("/"))]
        if self._choices.acts and not self._claim and TO_ACT not in self._api.privileges("/vms"):
            lacking.append(f"{TO_ACT} on /vms")
        if lacking:
            raise Trouble(f"the Proxmox token lacks {', '.join(lacking)}", is_lasting=True)

    def _read(self, view: str, if_no_pool: Json) -> Json:
        try:
            return self._client.read(view)
        except NotFound:
            return if_no_pool
        except Unreachable:
            self._mirror.start_over()  # it may come back from a backup
            raise

    def _send(self, commands: Iterable[Json]) -> list[Json]:
        """Returns those that were refused."""
        sent, refused = [each | {"pool": self._client.pool} for each in commands], []
        try:
            answers = self._client.send_many(sent)
        except Unreachable:
            self._mirror.start_over()
            raise
        for command, answer in zip(sent, answers, strict=True):
            if answer.type == "rejected":
                if answer.reason == "forbidden":
                    raise Unusable(f"{answer.detail}; the connector needs an operator's token")
                refused.append(command)
                self._log_once(
                    logging.WARNING, f"The pool refused {command['type']}: {answer.detail}"
                )
        return refused

    def _log_notes(self, estate: Estate) -> None:
        for sentence in () if self._claim else estate.assumed:
            self._log_once(logging.INFO, f"Assumed: {sentence}")
        for sentence in estate.left_out:
            self._log_once(logging.INFO, f"Left out: {sentence}")

    def _log_once(self, level: int, words: str) -> None:
        if words not in self._said:
            self._said.add(words)
            log.log(level, "%s", words)
