"""Says in each event whose it is, so that a reader's share can be picked out with no state."""

from __future__ import annotations

from moorage.model.changes import Put
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Request
from moorage.model.plain_json import Json
from moorage.model.principals import Principal
from moorage.model.tables import member_key

_ABOUT_A_REQUEST = frozenset({"pending", "accepted", "rejected", "retried"})
"""As are all events with an `index`."""
_WITH_OTHER_IDS = frozenset({"node", "tenant", "schedule"})


class Owners:
    """Until the decision ends, it remembers what is no longer in the state."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.clear()

    def clear(self) -> None:
        self.is_in_use = False
        self._ended: Request | None = None
        self._homes: dict[str, str] = {}

    def note_end(self, request: Request) -> None:
        self._ended, self.is_in_use = request, True

    def note_write(self, put: Put) -> None:
        homes = self._state.tables.homes
        if put.table == homes.name and put.key in homes:
            self._homes[put.key], self.is_in_use = homes[put.key].node, True

    def name_tenant(self, event: Json, by: Principal | None, is_first: bool) -> None:
        """An answer belongs to its sender: one about another's id must not show whose that is."""
        kind = event["type"]
        if kind not in _ABOUT_A_REQUEST and "index" not in event:
            return
        is_answer = "command" in event or (is_first and kind in _ABOUT_A_REQUEST)
        if is_answer and by and by.role not in ("admin", "operator"):
            if by.tenant:
                event["tenant"] = by.tenant
        elif event.get("command") not in _WITH_OTHER_IDS and event.get("reason") != "invalid":
            request_id = event.get("id", "")
            request = self._state.requests.get(request_id) or self._ended
            if request and request.id == request_id:
                event["tenant"] = request.spec.tenant

    def name_last_node(self, placed: Json, member: Member) -> None:
        """Its agent must hear of this, to drop a definition that could start it twice."""
        key = member_key(member.request.id, member.index)
        home = self._state.tables.homes.get(key)
        last = home.node if home else self._homes.get(key)
        if last not in (None, member.node.id):
            placed["was_on"] = last
