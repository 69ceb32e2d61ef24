"""Follows one partition of the proposals topic for open jobs. No I/O happens here."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from moorage.messaging.chain import Assembly, Standing, standing
from moorage.messaging.protocol import Link, Part, Proposal, Snapshot
from moorage.model.cluster_state import ClusterState
from moorage.model.rows import take_state
from moorage.model.wire import Command, Decision

IDLE_SECONDS = 180.0
"""How long a replica is kept after its pool's last job."""

Answerer = Callable[[ClusterState], Callable[[str], Command]]
"""Given a pool's state, makes the function that answers a job by its key."""

log = logging.getLogger(__name__)


class Replica:
    """One pool's state as placement has proposed them, which may be ahead of what is committed."""

    def __init__(self, pool: str, snapshot: Snapshot, now: float, answerer: Answerer) -> None:
        self.state = take_state(pool, snapshot.tables)
        self.answer = answerer(self.state)
        self.loaded = snapshot.head.number
        """The last proposal that the snapshot held."""
        self.used = now


def apply_decision(state: ClusterState, decision: Decision) -> None:
    """Without judging it."""
    if decision.clock != state.clock:  # else its requests share the float that is there
        state.clock = decision.clock
    for change in decision.changes:
        state.apply(change)
    state.settle()
    state.changes.clear()


class Job(NamedTuple):
    """An open request for a search. The oldest sorts first."""

    since: float
    number: int
    pool: str
    key: str


class _Answered(NamedTuple):
    """The last job that was answered under a key."""

    job: Job
    repeats_until: float
    """The pool's time up to which its repeats are answered too."""
    at: float


class Follower:
    """Follows a partition's chain of proposals, with replicas of the pools that ask in `table`."""

    def __init__(self, table: str, answerer: Answerer) -> None:
        self.table, self._answerer = table, answerer
        self.replicas: dict[str, Replica] = {}
        self._answered: dict[tuple[str, str], _Answered] = {}
        self.restart(Link(0, 0), ())

    def restart(self, link: Link, asking: Iterable[str]) -> None:
        """Go on from a commit, at which those pools have open jobs."""
        self.link = link
        self.is_lost = False
        """The chain has a gap or a new epoch, and only `restart` finds it again."""
        self.wanted = set(asking)
        """The pools to `load`."""
        self.replicas.clear()
        self._assembly = Assembly()
        # A job that is made anew may have the number of one that was voided.
        self._answered = {
            name: was._replace(repeats_until=was.job.since) for name, was in self._answered.items()
        }

    def needs(self, part: Part) -> bool:
        """Whether following this part may take parsing and time."""
        return part.has_jobs or bool(self.replicas)

    def follow(self, part: Part) -> None:
        if self.is_lost:
            return
        verdict = standing(part.link, self.link)
        if verdict is Standing.NEXT:
            verdict = self._assembly.add(part)
        if verdict is Standing.GAP:
            self.is_lost = True
        elif verdict is Standing.NEXT and part.item == part.total - 1:
            if self.needs(part) and (proposal := self._assembly.whole()):
                self._apply(proposal, part.has_jobs)
            self._assembly.clear()
            self.link = part.link

    def can_load_at(self, committed: Link) -> bool:
        """A snapshot must hold every proposal that has gone by, unless those are void."""
        return committed.epoch != self.link.epoch or committed.number >= self.link.number

    def load(self, pool: str, snapshot: Snapshot, now: float) -> None:
        self.wanted.discard(pool)
        try:
            self.replicas[pool] = Replica(pool, snapshot, now, self._answerer)
        except Exception:
            log.exception("Pool %r is damaged in the store. It gets no searches.", pool)
        if snapshot.head.epoch != self.link.epoch:
            self.is_lost = True

    def next_job(self) -> Job | None:
        jobs = (
            Job(row.since, row.number, pool, key)
            for pool, replica in self.replicas.items()
            for key, row in replica.state.tables.jobs(self.table).items()
        )
        return min((job for job in jobs if not self._is_answered(job)), default=None)

    def search(self, job: Job) -> Command | None:
        """The answer, or None if the search failed. One pool's trouble must not stop the others."""
        try:
            return self.replicas[job.pool].answer(job.key)
        except Exception:
            log.exception("The search for %r in pool %r failed.", job.key, job.pool)
            self._reload(job.pool)
            return None

    def note_answered(self, job: Job, began: float, now: float) -> None:
        # A repeat that was written during a long search needs no search of its own.
        pool_time = job.since
        if replica := self.replicas.get(job.pool):
            replica.used, pool_time = now, max(pool_time, replica.state.clock)
        self._answered[job.pool, job.key] = _Answered(job, pool_time + now - began, now)

    def drop_idle(self, now: float) -> None:
        long_ago = now - IDLE_SECONDS
        for pool, replica in list(self.replicas.items()):
            if replica.used < long_ago and not replica.state.tables.by_name[self.table]:
                del self.replicas[pool]
        self._answered = {name: was for name, was in self._answered.items() if was.at >= long_ago}

    def _is_answered(self, job: Job) -> bool:
        last = self._answered.get((job.pool, job.key))
        return (
            last is not None and last.job.number == job.number and job.since <= last.repeats_until
        )

    def _apply(self, proposal: Proposal, has_jobs: bool) -> None:
        for decision in proposal.decisions:
            pool = decision.pool
            if (replica := self.replicas.get(pool)) is None:
                if has_jobs and decision.writes_to([self.table]):
                    self.wanted.add(pool)
            elif replica.loaded < proposal.link.number:
                try:
                    apply_decision(replica.state, decision)
                except Exception:  # validation has not judged it yet, and will refuse it
                    log.exception("A proposal does not fit the replica of pool %r.", pool)
                    self._reload(pool)

    def _reload(self, pool: str) -> None:
        del self.replicas[pool]
        self.wanted.add(pool)
