"""The waiting requests, arranged so that a change finds only those that it could help."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from moorage.model import shares
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound, Label, Spread
from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import SEPARATOR, Amounts
from moorage.model.evictions import has_guarantee_left
from moorage.model.reservations import earliest_start, urgency
from moorage.model.tag_count import TagCount
from moorage.scheduling.line import Line, LineKey, WakeOn, key_of
from moorage.scheduling.over_quota import OverQuotaLines
from moorage.scheduling.picking import AGE, DEMANDS, LINES, NEVER, OWED, SECONDS, pick, summarise
from moorage.search.index.columns import Columns
from moorage.search.kernels.compiled import Ints, grown

MOST_GATES = 32
# A member of an enum is slow to look up.
_NOW, _QUOTA = WakeOn.NOW, WakeOn.QUOTA
_RULED, _ROOM_WONT_HELP = (WakeOn.RULES, WakeOn.ROOM_OR_RULES), (WakeOn.RULES, WakeOn.QUOTA)


class Queue:
    def __init__(
        self, columns: Columns, requests: Iterable[Request], park: Callable[[Line], WakeOn] | None
    ) -> None:
        """Unless `park` says what each line waits for, all are active."""
        self.lines: dict[LineKey, Line] = {}
        self.least: dict[str, int] = {}
        """No line asks for less."""
        self._columns = columns
        self._line_of: dict[Request, Line] = {}
        self._minding: dict[TagCount, dict[Line, None]] = {}
        self._ruled: dict[Line, None] = {}
        self._spreading: dict[Line, None] = {}
        self._partnered: dict[Line, None] = {}
        self._over_quota: dict[str, OverQuotaLines] = {}
        self._relieved: dict[str, None] = {}
        """Tenants of which some line may now be within quota."""
        self._lines_of: dict[Spec, dict[Line, None]] = {}
        self._of_tenant: dict[str, dict[Line, None]] = {}
        self._owed: set[str] = set()
        """Tenants of which some line is within a guarantee."""
        self._passed: list[Line] = []
        self._stale_shares: set[str] = set()
        self._touched: dict[Line, None] = {}
        """The lines that have changed since `park_touched`."""
        self._clear()
        for request in sorted(requests, key=attrgetter("order")):
            if request.waiting:
                self._enter(request, key_of(request))
        self.park_touched(park or (lambda _: WakeOn.NOW))

    def _clear(self) -> None:
        self._at: dict[int, Line] = {}
        self._spare_places: dict[tuple[int, str], list[int]] = {}
        self._tenants: dict[str, int] = {}
        self._resources: dict[str, int] = {}
        self._gates: dict[str, list[Label]] = {}
        self._taken = self._closed = 0
        # The first demand is for any open node at all; an active line does not even make that.
        self._room: Ints = np.zeros(1, np.int64)
        self._blocks: Ints = np.zeros((0, LINES, DEMANDS + 1), np.int64)
        self._summaries: Ints = np.zeros((0, DEMANDS + 1), np.int64)
        self._owners: Ints = np.zeros((0, 2), np.int64)
        self._shares = np.zeros(0, np.float64)

    def __contains__(self, request: Request) -> bool:
        return request in self._line_of

    def __len__(self) -> int:
        return len(self._line_of)

    def lines_of(self, spec: Spec) -> Iterable[Line]:
        return self._lines_of.get(spec, ())

    def __iter__(self) -> Iterator[Request]:
        return iter(self._line_of)

    def line_of(self, request: Request) -> Line:
        return self._line_of[request]

    def rank(self, line: Line) -> tuple[int, int, tuple[float, ...], int]:
        """The lower goes first."""
        state, spec = self._columns.state, line.spec
        owed, _ = urgency(state, line.first())
        return -owed, -spec.priority, shares.weighted_shares(state, spec.tenant), line.first().order

    def update(self, request: Request, activate: bool = False) -> None:
        """Put a request in the line that it now belongs in, if any of it waits."""
        before = self._line_of.get(request)
        if (line := self._file(request)) and line is not before:
            self.park(line, WakeOn.NOW if activate else line.wake_on)
        elif line and activate:
            self.activate([line])

    def add(self, request: Request, wake_on: Callable[[Line], WakeOn]) -> None:
        """The same for one that has just had its turn, and so has shown what its line waits for."""
        if line := self._file(request):
            self.park(line, wake_on(line))

    def _file(self, request: Request) -> Line | None:
        before = self._line_of.get(request)
        key = key_of(request) if request.waiting else None
        if before and key == before.key:
            return before
        if before:
            del self._line_of[request], before.requests[request.order]
            if before.requests:
                self.park(before, before.wake_on)  # another may be its first now
            else:
                self._close(before)
        return self._enter(request, key) if key else None

    def park_touched(self, wake_on: Callable[[Line], WakeOn]) -> None:
        """Park afresh each line that has changed since the last call."""
        for line in list(self._touched):
            self.park(line, wake_on(line))
        self._touched.clear()
        self._passed.clear()
        self._relieved.clear()
        self._stale_shares.update(self._tenants)

    def park(self, line: Line, wake_on: WakeOn) -> None:
        self._unmind(line)
        line.wake_on, self._touched[line] = wake_on, None
        if wake_on is _QUOTA:
            tenant = line.spec.tenant
            if tenant not in self._over_quota:
                self._over_quota[tenant] = OverQuotaLines(tenant)
            self._over_quota[tenant].add(line)
        if wake_on in _RULED:
            self._ruled[line] = None
            if line.spec.minimums:
                self._partnered[line] = None
            if any(isinstance(leaf, Spread) for rule in line.spec.rules for leaf in rule.leaves()):
                self._spreading[line] = None
            line.minds = list(dict.fromkeys(line.spec.counted_in + line.spec.reads))
            for tag_count in line.minds:
                self._minding.setdefault(tag_count, {})[line] = None
        self._write(line)

    def pass_over(self, line: Line, wake_on: WakeOn) -> None:
        """Park a line that has had its turn, and keep it from another in this round."""
        self.park(line, wake_on)
        self._write(line, hidden=True)
        self._passed.append(line)

    def end_round(self) -> None:
        for line in self._passed:
            if line.requests:
                self._write(line)
        self._passed.clear()

    def note_start(self, spec: Spec, started: int) -> None:
        """A start helps those with affinity to its tags, and those who had to join a lone carrier.

        `started` is no fewer than the members that have started since the last call.
        """
        self._stale_shares.add(spec.tenant)
        for tag_count in spec.counted_in:
            if lines := self._minding.get(tag_count):
                joined = bool(tag_count.watchers) and tag_count.total - started <= 1
                self.activate([line for line in lines if joined or line.spec.wakes_on_arrivals])

    def note_tenant(self, tenant: str | None) -> None:
        """Its usage has fallen, or what is held of its quota. None stands for any tenant."""
        state = self._columns.state
        self._stale_shares.update(self._tenants if tenant is None else (tenant,))
        if self._over_quota:
            self._relieved |= dict.fromkeys(state.tenants.relatives(tenant, self._over_quota))
        if self._partnered and state.tables.tenants:
            self.note_quota_of_partners()

    def note_quota_of_partners(self) -> None:
        """A line within its own quota may have been kept out by that of a partner."""
        self.activate(list(self._partnered))

    def note_stop(self, spec: Spec) -> None:
        self.note_tenant(spec.tenant)
        for tag_count in spec.counted_in + spec.reads:
            if lines := self._minding.get(tag_count):
                self.activate(list(lines))

    def note_node(self, node: Node, is_relabelled: bool) -> None:
        """A node has come, gone or changed. A `spread` may gain from any of that."""
        state = self._columns.state
        self._stale_shares.update(self._tenants)
        self.activate(list(self._spreading))
        if is_relabelled:
            self.activate(list(self._ruled))
        elif node.open and node.id in state.nodes:
            self.activate([line for line in self._ruled if _might_use(state, line.spec, node)])

    def next(self, freed: Collection[Node], held: Sequence[tuple[Request, Node]]) -> Line | None:
        """The line whose turn it is, among those active or that might fit on these nodes."""
        state = self._columns.state
        for tenant in list(self._relieved) if self._relieved else ():
            # One at a time: the first to start may use up what the quota has gained.
            lines = self._over_quota.get(tenant)
            if lines and (first := lines.first_within_quota(state)):
                self.activate([first])
            else:
                del self._relieved[tenant]
        if self._stale_shares:
            self._refresh_shares()
        self._room.fill(-1)
        room = self._room.data
        for node in freed:
            if node.open:
                room[0] = 0
                for gate, labels in self._gates.items():
                    if room[self._resources[gate]] < 0 and all(
                        rule.admits(node) for rule in labels
                    ):
                        room[self._resources[gate]] = 1
                for name, free in node.free.items():
                    if (column := self._resources.get(name)) and free > room[column]:
                        room[column] = free
        rooms, above, window = self._room[None], NEVER, -1
        if held:
            if state.deadlines:
                window = int(max(earliest_start(state, each) for each, _ in held) - state.clock)
            rooms, above = np.stack([self._room] * 2), min(each[0].spec.priority for each in held)
            for _, node in held:
                for name in node.held.keys() & self._resources.keys():
                    column = self._resources[name]
                    rooms[1, column] = max(rooms[1, column], node.unused(name))
        place = pick(
            self._blocks, self._summaries, self._owners, self._shares, rooms, above, window
        )
        return self._at[place] if place >= 0 else None

    def activate(self, lines: Iterable[Line]) -> None:
        for line in lines:
            if line.wake_on is not WakeOn.NOW:
                self.park(line, WakeOn.NOW)

    def _refresh_shares(self) -> None:
        state, stale = self._columns.state, self._stale_shares
        if state.tenants.parents:
            paths = {tenant: shares.weighted_shares(state, tenant) for tenant in self._tenants}
            ranks = {path: rank for rank, path in enumerate(sorted(set(paths.values())))}
            self._shares[: len(paths)] = [ranks[path] for path in paths.values()]
            stale.update(*(state.tenants.relatives(each, self._tenants) for each in list(stale)))
        else:
            for tenant in stale & self._tenants.keys():
                self._shares[self._tenants[tenant]] = shares.weighted_share(state, tenant)
        for tenant in stale if state.tenants.guarantees or self._owed else ():
            if tenant in self._owed or has_guarantee_left(state, tenant):
                self._refresh_owed(tenant)
        stale.clear()

    def _refresh_owed(self, tenant: str) -> None:
        self._owed.discard(tenant)
        for line in self._of_tenant.get(tenant, ()):
            owed, _ = urgency(self._columns.state, line.first())
            self._owed.update([tenant] if owed else ())
            if owed != line.owed:
                # It may now use room that is held, wherever that is.
                wake_on = WakeOn.NOW if owed > line.owed else line.wake_on
                line.owed = owed
                self.park(line, wake_on)

    def _enter(self, request: Request, key: LineKey) -> Line:
        if (line := self.lines.get(key)) is None:
            line = self._open(key)
            self._of_tenant.setdefault(line.spec.tenant, {})[line] = None
            self._lines_of.setdefault(line.spec, {})[line] = None
        self._line_of[request], self._touched[line] = line, None
        line.add(request)
        return line

    def _unmind(self, line: Line) -> None:
        if line in self._ruled:
            del self._ruled[line]
            self._spreading.pop(line, None)
            self._partnered.pop(line, None)
        if line.wake_on is _QUOTA:
            line.wake_on = WakeOn.ROOM
            self._over_quota[line.spec.tenant].remove(line)
            if not self._over_quota[line.spec.tenant]:
                del self._over_quota[line.spec.tenant]
        for tag_count in line.minds:
            del self._minding[tag_count][line]
            if not self._minding[tag_count]:
                del self._minding[tag_count]
        line.minds = []

    def _write(self, line: Line, hidden: bool = False) -> None:
        block, row = divmod(line.place, LINES)
        if hidden or line.wake_on in _ROOM_WONT_HELP or not line.requests:
            self._blocks[block, row].fill(NEVER)
        else:
            spec, entry = line.spec, [-1] * (DEMANDS + len(self._room))
            entry[AGE], entry[OWED] = line.first().order, -line.owed
            entry[SECONDS] = int(spec.runs_for) if spec.runs_for else NEVER
            if line.wake_on is not _NOW:
                entry[DEMANDS] = 0
                for name, amount in spec.amounts + line.gate:
                    entry[DEMANDS + self._resources[name]] = amount
            self._blocks[block, row] = entry
        summarise(self._blocks, self._summaries, block)

    def _open(self, key: LineKey) -> Line:
        spec = key[0]
        for name, _ in spec.amounts:
            if name not in self._resources:
                self._add_resource(name)
        self._note_size(dict(spec.amounts))
        owner = spec.priority, spec.tenant
        if not (places := self._spare_places.setdefault(owner, [])):
            block = self._take_block(*owner)
            places += range((block + 1) * LINES - 1, block * LINES - 1, -1)
        line = self.lines[key] = Line(key, places.pop())
        self._at[line.place], line.gate = line, self._gate(spec)
        self._stale_shares.add(spec.tenant)  # shares are not followed while nothing waits
        return line

    def _note_size(self, amounts: dict[str, int]) -> None:
        for name, least in self.least.items():
            if (amount := amounts.get(name, 0)) < least:
                self.least[name] = amount
        if not self.lines:
            self.least = amounts

    def _gate(self, spec: Spec) -> Amounts:
        if not (spec.rules and (labels := [r for r in spec.rules if isinstance(r, Label)])):
            return ()
        gate = SEPARATOR + repr([rule.source for rule in labels])
        if gate not in self._gates:
            if len(self._gates) >= MOST_GATES:
                return ()
            self._gates[gate] = labels
            self._add_resource(gate)
        return ((gate, 1),)

    def _close(self, line: Line) -> None:
        self._unmind(line)
        self._write(line)
        self._touched.pop(line, None)
        del self.lines[line.key], self._at[line.place], self._lines_of[line.spec][line]
        del self._of_tenant[line.spec.tenant][line]
        if not self._of_tenant[line.spec.tenant]:
            del self._of_tenant[line.spec.tenant]
        if not self._lines_of[line.spec]:
            del self._lines_of[line.spec]
        self._spare_places[line.spec.priority, line.spec.tenant].append(line.place)
        self._closed += 1
        is_wide = len(self._resources) > MOST_GATES and self._closed > 64 + len(self.lines)
        if is_wide or len(self._blocks) > 64 + 2 * len(self.lines):
            self._compact()

    def _take_block(self, priority: int, tenant: str) -> int:
        block, self._taken = self._taken, self._taken + 1
        if block == len(self._blocks):
            blocks = block + block // 4 + 1
            self._blocks = grown(self._blocks, (blocks, 0, 0), NEVER)
            self._summaries = grown(self._summaries, (blocks, 0), NEVER)
            self._owners = grown(self._owners, (blocks, 0))
            self._shares = grown(self._shares, (blocks,))
        self._owners[block] = priority, self._tenants.setdefault(tenant, len(self._tenants))
        return block

    def _add_resource(self, name: str) -> None:
        self._resources[name] = len(self._room)
        self._room = grown(self._room, (len(self._room) + 1,))
        self._blocks = grown(self._blocks, (0, 0, DEMANDS + len(self._room)), -1)
        self._summaries = grown(self._summaries, (0, DEMANDS + len(self._room)), -1)

    def _compact(self) -> None:
        """Give back the blocks, tenants and columns of lines that are gone."""
        lines = list(self.lines.values())
        self._clear()
        for line in lines:
            fresh = self._open(line.key)
            line.place, line.gate = fresh.place, fresh.gate
            self.lines[line.key] = self._at[line.place] = line
            self._write(line)


def _might_use(state: ClusterState, spec: Spec, node: Node) -> bool:
    """False if no request carries a tag that it needs, or if a label rule bars the node and it
    has no partner that could go there."""
    for rule in spec.rules:
        if isinstance(rule, Label) and not rule.admits(node) and not spec.minimums:
            return False
        needed = rule.tag_count if isinstance(rule, Bound) and rule.low else None
        if needed and not any(state.tag_counts.carriers_of(needed)):
            return False
    return True
