"""Checks the events that placement words itself. None of them may start, stop or move anything."""

from __future__ import annotations

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request, Spec
from moorage.model.plain_json import Json
from moorage.validation import events
from moorage.validation.objection import Objection


class Notices:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._resizing: dict[tuple[str, int], bool] = {}
        """The members whose spec has changed, and whether that must still be announced."""

    def expect_resized(self, request: Request, spec: Spec) -> None:
        is_resized = spec.published != request.spec.published
        self._resizing |= {(request.id, index): is_resized for index in request.members}

    def checked(self, event: Json) -> Json:
        """The event to publish. Raises Objection unless the state bears it out."""
        kind, subject = event["type"], event.get("id", "")
        if kind == "resized" and self._resizing.pop((subject, event["index"]), None) is not None:
            member = self._state.requests[subject].members[event["index"]]
            resized = events.resized(member, self._state.tables.agents)
            return resized | {name: event[name] for name in event.keys() & {"held_by"}}
        if "ref" in event or not self._is_true(kind, subject, event):
            raise Objection(subject, f"nothing that was checked bears out its {kind!r} event")
        return dict(event)

    def check_end(self) -> None:
        for (request_id, _), is_owed in self._resizing.items():
            if is_owed:
                raise Objection(request_id, "it would be resized, and nobody told")
        self._resizing.clear()

    def _is_true(self, kind: str, subject: str, event: Json) -> bool:
        state = self._state
        match kind:
            case "rejected" if "count" in event:
                request = state.requests.get(subject)
                return bool(request and request.unplaced())
            case "accepted" | "rejected" | "retried" | "action_failed":
                return True
            case "planned" | "failover_checked" | "scheduled":
                return True
            case "pending":
                # The members of a request that is to grow wait for that, although they run.
                request = state.requests.get(subject)
                return bool(
                    request and event["count"] in (request.unplaced(), len(request.members))
                )
            case "violation":
                return state.member(subject, event["index"]) is not None
            case "drained":
                node = state.nodes.get(event["node"])
                return bool(node and not (node.open or node.members))
            case "drain_blocked":
                return event["node"] in state.tables.drains
            case "unreachable" | "reachable" | "contested":
                return event["node"] in state.tables.agents
            case "fence_requested" | "fence_failed":
                node = state.nodes.get(event["node"])
                return bool(node and node.fields.get("silent") and node.id in state.tables.fences)
            case "observed":
                return subject in state.requests
            case "reconciling" | "reconciled":
                closed = (bool(node.fields.get("unverified")) for node in state.nodes.values())
                return set(closed) <= {kind == "reconciling"}
            case "drift":
                return event["node"] in state.nodes
        return False
