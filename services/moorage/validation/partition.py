"""What validation does with one partition of the proposals topic. No I/O happens here."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import orjson

from moorage.messaging.protocol import (
    EVENTS,
    Announcement,
    CommandSource,
    Commit,
    Damaged,
    Halt,
    Head,
    Link,
    PoolMark,
    Proposal,
    Refused,
)
from moorage.model.changes import Emit
from moorage.model.cluster_state import ClusterState
from moorage.model.memory import RELOADS
from moorage.model.rows import Rows, StoredRows, take_changed_rows, take_state
from moorage.model.vacancy import is_quick_to_load, is_vacant, needs_no_rows
from moorage.model.wire import Decision, Refusal
from moorage.validation.validator import Validator

REFUSALS_KEPT = 3

log = logging.getLogger(__name__)


class _RejectionsOnly(Validator):
    """For a damaged pool, of which nothing is known but its `seq`."""

    has_counters = True
    """Whether there is a table to write that to."""

    def replay(self, decision: Decision) -> list[bytes] | Refusal:
        if all(isinstance(c, Emit) and c.event["type"] == "rejected" for c in decision.changes):
            return super().replay(decision)
        return Refusal("", "the pool's stored state is damaged")


class Ledger:
    """A cache of the committed state at `head`, which turns proposals into commits.

    `judge` runs it ahead of the store. If that commit does not go through, throw the ledger away.
    """

    def __init__(self, head: Head) -> None:
        self.head = head
        self._pools: dict[str, tuple[ClusterState, Validator]] = {}

    def missing(self, pools: Iterable[str]) -> list[str]:
        return sorted(pool for pool in pools if pool not in self._pools)

    def load(self, pool: str, tables: StoredRows) -> bool:
        """This empties the tables. Return False if the pool is damaged: `set_aside` must follow."""
        try:
            state = take_state(pool, tables)
        except Exception:
            log.exception("Pool %r is damaged in the store. Only rejections pass.", pool)
            return False
        self.adopt(state)
        return True

    def adopt(self, state: ClusterState) -> None:
        self._pools[state.pool] = state, Validator(state)

    def set_aside(self, pool: str, seq: int, has_counters: bool = True) -> None:
        state = ClusterState(pool)
        state.seq = seq
        validator = _RejectionsOnly(state)
        validator.has_counters = has_counters
        self._pools[pool] = state, validator

    def state_of(self, pool: str) -> ClusterState | None:
        return self._pools[pool][0] if pool in self._pools else None

    def is_set_aside(self, pool: str) -> bool:
        return pool in self._pools and isinstance(self._pools[pool][1], _RejectionsOnly)

    def judge(self, proposals: Iterable[tuple[Proposal, int]]) -> Commit:
        """Replay proposals, each with the offset of its last part, as far as they hold."""
        events: defaultdict[str, list[bytes]] = defaultdict(list)
        pools, after, links, refused_pool = self._pools, self.head.link, dict[str, Link](), None
        for proposal, offset in proposals:
            passed, refusal, touched = 0, None, set[str]()
            for decision in proposal.decisions:
                outcome = pools[pool := decision.pool][1].replay(decision)
                if isinstance(outcome, Refusal):
                    refusal, refused_pool = outcome, pool
                    break
                events[pool] += outcome
                touched.add(pool)
                passed += 1
            self.head = self._advance(proposal, offset, passed, refusal)
            # After a refusal the marks carry the new epoch, which tells placement that its own
            # copies of these pools have run ahead.
            links |= dict.fromkeys(touched, self.head.link)
            if refusal:
                break
        head = self.head
        strays = {pool for pool in events if needs_no_rows(pools[pool][0])}
        stored = [pool for pool in events if pool not in strays or self.is_set_aside(pool)]
        commit = Commit(
            after,
            head,
            pools={pool: self._mark(pool, links[pool]) for pool in stored},
            rows={pool: self._changed_rows(pool) for pool in stored},
            outbox=[Announcement(head.number, pool, own) for pool, own in events.items() if own],
        )
        if refused_pool is not None and self.is_set_aside(refused_pool):
            del pools[refused_pool]  # placement could load it, so it may have been mended
        for pool in events:
            mark = commit.pools.get(pool)
            if not mark or (mark.is_vacant and is_quick_to_load(pools[pool][0])):
                del pools[pool]
                RELOADS.let_go(pool)
        return commit

    def _mark(self, pool: str, link: Link) -> PoolMark:
        state = self._pools[pool][0]
        return PoolMark(state.seq, link, is_vacant(state) and not self.is_set_aside(pool))

    def _changed_rows(self, pool: str) -> Rows:
        state, validator = self._pools[pool]
        rows = take_changed_rows(state)
        if isinstance(validator, _RejectionsOnly):
            return {"pool": {"seq": rows["pool"]["seq"]}} if validator.has_counters else {}
        return rows

    def _advance(
        self, proposal: Proposal, offset: int, passed: int, refusal: Refusal | None
    ) -> Head:
        old = self.head
        commands = [each for each in proposal.sources[:passed] if isinstance(each, CommandSource)]
        last = {at: each for each in commands if (at := each.request_partition) is not None}
        head = replace(
            old,
            number=old.number + 1,
            proposals_offset=offset + 1,
            watermarks=old.watermarks | {at: each.request_offset for at, each in last.items()},
            watermark_epochs=old.watermark_epochs
            | {at: each.leader_epoch for at, each in last.items()},
        )
        if refusal is None:
            return replace(head, cursor=proposal.cursor, refused=None if passed else old.refused)
        source, cursor = proposal.sources[passed], old.cursor
        if isinstance(source, CommandSource):
            cursor = proposal.cursor._replace(offset=source.offset, item=source.item)
        elif commands:
            cursor = proposal.cursor._replace(
                offset=commands[-1].offset, item=commands[-1].item + 1
            )
        again = old.refused and not passed and old.refused.source == source
        earlier = old.refused.refusals if old.refused and again else []
        refused = Refused(source, [*earlier, refusal][-REFUSALS_KEPT:])
        return replace(head, epoch=old.epoch + 1, cursor=cursor, refused=refused)


def require_counters(pool: str, tables: StoredRows, seq: int) -> None:
    """Raise unless the pool's own rows reach the `seq` of its mark: it would be used again."""
    stored = tables.get("pool", {}).get(b"seq", b"0")
    if not stored.isdigit() or int(stored) < seq:
        raise Damaged(pool, "pool", f"Pool {pool!r} has lost rows. Run `moorage recover`.")


def require_committed(event: bytes | None, pools: Mapping[str, PoolMark]) -> None:
    """Halt if the store does not know of this published event: its `seq` would be used again."""
    try:
        fields = orjson.loads(event or b"")
    except orjson.JSONDecodeError:
        return
    match fields:
        case {"pool": str(pool), "seq": int(seq)}:
            committed = pools[pool].seq if pool in pools else 0
            if seq > committed:
                raise Halt(
                    f"Redis is behind {EVENTS}: event {seq} of pool {pool!r} was published, but "
                    f"its state ends at event {committed}. Run `moorage recover`."
                )
