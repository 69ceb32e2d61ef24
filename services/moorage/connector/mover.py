"""Carries out a pool's moves as live migrations, and follows each to its end."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import assert_never

from moorage.connector import moves, preconditions
from moorage.connector.api import Api, Refusal, Trouble
from moorage.connector.moves import Attempt, Begin, Done, Failed, Step, Wait
from moorage.connector.preconditions import Objection
from moorage.connector.records import Task
from moorage.estates.estate import Work
from moorage.estates.proxmox_records import Cluster
from moorage.model.plain_json import Json

PATIENCE_SECONDS = 300
"""How long a move waits to begin for what may pass, such as a backup's lock."""
DETAIL_CHARACTERS = 1000
_INTERRUPTED = re.compile("interrupted by signal|received interrupt")
"""What a task says when someone stops it."""
Tasks = Mapping[int, Sequence[Task]]
"""By move. One is missing if its source did not answer."""

log = logging.getLogger(__name__)


class Mover:
    def __init__(self, api: Api, acts: bool, copies_disks: bool) -> None:
        self._api, self._acts, self._copies_disks = api, acts, copies_disks
        self._attempts: dict[tuple[int, float], Attempt] = {}
        self._turn_began = time.monotonic()
        self.interrupted: set[str] = set()
        """The guests whose migrations this turn has found to be stopped by someone."""

    def note(self, open_moves: Sequence[Json], now: float, are_inherited: bool) -> None:
        known, self._turn_began, self.interrupted = self._attempts, time.monotonic(), set()
        self._attempts = {
            _key(each): known.get(_key(each)) or Attempt(now, are_inherited) for each in open_moves
        }

    def read_tasks(self, open_moves: Sequence[Json]) -> Tasks:
        found: dict[int, Sequence[Task]] = {}
        silent: set[str] = set()
        for move in open_moves:
            vmid = move["id"].rpartition(":")[2]
            try:
                if move["from"] not in silent and vmid.isdecimal():
                    found[move["move"]] = self._api.tasks(move["from"], int(vmid))
            except Trouble:
                silent.add(move["from"])
        return found

    def give_up_unbegun(self, open_moves: Sequence[Json], why: str, now: float) -> list[Json]:
        """While the cluster cannot be read, only these are sure not to have happened."""
        return [
            command
            for move in open_moves
            if not (attempt := self._attempts[_key(move)]).may_have_begun
            for command in self._say(move, _after(attempt, Objection(why, may_pass=True), now))
        ]

    def advance(
        self,
        open_moves: Sequence[Json],
        tasks: Tasks,
        cluster: Cluster,
        work: Mapping[str, Work],
        now: float,
    ) -> Iterator[Json]:
        """Yields what to tell the pool."""
        for move in sorted(open_moves, key=lambda each: each["move"]):
            attempt, own = self._attempts[_key(move)], tasks.get(move["move"])
            step = moves.next_step(move, attempt, own, cluster, now)
            if isinstance(step, Begin):
                try:
                    step = self._begin(move, open_moves, own or (), cluster, work, now)
                except Trouble as trouble:
                    step = _after(attempt, Objection(str(trouble), may_pass=True), now)
            yield from self._say(move, step)

    def _begin(
        self,
        move: Json,
        open_moves: Sequence[Json],
        tasks: Sequence[Task],
        cluster: Cluster,
        work: Mapping[str, Work],
        now: float,
    ) -> Step:
        if not self._acts:
            return Failed("the connector only watches")
        attempt, guest, to = self._attempts[_key(move)], cluster.guests[move["id"]], move["to"]
        if found := [*preconditions.of_the_cluster(cluster, work, guest, to)]:
            return _after(attempt, min(found, key=lambda each: each.may_pass), now)
        answer = self._api.precondition(guest, to)
        found += preconditions.of_proxmox(cluster, guest, answer, to, self._copies_disks)
        # HA takes along the guests that must stay with it, and would restart a container for that.
        followers = [cluster.guests[sid] for sid in answer.dependants if sid in cluster.guests]
        followers = [each for each in followers if each.is_running and each.node != to]
        if hidden := sorted(set(answer.dependants) - cluster.guests.keys()):
            found.append(Objection(f"HA would also move {hidden[0]}, which the token cannot see"))
        for each in followers:
            against = [*preconditions.of_the_cluster(cluster, work, each, to)] or [
                *preconditions.of_proxmox(
                    cluster, each, self._api.precondition(each, to), to, self._copies_disks
                )
            ]
            also = f"HA would also move {each.sid}"
            found += (one._replace(words=f"{also}, and {one.words}") for one in against)
        arriving = {each.sid: each for each in (guest, *followers)}
        for other in open_moves:
            on_its_way = cluster.guests.get(other["id"])
            is_begun = other["to"] == to and self._attempts[_key(other)].earlier is not None
            if is_begun and on_its_way and on_its_way.node != to:
                arriving[on_its_way.sid] = on_its_way
        found += preconditions.of_memory(cluster, [*arriving.values()], to)
        if found:
            return _after(attempt, min(found, key=lambda each: each.may_pass), now)
        attempt.earlier = frozenset(each.upid for each in tasks)
        try:
            upid = self._api.migrate(guest, to, with_disks=bool(answer.local_disks))
        except Refusal as refusal:
            return Failed(str(refusal))
        except Trouble as trouble:
            return Wait(f"it may have begun, though {trouble}")
        finally:  # a turn may take a minute, of which the migration has had none to show itself
            attempt.active_at = now + time.monotonic() - self._turn_began
        log.info("Migrating %s from %s to %s, as the task %s.", guest.sid, guest.node, to, upid)
        return Wait()

    def _say(self, move: Json, step: Step) -> Iterator[Json]:
        attempt, about = self._attempts[_key(move)], f"{move['id']} to {move['to']}"
        match step:
            case Done():
                log.info("The move of %s is done.", about)
                yield {"type": "move_done", "move": move["move"]}
            case Failed(words, task):
                detail = f"{words}{self._first_error(task) if task else ''}"[:DETAIL_CHARACTERS]
                if _INTERRUPTED.search(detail):
                    self.interrupted.add(move["id"])
                log.warning("The move of %s has failed: %s.", about, detail)
                yield {"type": "move_failed", "move": move["move"], "detail": detail}
            case Wait(words) if words and words != attempt.said:
                attempt.said = words
                log.warning("The move of %s waits: %s.", about, words)
                said = {"id": move["id"], "node": move["from"], "detail": words[:DETAIL_CHARACTERS]}
                yield {"type": "action_failed", "action": "move"} | said
            case Wait() | Begin():
                pass
            case _:
                assert_never(step)

    def _first_error(self, task: Task) -> str:
        """A task's status is mostly just "migration aborted"."""
        try:
            lines = self._api.log_of(task)
        except Trouble:
            return ""
        errors = (line.partition("ERROR: ")[2] for line in lines)
        return next((f" ({each})" for each in errors if each and each != task.status), "")


def _after(attempt: Attempt, objection: Objection, now: float) -> Step:
    is_patient = objection.may_pass and now - attempt.active_at < PATIENCE_SECONDS
    return Wait(objection.words) if is_patient else Failed(objection.words)


def _key(move: Json) -> tuple[int, float]:
    """A pool that was restored from a backup uses numbers again."""
    return move["move"], move["since"]
