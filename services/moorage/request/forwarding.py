"""Routes one partition of the requests topic, and follows what has been answered.

No I/O happens here. A command counts as delivered only once it is answered, since the commands
topic too can lose it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from moorage.messaging.envelopes import Sender, pack_commands
from moorage.messaging.leader_epochs import LeaderEpochs, Position, is_after
from moorage.messaging.protocol import Head, Keyed, Record
from moorage.model import reports
from moorage.model.principals import Principal, principal_in
from moorage.model.wire import Command
from moorage.request.intake import read_command


class _Probe(NamedTuple):
    """A command that was sent, and an end of the commands topic that lay beyond it."""

    command: Position
    end: Position


@dataclass
class _Unanswered:
    """What one partition of the commands topic has been sent, and has yet to answer."""

    first: int
    last: Position
    probe: _Probe | None = None


class Forwarder:
    """Good for one leader epoch of the requests topic."""

    def __init__(
        self,
        source: int,
        start: int,
        epochs: LeaderEpochs,
        partition_of: Callable[[str], int],
        part_bytes: int,
        team: Principal | None = None,
    ) -> None:
        """The records of a team's topic are that team's commands, whatever their headers say."""
        self._source, self._epochs, self._team = source, epochs, team
        self._partition_of, self._part_bytes = partition_of, part_bytes
        self._sent: dict[int, Position] = {}
        self.unanswered: dict[int, _Unanswered] = {}
        self.next_offset = start
        self.reports: list[tuple[str, Keyed]] = []
        """For the usage topic, each with its pool. Whoever sends them empties this."""

    def route(self, records: Iterable[Record]) -> dict[int, list[Keyed]]:
        """Make the envelopes for each partition of the commands topic."""
        source, partition_of = self._source, self._partition_of
        routed: defaultdict[tuple[int, int], list[Command]] = defaultdict(list)
        epoch, until, pool, target = 0, -1.0, None, 0
        latest = dict(self._sent)
        for record in records:
            if (offset := record.offset) >= until:
                epoch, until = self._epochs.of(offset), self._epochs.next_start(offset)
            if offset >= self.next_offset:
                by = self._team or (principal_in(record.headers) if record.headers else None)
                command = read_command(record.value, (source, offset), record.key, by)
                self.next_offset = offset + 1
                if command.pool != pool:
                    target = partition_of(pool := command.pool)
                if command.kind != "usage":
                    routed[target, epoch].append(command)
                    continue
                if earlier := routed.get((target, epoch)):
                    latest[target] = Position(epoch, earlier[-1].origin[1])
                self._divert(command, Sender(source, epoch, latest.get(target)))
                if receipt := reports.receipt(command):
                    routed[target, epoch].append(receipt)
        envelopes: defaultdict[int, list[Keyed]] = defaultdict(list)
        for (target, epoch), commands in routed.items():
            sender = Sender(source, epoch, self._sent.get(target))
            envelopes[target] += pack_commands(commands, self._part_bytes, sender)
            (_, first), (_, newest) = commands[0].origin, commands[-1].origin
            last = self._sent[target] = Position(epoch, newest)
            self.unanswered.setdefault(target, _Unanswered(first, last)).last = last
        return envelopes

    def _divert(self, report: Command, sender: Sender) -> None:
        """The sender names the command before it, which may be what starts its members."""
        if reports.is_heard(report):
            records = pack_commands([report], self._part_bytes, sender)
            self.reports += ((report.pool, record) for record in records)

    def note_head(self, target: int, head: Head) -> bool:
        """Return whether that partition has yet to answer anything."""
        waiting, watermark = self.unanswered[target], head.watermark(self._source)
        if not is_after(waiting.last, watermark):
            del self.unanswered[target]
            return False
        answered = watermark._replace(offset=watermark.offset + 1)
        if watermark.leader_epoch != self._epochs.current:  # what lay there may have been lost
            answered = answered._replace(offset=self._epochs.intact_below(answered))
        waiting.first = max(waiting.first, min(answered.offset, waiting.last.offset))
        if waiting.probe and not is_after(waiting.probe.command, watermark):
            waiting.probe = None
        return True

    def was_lost(self, target: int, head: Head, end: Position) -> bool:
        """Whether placement has read past a command without answering it. After `note_head`."""
        waiting = self.unanswered[target]
        if waiting.probe is None or waiting.probe.end.leader_epoch != end.leader_epoch:
            waiting.probe = _Probe(waiting.last, end)
            return False
        return head.cursor.offset >= waiting.probe.end.offset

    @property
    def answered(self) -> Position:
        """Where the next owner may start."""
        offset = min((each.first for each in self.unanswered.values()), default=self.next_offset)
        return Position(self._epochs.current, offset)
