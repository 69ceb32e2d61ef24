"""Says why a request cannot start, with the figures."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from moorage.model.requests import Request, Spec
from moorage.placement.queue import Awaits
from moorage.search.compiled import Ints
from moorage.search.finder import Finder, Survey
from moorage.search.gangs import one_by_one
from moorage.search.scan import OPEN
from moorage_schemas.quantities import readable


class Obstacle(NamedTuple):
    reason: str
    detail: str


def obstacle(finder: Finder, request: Request) -> Obstacle:
    """What keeps the fewest members that could start next from starting."""
    spec, need = request.spec, request.need()
    survey = finder.survey(spec)
    columns = finder.columns
    open_nodes = int(columns.values[OPEN].sum())
    if not open_nodes:
        wanted = f"needs {_amounts(spec)}" if spec.amounts else "needs a node"
        return Obstacle("capacity", f"{wanted}, and the pool has no open node")
    free = {name: free_on_open_nodes(finder, name) for name, _ in spec.amounts}
    totals = {name: _total(amounts) for name, amounts in free.items()}
    if short := [(name, each) for name, each in spec.amounts if each * need > totals[name]]:
        wanted = " and ".join(f"{readable(name, each * need)} {name}" for name, each in short)
        left = " and ".join(f"{readable(name, totals[name])} {name}" for name, _ in short)
        together = f" for {need} members that start together" if need > 1 else ""
        have = "the 1 open node has" if open_nodes == 1 else f"the {open_nodes} open nodes have"
        return Obstacle("capacity", f"needs {wanted}{together}; {have} {left} free in total")
    if (fitting := int(survey.copies.sum())) < need:
        return Obstacle("fragmentation", _scattered(spec, need, fitting, free, totals))
    return Obstacle("rules", _forbidden(finder, request, need))


def awaited(finder: Finder, spec: Spec) -> Awaits:
    """What could help a spec that cannot start."""
    if not spec.rules and not spec.feeds:
        return Awaits.ROOM
    copies, verdicts, _ = finder.survey(spec)
    if not copies.any():
        return Awaits.ROOM
    passing = (verdicts >= 0) & (finder.columns.values[OPEN] > 0)
    return Awaits.ROOM_OR_RULES if spec.watchful or passing.any() else Awaits.RULES


def free_on_open_nodes(finder: Finder, name: str) -> Ints:
    columns = finder.columns
    row = columns.resource_row(name)
    free: Ints = np.maximum(columns.values[row], 0) * columns.values[OPEN]
    return free


def _total(amounts: Ints) -> int:
    """Summed in halves, because the whole may overflow 64 bits and a float would round it."""
    return (int((amounts >> 32).sum()) << 32) + int((amounts & 0xFFFFFFFF).sum())


def _amounts(spec: Spec) -> str:
    return " and ".join(f"{readable(name, amount)} {name}" for name, amount in spec.amounts)


def _scattered(
    spec: Spec, need: int, fitting: int, free: dict[str, Ints], totals: dict[str, int]
) -> str:
    if fitting:
        return (
            f"needs {_amounts(spec)} for each of {need} members that start together; "
            f"node by node there is room for {fitting}"
        )
    for name, amount in spec.amounts:
        if (most := int(free[name].max())) < amount:
            return (
                f"needs {readable(name, amount)} {name}; the most that any node has free is "
                f"{readable(name, most)}, of {readable(name, totals[name])} in total"
            )
    each = ", ".join(f"{(free[name] >= amount).sum()} for {name}" for name, amount in spec.amounts)
    return f"needs {_amounts(spec)} on one node; no node has room for all of it ({each})"


def _forbidden(finder: Finder, request: Request, need: int) -> str:
    """Go as far as the members can, and see what stops the next."""
    mark = finder.books.mark()
    started = one_by_one(finder, request, need - 1, 0)
    causes = _causes(finder.survey(request.spec))
    finder.books.rewind(mark)
    if need == 1:
        return causes
    return f"{need} members must start together, and after {started} of them {causes}"


def _causes(survey: Survey) -> str:
    verdicts = survey.verdicts[survey.copies > 0]
    roomy = "1 open node has" if len(verdicts) == 1 else f"{len(verdicts)} open nodes have"
    counts = np.bincount(~verdicts[verdicts < 0])
    worst = [int(number) for number in np.argsort(-counts, kind="stable")[:3] if counts[number]]
    causes = [f"{survey.query.cause(number)} rules out {counts[number]}" for number in worst]
    if (others := len(verdicts) - sum(counts[worst])) > 0:
        causes.append(f"other rules, its own or those of running work, rule out {others}")
    return f"{roomy} room, but {' and '.join(causes)}" if causes else "no open node has room"
