"""The server's answers as a person reads them.

`Remote.show` picks a view from here by its name.
"""

import shlex
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.text import Text

from moorage.cli import usage_display
from moorage.cli.bars import gauge, resource_order
from moorage.cli.event_lines import (
    amount_in_words,
    amounts_in_words,
    event_line,
    member_name,
    moment,
    past_line,
    plan_quality,
    plan_summary,
    some,
)
from moorage.cli.layout import Lines, console, section, table, text
from moorage.formats.words import counted
from moorage.model.plain_json import Json

LISTED_RESOURCES = 3
_STATE_STYLES = {"open": "green", "down": "red"}
_AGENTS_LABELS = ("libvirt.",)
"""So many that only a single node shows them."""
top, oversized = usage_display.top, usage_display.oversized
_DRIFT = {
    "missing": "is booked here, and does not run",
    "unbooked": "runs here, and is not booked as running",
    "elsewhere": "runs here, and is booked on another node",
    "stale": "an older copy runs than the one that was placed",
}


def sentence(words: str) -> Lines:
    yield text(words)


def event(answer: Json) -> Lines:
    yield event_line(answer)


def history(events: list[Json]) -> Lines:
    if not events:
        yield Text("History has no such events.")
    for each in events:
        when = moment(each["at"]) if each.get("at") is not None else "(no time)"
        by = text(f"  by {each['by']}" if each.get("by") else "", "dim")
        yield Text.assemble((f"{when:<25}  ", "dim"), past_line(each), by)


def lately(events: list[Json]) -> Lines:
    return section(["latest events"], [[line] for line in history(events)] if events else [])


def status(pool: Json) -> Lines:
    yield text(
        f"Pool {pool['pool']}: {counted(pool['nodes'], 'node')} ({pool['open_nodes']:,} open), "
        f"{pool['running']:,} running, {pool['waiting']:,} waiting, {pool['moving']:,} moving"
        + _also_stopped(pool),
        "bold",
    )
    yield from _connector(pool)
    yield from _usage(pool)
    if not pool["nodes"]:
        yield text("Add a node with: moorage node add NAME cpu=16 memory=64Gi")
    if pool["waiting"]:
        yield Text()
        yield text("See what waits with: moorage requests --state waiting")
    if hot := pool.get("hot_nodes"):
        yield Text()
        yield text(
            f"{counted(hot, 'node')} {'is' if hot == 1 else 'are'} hot. See: moorage top", "red"
        )
    yield from _survival(pool)
    for name, failure in pool.get("fences", {}).items():
        what = f"could not be fenced: {failure}" if failure else "waits to be fenced"
        yield text(f"{name} is silent, and {what}", "red")
    if pool["drift"]:
        yield Text()
        found = counted(pool["drift"], "difference")
        yield text(f"Drift: {found} from the records. See: moorage nodes --drift", "yellow")
    if awaited := pool["reconciling"]:
        yield Text()
        names = some(awaited, ", ")
        yield text(f"No node takes work until these have reported what they run: {names}", "red")


def _connector(pool: Json) -> Lines:
    from moorage.model.settings import CONNECTOR_TIMEOUT_SECONDS

    if not (connector := pool["settings"].get("connector")):
        return
    mirrors = f"It mirrors {connector['cluster']}"
    if (silence := time.time() - (pool.get("connector_heard") or 0)) > CONNECTOR_TIMEOUT_SECONDS:
        minutes = counted(int(silence // 60), "minute")
        yield text(f"{mirrors}, but its connector has not read that for {minutes}.", "red")
    else:
        does = "carries out its moves" if connector["acts"] else "only watches"
        yield text(f"{mirrors}, and its connector {does}.")


def _survival(pool: Json) -> Lines:
    headroom = pool["settings"]["headroom"]
    if not ((found := pool.get("failover")) and (pool["running"] or headroom)):
        return
    loss = f"any {counted(found['failures'], found['scope'])}"
    kept = "" if headroom else " It keeps no headroom."
    yield Text()
    if not pool["running"]:
        yield text(f"It keeps headroom for the loss of {loss}.")
    elif found["survives"]:
        yield text(f"Its movable work could restart after the loss of {loss}.{kept}")
    elif found["survives"] is None:
        yield text(f"Whether it would survive the loss of {loss} is still being worked out.")
    else:
        losses = some([" and ".join(each) for each in found["at_risk"]], ", or ")
        yield text(f"Some work could not restart without {losses}.{kept}", "yellow")
        yield from (text(f"  {each}") for each in found["remedies"])


def nodes(items: list[Json]) -> Lines:
    names = resource_order({name for item in items for name in item["capacity"]})[:LISTED_RESOURCES]
    has_drift, measured = any(item["drift"] for item in items), usage_display.measured_names(items)
    columns = [(name, used) for name in names for used in (False, True)[: 1 + (name in measured)]]
    rows = [
        [
            item["id"],
            text(item["state"], _STATE_STYLES.get(item["state"], "yellow")),
            *((usage_display.node_gauge if used else _gauge)(item, name) for name, used in columns),
            f"{item['members']:,}",
            *([usage_display.node_note(item)] if measured else []),
            *([text(_drift(item), "yellow")] if has_drift else []),
            _labels(item, without=_AGENTS_LABELS),
        ]
        for item in items
    ]
    gauges = [
        f"{name} {'used' if used else 'booked'}" if measured else name for name, used in columns
    ]
    notes = [""] * bool(measured) + ["drift"] * has_drift
    return table(
        ["node", "state", *gauges, "running", *notes, "labels"], rows, "There are no such nodes."
    )


def node(item: Json) -> Lines:
    yield text(f"Node {item['id']}: {item['state']}  {_labels(item)}".rstrip(), "bold")
    yield from _way_back([item["id"]] if item["state"] == "down" else [])
    yield from _usage(item)
    devices = [
        [
            device["id"],
            device["kind"],
            amounts_in_words(device["used"]),
            amounts_in_words(device["capacity"]),
        ]
        for device in item["devices"]
    ]
    yield from section(["device", "kind", "booked", "capacity"], devices)
    heading, uses = usage_display.column("uses", item["work"])
    work = [
        [member_name(m), m["tenant"], amounts_in_words(m["resources"]), *uses(m), _motion(m)]
        for m in item["work"]
    ]
    yield from section(["work", "tenant", "resources", *heading, ""], work)
    off = dict.fromkeys(map(member_name, item["stopped"]), "") | _unconfirmed(item)
    yield from section(["stopped", ""], [*off.items()])
    drift = [[member_name(each), each["kind"], _DRIFT[each["kind"]]] for each in item["drift"]]
    yield from section(["drift", "", ""], drift)
    yield from _stuck(item)


def drain(item: Json) -> Lines:
    progress, left = item["drain"], counted(len(item["work"]), "member")
    if not (progress or item["work"]) and item["state"] != "open":
        yield text(f"{item['id']} is drained.")
        return
    yield text(f"{item['id']} is {item['state']}, with {left} still on it.")
    if progress and progress["plan"]:
        yield text(f"Plan: {plan_quality(progress['plan'])}.")
    yield from section(["work", ""], [[member_name(m), _motion(m)] for m in item["work"]])
    yield from _stuck(item)


def drains(items: list[Json]) -> Lines:
    for item in items:
        yield from drain(item)


def down(answer: Json) -> Lines:
    names = answer["nodes"]
    yield text(f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} down.", "bold")
    for item in answer["requests"]:
        nodes = ", ".join(dict.fromkeys(member["node"] for member in item["members"]))
        yield _standing(item, f" on {nodes}" if nodes else "")
    yield from _way_back(names[:1])


def resize(item: Json) -> Lines:
    name, size = item["id"], amounts_in_words(item["resources"])
    sentences = {
        "confirmed": f"Resized {name} to {size}.",
        "booked": f"{name} is now booked at {size}.",
        "applying": f"{name} is booked at {size}, but its driver has yet to apply that.",
        "waiting": f"{name} waits to grow: {item['resize_detail']}",
    }
    yield text(sentences[item["resize"]])


def failover(answer: Json) -> Lines:
    scope = answer["scope"]
    if answer["survives"]:
        checked = f"{answer['domains']:,} checked"
        yield text(f"All work could restart, whichever {scope} failed ({checked}).", "green")
        return
    failing = len({failure["domain"] for failure in answer["failures"]})
    checked = f"{failing:,} of {answer['domains']:,} checked"
    yield text(f"Some work could not restart if its {scope} failed ({checked}).", "red")
    rows = [
        [failure["domain"], member_name(member), member["reason"]]
        for failure in answer["failures"]
        for member in failure["stuck"]
    ]
    yield from section([f"failed {scope}", "could not restart", "because"], rows)
    if not answer.get("exact", True):
        yield Text()
        yield text("Time ran out, so moves or evictions might restart some of these.")


def requests(items: list[Json]) -> Lines:
    has_stopped = any(item["stopped"] for item in items)
    heading, uses = usage_display.column("each uses", items)
    rows = [
        [
            item["id"],
            item["tenant"],
            f"{item['running']:,}",
            f"{item['waiting']:,}",
            *[f"{item['stopped']:,}"] * has_stopped,
            amounts_in_words(item["resources"]),
            *uses(item),
            item.get("reason") or "",
        ]
        for item in items
    ]
    headings = [
        "request",
        "tenant",
        "running",
        "waiting",
        *["stopped"] * has_stopped,
        "each member",
        *heading,
        "reason",
    ]
    return table(headings, rows, "There are no such requests.")


_MAKING_ROOM = {
    "searching": "Moorage is looking for work to move or evict, and starts it if that makes room.",
    "moving": "Other work is being moved to make room. It starts when those moves are done.",
}


def request(item: Json) -> Lines:
    yield _standing(item)
    if step := item.get("making_room"):
        yield text(_MAKING_ROOM[step])
    heading, uses = usage_display.column(
        f"uses, of {amounts_in_words(item['resources'])}", item["members"]
    )
    rows = [[member_name(m), m["node"], *uses(m), _motion(m)] for m in item["members"]]
    unconfirmed = _unconfirmed(item)
    for member in item["stopped_members"]:
        name = member_name(member)
        rows.append([name, member["node"] or "", *uses(member), unconfirmed.get(name, "stopped")])
    yield from section(["member", "node", *heading, ""], rows)


def trial(answer: Json) -> Lines:
    placed, left = answer["placements"], answer["waiting"]
    if answer["rejected"] and not left:
        cause = f"({answer['rejected']}): {answer['detail']}"
        yield text(f"Dry run: it would be rejected {cause}", "red")
        return
    fate = "be rejected" if answer["rejected"] else "wait"
    when = "after moves" if answer["moves"] else "now"
    yield text(f"Dry run: {len(placed):,} would start {when}, and {left:,} would {fate}.")
    rows = [[member_name(answer | member), member["node"]] for member in placed]
    yield from section(["member", "node"], rows)
    rows = [[member_name(move), move["from"], move["to"]] for move in answer["moves"]]
    yield from section(["would move", "from", "to"], rows)
    rows = [[member_name(victim), victim["node"]] for victim in answer["evictions"]]
    yield from section(["would be evicted", "node"], rows)
    if left:
        yield text(f"{answer['reason']}: {answer['detail']}", "yellow")
        yield from _obstacles(answer)


def why(answer: Json) -> Lines:
    yield _standing(answer)
    if (failure := answer["failure"]) and failure["detail"] not in answer["detail"]:
        yield text(f"It last failed at {moment(failure['at'])}: {failure['detail']}", "red")
    if answer["stopped"]:
        yield text(f"Run what is stopped with: moorage start {shlex.quote(answer['id'])}")
    commands = (each for fix in answer["fixes"] for each in fix["commands"])
    bare = (c["id"] for c in commands if c["type"] == "node" and c.keys() <= {"type", "id", "pool"})
    yield from _way_back(dict.fromkeys(bare))
    yield from _obstacles(answer)


def tenants(items: list[Json]) -> Lines:
    rows = [
        [
            item["id"],
            f"{item['share']:.1%}",
            item["dominant"] or "",
            f"{item['weight']:g}",
            f"{item['waiting']:,}",
            amounts_in_words(item["used"]),
            amounts_in_words(item["quota"]),
            "; ".join(_other_terms(item)),
        ]
        for item in items
    ]
    headings = ["tenant", "share", "of", "weight", "waiting", "used", "quota", ""]
    return table(headings, rows, "The pool has no tenants.")


def _other_terms(item: Json) -> Iterator[str]:
    if "parent" in item:
        yield f"part of {item['parent']}"
    if "guarantee" in item:
        yield f"guarantee {amounts_in_words(item['guarantee'])}"
    for name, value in item["access"].items():
        words = ", ".join(value) if isinstance(value, list) else "" if value is True else value
        yield f"{name} {words}".rstrip()


def tokens(items: list[Json]) -> Lines:
    rows = [
        [
            item["id"],
            item["role"],
            item["tenant"] or item["node"] or "",
            item["pool"] or "any",
            moment(item["created"]),
            _expiry(item["expires"]),
        ]
        for item in items
    ]
    headings = ["token", "role", "for", "pool", "created", "expires"]
    return table(headings, rows, "There are no tokens but the server's own.")


def _expiry(at: float | None) -> str:
    return "never" if at is None else moment(at) + " (expired)" * (at <= time.time())


def whoami(item: Json) -> Lines:
    scope = [f"{name} {item[name]}" for name in ("tenant", "node", "pool") if item[name]]
    yield text(", ".join([f"{item['id']}: {item['role']}", *scope]))


def plan(answer: Json) -> Lines:
    yield text(plan_summary(answer | {"moves": []}), "bold")
    rows = [[member_name(move), move["from"], move["to"]] for move in answer["moves"]]
    yield from section(["member", "from", "to"], rows)
    yield from section(["evicted"], [[member_name(each)] for each in answer.get("evictions", ())])
    blocked = [[each["node"], text(each["detail"], "yellow")] for each in answer.get("blocked", ())]
    yield from section(["blocked", ""], blocked)


def _also_stopped(item: Json) -> str:
    return f", {item['stopped']:,} stopped" if item["stopped"] else ""


def _unconfirmed(item: Json) -> dict[str, str]:
    return {member_name(each): "its agent has yet to confirm the stop" for each in item["stopping"]}


def _drift(item: Json) -> str:
    kinds = Counter(each["kind"] for each in item["drift"])
    return ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())


def _stuck(item: Json) -> Lines:
    causes = item["drain"]["stuck"] if item["drain"] else []
    yield from section(["stuck"], [[text(cause, "yellow")] for cause in causes])
    if causes and item["drain"]["outlook"]:
        yield text(f"{item['drain']['outlook']}.")


def _standing(item: Json, where: str = "") -> Text:
    said = f"{item['id']}: {item['running']:,} running{where}, {item['waiting']:,} waiting"
    said += _also_stopped(item)
    if item["waiting"] and item.get("reason"):
        said += f" ({item['reason']}): {item['detail']}"
    return text(said, "yellow" if item["waiting"] else "green")


def _obstacles(answer: Json) -> Lines:
    if (start := answer.get("expected_start")) is not None:
        yield text(f"It is expected to start at {moment(start)}.")
    causes = [[f"{r['nodes']:,} of {answer['nodes']:,}", r["cause"]] for r in answer["ruled_out"]]
    yield from section(["nodes", "ruled out by"], causes)
    yield from section(["nearest", ""], [[m["node"], m["detail"]] for m in answer["nearest"]])
    yield from section(["what would let it start"], [[remedy] for remedy in answer["remedies"]])
    yield from section(["what would help"], [[hint["detail"]] for hint in answer["hints"]])


def _usage(item: Json) -> Lines:
    measured = usage_display.measured_names([item])
    rows: list[list[str | Text]] = [
        [
            name,
            _gauge(item, name),
            f"{amount_in_words(name, item['used'].get(name, 0))} of "
            f"{amount_in_words(name, item['capacity'].get(name, 0))}",
            *(usage_display.node_cells(item, name) if measured else []),
        ]
        for name in resource_order({*item["capacity"], *item["used"]})
    ]
    return section(["resource", "booked", "", *["used", ""] * bool(measured)], rows)


def _gauge(item: Json, name: str) -> Text:
    return gauge(item["used"].get(name, 0), item["capacity"].get(name, 0), console)


def _way_back(names: Iterable[str]) -> Lines:
    for name in names:
        yield text(f"Once {name} runs again: moorage node up {shlex.quote(name)}")


def _labels(item: Json, without: tuple[str, ...] = ()) -> str:
    labels = [f"{k}={value}" for k, value in item["labels"].items() if not k.startswith(without)]
    return " ".join(labels + [f"taint:{taint}" for taint in item["taints"]])


def _motion(member: Json) -> str:
    if member["incoming"]:
        return "arriving"
    return f"moving to {member['moving_to']}" if member["moving_to"] else ""
