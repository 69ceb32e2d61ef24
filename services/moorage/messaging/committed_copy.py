"""A copy of one pool that follows the proposals, and never past a commit. No I/O happens here."""

from collections.abc import Sequence

from moorage.messaging.chain import Assembly, Standing, standing
from moorage.messaging.follower import apply_decision
from moorage.messaging.protocol import Head, PoolMark, Record, Snapshot, Unreadable, read_part
from moorage.model.rows import take_state


class Lost(Exception):
    """The copy cannot be brought up to date, and must be thrown away."""


class CommittedCopy:
    def __init__(self, pool: str, snapshot: Snapshot) -> None:
        """This empties the snapshot."""
        self.state = take_state(pool, snapshot.tables)
        self._link, self._assembly = snapshot.head.link, Assembly()
        self.offset = snapshot.head.proposals_offset
        """Of the next record that it needs."""
        self._mark: PoolMark | None = None
        """The last that it was known to be at."""

    def is_behind(self, mark: PoolMark) -> bool:
        """Whether it must `follow` to reach the pool's last commit. Raises Lost if it cannot."""
        if mark.link.number <= self._link.number:
            if mark.seq > self.state.seq or mark.link.epoch > self._link.epoch:
                raise Lost("the store has been replaced")
            return False
        # Only within one epoch is every proposal up to a commit known to be committed whole.
        if mark.link.epoch != self._link.epoch:
            raise Lost("the epoch has changed")
        return True

    def follow(self, records: Sequence[Record], mark: PoolMark) -> int:
        """Follow up to the mark, and return how many of the records that took. Raises Lost."""
        for done, record in enumerate(records, 1):
            try:
                self._take(record)
            except (Unreadable, LookupError) as error:
                raise Lost(f"offset {record.offset} does not fit it: {error!r}") from error
            self.offset = record.offset + 1
            if self._link == mark.link:
                self.state.seq, self._mark = mark.seq, mark
                return done
        return len(records)

    def skip_to(self, head: Head, mark: PoolMark) -> None:
        """It is not behind the mark, which was read just after the head. Raises Lost."""
        is_same = mark == self._mark if self._mark else mark.seq == self.state.seq
        if head.number < self._link.number or not is_same:
            raise Lost("the store has lost commits")
        self._link, self.offset, self._mark = head.link, head.proposals_offset, mark
        self._assembly.clear()

    def _take(self, record: Record) -> None:
        part = read_part(record.key, record.value)
        verdict = standing(part.link, self._link)
        if verdict is Standing.NEXT:
            verdict = self._assembly.add(part)
        if verdict is Standing.GAP:
            raise Lost("a proposal is missing")
        if verdict is Standing.NEXT and (proposal := self._assembly.whole()):
            for decision in proposal.decisions:
                if decision.pool == self.state.pool:
                    apply_decision(self.state, decision)
            self._assembly.clear()
            self._link = part.link
