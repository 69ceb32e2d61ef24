"""The parts of the API's description that no model or route holds."""

from moorage.model.plain_json import Json
from moorage_schemas.limits import MAX_RESOURCES

INTRODUCTION = """\
Moorage places VMs and containers on nodes. Send commands to `POST /v1/commands`, read the state
with the `GET` routes, and follow what happens from `/v1/events` or `/v1/events/page`.

Routes under `/v1/`, and `/metrics`, need `Authorization: Bearer TOKEN`. `moorage token show`
prints the server's own token. A command that is `rejected` still has the status 200.

Commands take `Quantities`, such as `"500m"` of cpu or `"16Gi"` of memory. Answers and events give
`Amounts`: cpu in cores, memory and disk in bytes. Durations are seconds, and times are seconds on
the pool's clock, which on a server is Unix time."""

STREAM = (
    "Server-sent events, without end. Each one's `data` is an `Event` as JSON, and its `id` is the"
    " `seq`. A client that cannot read a stream gets the same events from `/v1/events/page`."
)

UNIONS = {
    "Command": "Any command, told apart by its `type`.",
    "Event": "Any event, told apart by its `type`.",
    "Rule": "Any rule on where a member may run, told apart by its `kind`.",
}

PARAMETERS = {
    "pool": "The pool. An unknown one is empty.",
    "id": "Its name in the pool.",
    "limit": "The most items in a page.",
    "last-event-id": "As `after`, which it overrides. A browser sends it when it reconnects.",
    "tag": "Only those with this tag.",
    "tenant": "Only those of this tenant.",
    "order": "The direction of the sort.",
    "sort": "The column to sort by.",
}
"""For those that do not describe themselves, and mean the same on every route."""

PARAMETERS_OF = {
    "/v1/events": {"after": "A `seq`. Left out, the stream begins now."},
    "/v1/requests": {"state": "Only requests with a member in this state."},
    "/v1/map": {"by": "The label to group by."},
    "/v1/top": {"by": "The resource to rank by."},
    "/v1/tables/nodes": {"state": "Only nodes in this state."},
    "/v1/tables/requests": {"state": "Only requests with a member in this state."},
    "/v1/destinations": {"id": "The request.", "index": "Which of its members, from 0."},
    "/v1/attention": {"kind": "Only this kind, whose cases `offset` then pages through."},
    "/v1/trends": {"span": "How far back to look."},
}


def units(quantity: Json, amount: Json) -> Json:
    return {
        "Quantities": {
            "title": "Quantities",
            "type": "object",
            "description": "By resource, a number or text. `cpu` is in cores, as in `2` or"
            ' `"500m"`. `memory` and `disk` are in bytes, as in `"16Gi"` (powers of 1,024) or'
            ' `"4 GB"` (powers of 1,000). Any other resource, such as `gpu`, is counted in units.',
            "additionalProperties": quantity,
            "maxProperties": MAX_RESOURCES,
            "examples": [{"cpu": "500m", "memory": "16Gi", "gpu": 1}],
        },
        "Amounts": {
            "title": "Amounts",
            "type": "object",
            "description": "By resource, a number: `cpu` in cores, `memory` and `disk` in bytes,"
            " and any other in units.",
            "additionalProperties": amount,
            "examples": [{"cpu": 0.5, "memory": 17179869184, "gpu": 1}],
        },
    }
