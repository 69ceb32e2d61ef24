"""How short the plans are in tight pools, and how long they take to find.

Each job is planned by chains alone, then as usual, and with `--thorough` also with three times the
work and more neighbourhoods, which gives the best known plan where none is proved.
"""

import argparse
import sys
from contextlib import ExitStack, contextmanager
from itertools import product
from operator import truediv
from random import Random
from statistics import median
from unittest.mock import patch

import orjson

from benchmarks import workloads
from benchmarks.measure import report, timed
from moorage.migration import planner
from moorage.migration.goals import consolidate, make_room
from moorage.migration.goals.base import Goal
from moorage.migration.solver import search
from moorage.request.intake import read_command

POOLS = [(16, 0.88), (30, 0.93), (30, 0.96), (100, 0.94), (400, 0.94)]
"""Nodes, and the share in use of the scarcer resource."""
ALIKE, UNLIKE = [(64, 256)], [(64, 256), (32, 128), (96, 256), (48, 384)]
CORES, CORE_WEIGHTS, GIB_PER_CORE = [1, 2, 4, 8, 16, 32], [10, 30, 30, 18, 7, 1], [2, 2, 2, 4, 4, 8]
MOST_GIB = 128
JOBS = {
    "drain": {"type": "drain", "node": "n0"},
    "make room": workloads.place("large", workloads.size(48, 192)),
}


def tight(seed, count, full, shapes=ALIKE):
    """VMs go to the roomier of two nodes. A third are in groups of three that stay apart."""
    random, sizes = Random(seed), [shapes[n % len(shapes)] for n in range(count)]
    commands = [
        {"type": "node", "id": f"n{n}", "capacity": workloads.size(*size)}
        for n, size in enumerate(sizes)
    ]
    free = [list(size) for size in sizes]
    spare = [sum(amounts) * full for amounts in zip(*sizes, strict=True)]
    for number in range(40 * count):
        (cores,) = random.choices(CORES, CORE_WEIGHTS)
        vm = cores, min(cores * random.choice(GIB_PER_CORE), MOST_GIB)
        copies = random.choice([1] * 6 + [3])
        tag = f"g{number}"
        apart = {"tags": [tag], "rules": [{"kind": "anti_affinity", "tag": tag}]}
        roomy = [n for n, left in enumerate(free) if left[0] >= vm[0] and left[1] >= vm[1]]
        for copy in range(min(copies, len(roomy))):
            if vm[0] <= spare[0] and vm[1] <= spare[1]:
                pair = random.choices(roomy, k=2)
                roomy.remove(node := max(pair, key=lambda n: min(map(truediv, free[n], sizes[n]))))
                for left in free[node], spare:
                    left[:] = left[0] - vm[0], left[1] - vm[1]
                adopted = workloads.adopt(f"v{number}-{copy}", node, workloads.size(*vm))
                commands.append(adopted | apart if copies > 1 else adopted)
    return commands


class Job:
    def __init__(self, pool, command):
        self._placer = workloads.placer_after(pool)
        self._placer.decide(read_command(orjson.dumps(command), (1,)), 0)

    def plan(self):
        """The answer, the lower bound and the seconds."""
        (asked,) = self._placer.state.tables.plan_requests.values()
        searcher = planner.Planner(self._placer.selector)
        with self._placer.state.trial():
            answer, seconds = timed(searcher.search, asked)
        return answer, searcher.least, seconds

    def moves(self):
        """How many the plan takes, or None if it does not do the whole job."""
        answer, least, _ = self.plan()
        return self.moves_of(answer, least)

    def moves_of(self, answer, least):
        return len(answer.steps) if answer.steps and least else None

    def nodes_in_use(self, answer):
        requests = self._placer.state.requests.values()
        homes = {request.id: request.members[0].node.id for request in requests}
        return len(set((homes | {name: to for name, _, to in answer.steps}).values()))


@contextmanager
def thoroughly():
    with ExitStack() as stack:
        for owner, name in (
            (planner, "SOLVER_WORK"),
            (search, "WORK_FOR_A_MOVE"),
            (search, "WORK_FOR_A_CELL"),
            (make_room, "HOSTS_TRIED"),
            (Goal, "patience"),
        ):
            stack.enter_context(patch.object(owner, name, 3 * getattr(owner, name)))
        yield


def drains_and_room(name, shapes, seeds, is_thorough):
    rows = []
    for seed, (count, full), command in product(range(seeds), POOLS, JOBS.values()):
        job = Job(tight(seed, count, full, shapes), command)
        with patch.object(planner, "SOLVER_WORK", 0):
            quick = job.moves()
        answer, least, seconds = job.plan()
        best = moves = job.moves_of(answer, least)
        if is_thorough and moves != least and least != float("inf"):
            with thoroughly():
                best = job.moves()
        rows.append((quick, moves, best, least, seconds))
        print(seed, count, full, command["type"], *rows[-1], file=sys.stderr, flush=True)
    solved = [row for row in rows if row[1]]
    times = [row[-1] for row in rows]
    figures = [
        f"{len(solved)} of {len(rows)} solved in {sum(row[1] for row in solved)} moves",
        f"{sum(row[1] == row[3] for row in solved)} proved optimal",
        f"chains alone solve {sum(bool(row[0]) for row in rows)}",
        f"{sum(bool(row[0]) and row[0] > row[1] for row in solved)} of those in more moves",
        f"{median(times):.2f} s at the median, {max(times):.1f} s at most",
    ]
    if is_thorough:
        longer = sum(bool(best) and (not moves or best < moves) for _, moves, best, *_ in rows)
        figures.append(f"{longer} worse than the best known")
    report(f"drains and room, {name}", "; ".join(figures))


def consolidations(name, shapes):
    for count in 20, 40, 100:
        job = Job(tight(0, count, 0.7, shapes), {"type": "rebalance", "goal": "consolidate"})
        with patch.object(consolidate, "WORK", 0):
            quick, _, _ = job.plan()
        answer, least, seconds = job.plan()
        report(
            f"consolidate {count} {name}",
            f"{job.nodes_in_use(answer)} nodes (bound {answer.quality.fewest_nodes}) in "
            f"{len(answer.steps)} moves (bound {least}), {seconds:.1f} s; without the solver "
            f"{job.nodes_in_use(quick)} nodes in {len(quick.steps)} moves",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thorough", action="store_true")
    parser.add_argument("--unlike", action="store_true", help="nodes of four sizes")
    parser.add_argument("--seeds", type=int, default=4, help="each gives ten jobs")
    given = parser.parse_args()
    name, shapes = ("unlike nodes", UNLIKE) if given.unlike else ("like nodes", ALIKE)
    Job(tight(0, *POOLS[0]), {"type": "rebalance", "goal": "consolidate"}).plan()  # loads all
    drains_and_room(name, shapes, given.seeds, given.thorough)
    consolidations(name, shapes)


if __name__ == "__main__":
    main()
