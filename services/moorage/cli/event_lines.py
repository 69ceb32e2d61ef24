"""An event as one line for a person."""

from datetime import datetime

from rich.text import Text

from moorage.cli.bars import resource_order
from moorage.formats.words import counted, inert
from moorage.model.plain_json import Json
from moorage_schemas.quantities import BYTE_RESOURCES, readable

NAMED = 5
"""How many of a plan's moves, or of a failover's domains and members, a line names."""

STYLES = {
    "placed": "green",
    "pending": "yellow",
    "retried": "yellow",
    "rejected": "red",
    "violation": "red",
    "accepted": "dim",
    "lost": "red",
    "fence_requested": "red",
    "fence_failed": "red",
    "start_failed": "red",
    "action_failed": "red",
    "drift": "yellow",
    "moved": "green",
    "move_aborted": "red",
    "move_stalled": "red",
    "drained": "green",
    "drain_blocked": "yellow",
}
_FLAGS = {"adopted": "adopted", "kept": "kept as stopped", "restarts": "restarts"}


def event_line(event: Json) -> Text:
    subject = event.get("id") or event.get("node") or some(event.get("nodes", []), ", ")
    if "index" in event:
        subject += f"[{event['index']}]"
    words = [subject]
    if "id" in event and "node" in event:
        words.append(f"on {event['node']}")
    if "move" in event:
        cause = f", {event['cause']}" if "cause" in event else ""
        words.append(f"from {event['from']} to {event['to']} (move {event['move']}{cause})")
    elif "to" in event:
        words.append(f"(was moving to {event['to']})")
    if event["type"] == "planned":
        words.append(plan_summary(event))
    if event["type"] == "failover_checked":
        words.append(_failover(event))
    if event["type"] in ("resized", "observed"):
        words.append(f"({amounts_in_words(event['resources'])})")
    if event["type"] == "exited" and event.get("status") is not None:
        words.append(f"with status {event['status']}")
    if "action" in event:
        words.append(f"({event['action']})")
    words += [f"({said})" for field, said in _FLAGS.items() if event.get(field)]
    if event["type"] == "accepted" and "command" in event:
        words.append(f"({event['command']}{_particulars(event)})")
    if "line" in event:
        words.append(f"at line {event['line']}")
    if event["pool"] != "default":
        words.append(f"in pool {event['pool']}")
    if "reason" in event:
        words.append(f"({event['reason']})")
    elif event["type"] == "drift":
        words.append(f"({event['kind']})")
    detail = event.get("detail", event.get("why"))
    said = " ".join(filter(None, words)) + ("" if detail is None else f": {detail}")
    return Text.assemble((f"{event['type']:<9} ", STYLES.get(event["type"], "cyan")), inert(said))


def past_line(event: Json) -> Text:
    """In the words of the commands that a person gave. Events' own are an executor's orders."""
    told = event | {"pool": "default"}
    if event["type"] == "released" and event.get("kept"):
        told |= {"type": "stopped", "kept": False}
    elif event["type"] == "removed":
        told["type"] = "released"
    elif event.get("adopted"):
        told |= {"type": "found", "adopted": False, "detail": "it was running already"}
    return event_line(told)


def _particulars(answer: Json) -> str:
    if "count" in answer:
        return f" to {answer['count']:,}"
    if answer["command"] == "resize" and "resources" in answer:
        return f" to {amounts_in_words(answer['resources'])}"
    changed = answer.get("changed", {}).items()
    return "".join(f" {name}" if value is None else f" {name}={value}" for name, value in changed)


def _balance_in_words(before: Json, after: Json) -> str:
    """A plan by use is not judged by the evenness of bookings, and may well lessen it."""
    if "unserved" not in before:
        return f"unevenness {before['unevenness']:.3f} to {after['unevenness']:.3f}"
    changes = [
        " to ".join(amounts_in_words({name: each["unserved"][name]}) for each in (before, after))
        for name, amount in before["unserved"].items()
        if amount or after["unserved"][name]
    ]
    return f"unserved demand {' and '.join(changes) or 'none'}"


def plan_summary(event: Json) -> str:
    before, after = event["before"], event["after"]
    said = (
        f"{event['goal']}{' (dry run)' if event['dry_run'] else ''}: "
        f"{plan_quality(event)}; {_balance_in_words(before, after)}, "
        f"nodes in use {before['nodes_in_use']:,} to {after['nodes_in_use']:,}, "
        f"violations {before['violations']:,} to {after['violations']:,}"
    )
    if before.get("soft_violations") or after.get("soft_violations"):
        said += f", soft violations {before['soft_violations']:,} to {after['soft_violations']:,}"
    if event["dry_run"] and event["moves"]:  # otherwise each move gets its own line
        said += "; " + some(
            [f"{member_name(move)} to {move['to']}" for move in event["moves"]], ", "
        )
    return said


def moment(at: float) -> str:
    """In local time, with its offset."""
    try:
        return datetime.fromtimestamp(at).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError, OSError):
        return f"{at:g}"


def amount_in_words(name: str, amount: float) -> str:
    return readable(name, round(amount * (1 if name in BYTE_RESOURCES else 1000)))


def amounts_in_words(amounts: Json) -> str:
    names = resource_order(amounts)
    return ", ".join(f"{amount_in_words(name, amounts[name])} {name}" for name in names)


def plan_quality(plan: Json) -> str:
    """Such as `14 moves (optimal), about 2 min`."""
    said, bounds = counted(plan["count"], "move"), []
    if not plan["count"]:
        return said
    if "lower_bound" in plan:
        least, measure = plan["lower_bound"], plan["measure"]
        amount = least if measure == "moves" else amount_in_words(measure, least)
        bounds.append(f"{amount} {measure}")
    if plan.get("fewest_nodes"):
        bounds.append(counted(plan["fewest_nodes"], "node"))
    if plan.get("optimal") or bounds:
        said += " (optimal)" if plan.get("optimal") else f" (lower bound: {', '.join(bounds)})"
    if (seconds := plan.get("seconds")) is not None:
        said += f", about {seconds:.0f} s" if seconds < 120 else f", about {seconds / 60:,.0f} min"
    return said


def member_name(member: Json) -> str:
    return f"{member['id']}[{member['index']}]"


def _failover(event: Json) -> str:
    checked = f"{counted(event['domains'], 'domain')} at scope {event['scope']}"
    if event["survives"]:
        return f"{checked}: all work could restart, whichever fails"
    losses = [
        f"without {failure['domain']}, {some([*map(member_name, failure['stuck'])], ', ')} "
        "could not restart"
        for failure in event["failures"]
    ]
    return f"{checked}: {some(losses, '; ')}"


def some(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - NAMED:,} more"] if len(items) > NAMED else []
    return separator.join(items[:NAMED] + rest)
