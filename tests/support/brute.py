"""The cheapest moves in a tiny pool, by trying them all. It shares no logic with the product."""

from collections import Counter
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import combinations_with_replacement
from math import sqrt
from operator import attrgetter
from statistics import fmean, pvariance


class TooLarge(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Host:
    id: str
    zone: str
    cpu: int
    gib: int

    def domain(self, scope):
        return self.id if scope == "node" else self.zone


@dataclass(frozen=True, eq=False)
class Job:
    id: str
    cpu: int
    gib: int
    tags: list
    rules: list
    movable: bool = True


def fits(seats):
    """Room, labels and maximums hold for these `(job, host)` pairs."""
    cpu, gib = Counter(), Counter()
    for job, host in seats:
        cpu[host] += job.cpu
        gib[host] += job.gib
        if cpu[host] > host.cpu or gib[host] > host.gib:
            return False
    return all(_below_ceiling(seats, *seat, rule) for seat in seats for rule in seat[0].rules)


def accompanied(seats):
    """Minimums hold."""
    return all(_above_floor(seats, *seat, rule) for seat in seats for rule in seat[0].rules)


def _carriers(seats, host, rule):
    scope = rule["scope"]
    return sum(rule["tag"] in j.tags and h.domain(scope) == host.domain(scope) for j, h in seats)


def _below_ceiling(seats, job, host, rule):
    if rule["kind"] == "label":
        return host.domain(rule["key"]) not in rule["not_in"]
    if rule["kind"] == "anti_affinity":
        return _carriers(seats, host, rule) == (rule["tag"] in job.tags)
    return "max" not in rule or _carriers(seats, host, rule) <= rule["max"]


def _above_floor(seats, job, host, rule):
    if rule["kind"] == "affinity":
        own = rule["tag"] in job.tags
        alone = own and sum(rule["tag"] in other.tags for other, _ in seats) == 1
        return alone or _carriers(seats, host, rule) > own
    return "min" not in rule or _carriers(seats, host, rule) >= rule["min"]


def seatings(seats, hosts, job, count):
    """Every state in which `count` members of the job have joined."""
    for chosen in combinations_with_replacement(hosts, count):
        after = seats + [(job, host) for host in chosen]
        if fits(after) and accompanied(after) and _arrives_in_turn(seats, chosen, job):
            yield after


def _arrives_in_turn(seats, chosen, job):
    """A group that wants its own tag joins those who carry it, or else starts in one domain."""
    for rule in job.rules:
        if rule["kind"] == "affinity" and rule["tag"] in job.tags:
            carriers = [host for other, host in seats if rule["tag"] in other.tags] or chosen[:1]
            domains = {host.domain(rule["scope"]) for host in carriers}
            if any(host.domain(rule["scope"]) not in domains for host in chosen):
                return False
    return True


def unevenness(seats, hosts):
    def shares(size):
        return [sum(size(job) for job, at in seats if at is host) / size(host) for host in hosts]

    return sqrt(fmean(pvariance(shares(attrgetter(name))) for name in ("cpu", "gib")))


def cost(jobs, move_cost):
    sizes = (sum(job.gib for job in jobs), sum(job.cpu for job in jobs))
    return (*(sizes if move_cost == "size" else (0, 0)), len(jobs))


def reachable(seats, hosts, move_cost, most_states):
    """Dijkstra: yields `(cost, seats)` for each state that moves onto these hosts lead to."""
    jobs = [job for job, _ in seats]
    start = tuple(host for _, host in seats)
    frontier, paid, refused = [((0, 0, 0), 0, start)], {start: (0, 0, 0)}, set()
    pushed = 0
    while frontier:
        spent, _, state = heappop(frontier)
        if spent > paid[state]:
            continue
        yield spent, list(zip(jobs, state, strict=True))
        if len(paid) > most_states:
            raise TooLarge
        for position, job in enumerate(jobs):
            total = tuple(map(sum, zip(spent, cost([job], move_cost), strict=True)))
            for host in hosts if job.movable else ():
                after = (*state[:position], host, *state[position + 1 :])
                if after in refused or (after in paid and paid[after] <= total):
                    continue
                if fits(list(zip(jobs, after, strict=True))):
                    paid[after], pushed = total, pushed + 1
                    heappush(frontier, (total, pushed, after))
                else:
                    refused.add(after)
