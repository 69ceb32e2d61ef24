"""Room is not enough: a cluster restarts nothing once it has lost half of the nodes that vote."""

from __future__ import annotations

from collections.abc import Collection

from moorage.audit.subject import Subject
from moorage.model.entities import Node

CONTROL_PLANE = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"
_ABSENT = "offline", "being fenced", "not ready", "unreachable"


class Quorum:
    def __init__(self, subject: Subject) -> None:
        nodes = subject.state.nodes.values()
        voters = [each for each in nodes if subject.system == "proxmox" or is_control_plane(each)]
        self._present = {
            each.id
            for each in voters
            if not (each.down or subject.closures.get(each.id) in _ABSENT)
        }
        self.to_spare = len(self._present) - len(voters) // 2 - 1
        """How many more votes the cluster could do without."""

    def is_lost_with(self, node_ids: Collection[str]) -> bool:
        return len(self._present.intersection(node_ids)) > max(self.to_spare, 0)


def is_control_plane(node: Node) -> bool:
    return any(label in node.fields.get("labels", ()) for label in CONTROL_PLANE)
