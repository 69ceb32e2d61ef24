"""How long a plan takes when its steps run side by side, as far as room and `max_moving` allow."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush

from moorage.model.entities import Member, Node
from moorage.model.moves import bulk
from moorage.search.sandbox import Sandbox, TrialMove


def duration(box: Sandbox, steps: list[TrialMove]) -> float:
    """In units of `bulk`. The sandbox must stand before the steps."""
    return max(ends(box, steps), default=0.0)


def ends(box: Sandbox, steps: list[TrialMove]) -> list[float]:
    """When each step would end. As placement does, it keeps the order of a node's arrivals."""
    box.work += len(steps)
    most, needs = box.state.settings.max_moving, prerequisites(steps)
    waiting: dict[Node, dict[int, None]] = defaultdict(dict)
    arrivals: dict[Node, list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        waiting[step.source][number] = waiting[step.to][number] = None
    for number in reversed(range(len(steps))):
        arrivals[steps[number].to].append(number)
    followers: dict[int, list[Node]] = defaultdict(list)
    for step, earlier in zip(steps, needs, strict=True):
        for number in earlier:
            followers[number].append(step.to)
    times, busy, done = [0.0] * len(steps), dict.fromkeys(waiting, 0), set[int]()
    running: list[tuple[float, int]] = []
    now, to_visit = 0.0, list(arrivals)
    while to_visit or running:
        if not to_visit:
            now, number = heappop(running)
            _, source, to = steps[number]
            done.add(number)
            busy[source] -= 1
            busy[to] -= 1
            to_visit = [source, to, *followers[number]]
        node = to_visit.pop(0)
        for number in list(waiting[node]) if busy[node] < most else ():
            if busy[node] >= most:
                break
            member, source, to = steps[number]
            is_next = arrivals[to][-1] == number and done.issuperset(needs[number])
            if is_next and busy[source] < most and busy[to] < most:
                del waiting[source][number], waiting[to][number], arrivals[to][-1]
                busy[source] += 1
                busy[to] += 1
                times[number] = now + bulk(member.request.spec.usage)
                heappush(running, (times[number], number))
                to_visit.append(to)
    return [round(time, 6) for time in times]


def prerequisites(steps: list[TrialMove]) -> list[list[int]]:
    """For each step, the earlier ones that must have ended: they make its room, or shun it."""
    free: dict[Node, dict[str, int]] = {}
    leaving: dict[Node, list[int]] = defaultdict(list)
    counted_on: dict[Node, int] = defaultdict(int)
    latest: dict[Member, int] = {}
    needs = []
    for number, (member, source, to) in enumerate(steps):
        spec, earlier = member.request.spec, leaving[to]
        if (room := free.get(to)) is None:
            room = free[to] = defaultdict(int, to.free)
        for name, amount in (charge := spec.charge(to)):
            room[name] -= amount
        while counted_on[to] < len(earlier) and (
            spec.claims or any(room[name] < 0 for name, _ in charge)
        ):
            for name, amount in steps[earlier[counted_on[to]]].member.request.spec.charge(to):
                room[name] += amount
            counted_on[to] += 1
        need = earlier[: counted_on[to]]
        if earlier:
            need += (n for n in earlier[counted_on[to] :] if _shun(member, steps[n].member))
        needs.append([*need, latest[member]] if member in latest else need)
        leaving[source].append(number)
        latest[member] = number
    return needs


def _shun(one: Member, other: Member) -> bool:
    mine, theirs = one.request.spec, other.request.spec
    return any(
        tag_count.maximums and tag_count in reader.reads
        for reader, carrier in ((mine, theirs), (theirs, mine))
        for tag_count in carrier.counted_in
    )
