"""An event as one line for a person."""

from rich.text import Text

from moorage.formats.words import counted, inert
from moorage.model.plain_json import Json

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
    "moved": "green",
    "move_aborted": "red",
    "move_stalled": "red",
    "drained": "green",
    "drain_blocked": "yellow",
}


def event_line(event: Json) -> Text:
    subject = event.get("id") or event.get("node", "")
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
    if event.get("adopted"):
        words.append("(adopted)")
    if "line" in event:
        words.append(f"at line {event['line']}")
    if event["pool"] != "default":
        words.append(f"in pool {event['pool']}")
    if "reason" in event:
        words.append(f"({event['reason']})")
    said = " ".join(filter(None, words)) + (f": {event['detail']}" if "detail" in event else "")
    return Text.assemble((f"{event['type']:<9} ", STYLES.get(event["type"], "cyan")), inert(said))


def plan_summary(event: Json) -> str:
    before, after = event["before"], event["after"]
    said = (
        f"{event['goal']}{' (dry run)' if event['dry_run'] else ''}: "
        f"{counted(event['count'], 'move')}; "
        f"unevenness {before['unevenness']:.3f} to {after['unevenness']:.3f}, "
        f"nodes in use {before['nodes_in_use']:,} to {after['nodes_in_use']:,}, "
        f"violations {before['violations']:,} to {after['violations']:,}"
    )
    if event["dry_run"] and event["moves"]:  # otherwise each move gets its own line
        said += "; " + _some(
            [f"{member_name(move)} to {move['to']}" for move in event["moves"]], ", "
        )
    return said


def member_name(member: Json) -> str:
    return f"{member['id']}[{member['index']}]"


def _failover(event: Json) -> str:
    checked = f"{counted(event['domains'], 'domain')} at scope {event['scope']}"
    if event["survives"]:
        return f"{checked}: all work could restart, whichever fails"
    losses = [
        f"without {failure['domain']}, {_some([*map(member_name, failure['stuck'])], ', ')} "
        "could not restart"
        for failure in event["failures"]
    ]
    return f"{checked}: {_some(losses, '; ')}"


def _some(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - NAMED:,} more"] if len(items) > NAMED else []
    return separator.join(items[:NAMED] + rest)
