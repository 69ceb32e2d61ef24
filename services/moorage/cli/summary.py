"""How a run ended: each pool's nodes, what waits and why, and what was rejected."""

from collections.abc import Iterator
from heapq import nlargest, nsmallest

from rich.console import Console, RenderableType
from rich.text import Text

from moorage.cli.bars import grid, label, node_bars
from moorage.cli.feed import Feed
from moorage.cli.outcome import Outcome
from moorage.formats.words import counted, inert
from moorage.model import indexes, shares
from moorage.placement.placer import Placer
from moorage.scheduling.diagnosis import diagnose
from moorage_schemas.quantities import readable

DETAILED_POOLS = 4
LISTED_POOLS = 20
LISTED_WAITING = 10


def print_summary(console: Console, feed: Feed, seconds: float, hid_events: bool) -> None:
    placers = [pool.placer for pool in feed.engine.pools.values()]
    for part in (*_pools(placers, console), *_troubles(feed.outcome, len(placers) > 1)):
        console.print()
        console.print(part)
    done = f"{counted(feed.commands, 'command')} and {counted(feed.outcome.events, 'event')}"
    more = " Redirect the output to get every event." if hid_events else ""
    console.print(f"\n{done} in {seconds:.1f} s.{more}", style="dim")


def _pools(placers: list[Placer], console: Console) -> Iterator[RenderableType]:
    ranked = nlargest(DETAILED_POOLS + LISTED_POOLS, placers, lambda each: len(each.state.nodes))
    for placer in ranked[:DETAILED_POOLS]:
        yield Text.assemble(
            ("Pool ", "bold"), (inert(placer.state.pool), "bold"), f": {_headline(placer)}"
        )
        if placer.state.nodes:
            yield from node_bars(placer.state.nodes.values(), console)
        yield from _tenants(placer)
        yield from _waiting(placer)
    if others := ranked[DETAILED_POOLS:]:
        table = grid("other pools", "")
        for placer in others:
            table.add_row(label(placer.state.pool), _headline(placer))
        if len(placers) > len(ranked):
            table.add_row(f"and {len(placers) - len(ranked):,} more")
        yield table


def _headline(placer: Placer) -> str:
    nodes = placer.state.nodes.values()
    closed = sum(not node.open for node in nodes)
    running = sum(len(node.members) for node in nodes)
    waiting = sum(placer.state.waiting.values())
    cordoned = f" ({closed:,} cordoned)" if closed else ""
    stopped = sum(indexes.size(r.stopped) for r in placer.state.requests.values() if r.stopped)
    work = f"{running:,} running, {waiting:,} waiting" + f", {stopped:,} stopped" * bool(stopped)
    return f"{counted(len(nodes), 'node')}{cordoned}, {work}"


def _tenants(placer: Placer) -> Iterator[RenderableType]:
    state = placer.state
    standings = shares.standings(state).items()
    if len(standings) < 2 and not state.tables.tenants:
        return
    table = grid("tenant", "share", "of", "weight", "quota", "waiting")
    for name, each in nlargest(LISTED_WAITING, standings, lambda pair: pair[1]["share"]):
        quota = shares.terms_of(state, name).quota
        limits = ", ".join(f"{readable(what, amount)} {what}" for what, amount in quota.items())
        share, waiting = f"{each['share']:.1%}", f"{each['waiting']:,}"
        dominant = label(each["dominant"] or "")
        table.add_row(
            label(name), share, dominant, f"{each['weight']:g}", Text(inert(limits)), waiting
        )
    if len(standings) > LISTED_WAITING:
        table.add_row(f"and {len(standings) - LISTED_WAITING:,} more")
    yield table


def _waiting(placer: Placer) -> Iterator[RenderableType]:
    if waiting := [request for request in placer.state.pending if request.waiting]:
        table = grid("waiting", "reason", "")
        for request in nsmallest(LISTED_WAITING, waiting, lambda request: request.order):
            # Asked afresh: the figures in its last `pending` may be long out of date.
            why = diagnose(placer.selector, request)
            name = label(request.id)
            if request.spec.count > 1:
                name.append(f" ({indexes.size(request.waiting):,} of {request.spec.count:,})")
            table.add_row(name, Text(why.reason, "yellow"), Text(inert(why.detail)))
        if len(waiting) > LISTED_WAITING:
            table.add_row("", "", f"and {counted(len(waiting) - LISTED_WAITING, 'newer request')}")
        yield table


def _troubles(outcome: Outcome, name_pools: bool) -> Iterator[RenderableType]:
    if outcome.reasons:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in outcome.reasons.most_common())
        yield Text.assemble(("Rejected", "bold"), f": {counts}")
        table = grid("line", "id", "reason", "")
        for event in outcome.rejections:
            reason, detail = Text(event["reason"], "red"), Text(inert(event["detail"]))
            table.add_row(str(event.get("line", "")), label(event.get("id", "")), reason, detail)
        if more := outcome.reasons.total() - len(outcome.rejections):
            table.add_row("", "", "", f"and {more:,} more")
        yield table
    if outcome.violations:
        yield Text.assemble(("Violations reported", "bold"), f": {outcome.violation_count:,}")
        lines = [
            (f"in pool {event['pool']}, " if name_pools else "") + event["detail"]
            for event in outcome.violations
        ]
        if more := outcome.violation_count - len(lines):
            lines.append(f"and {more:,} more")
        yield Text("\n".join(f"  {inert(line)}" for line in lines))
