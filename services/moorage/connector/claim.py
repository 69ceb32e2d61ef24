"""Which connector a pool belongs to. The pool's setting `connector` says. No I/O happens here."""

from __future__ import annotations

import re

from moorage.connector.api import Unusable
from moorage.estates.estate import some
from moorage.estates.proxmox_records import Cluster
from moorage.model.plain_json import Json

_SID = re.compile(r"(vm|ct):\d+")


def made(name: str, acts: bool, held: Json | None, now: float) -> Json:
    """Later than the last, whatever the clocks say, so that its connector gives way."""
    return {"cluster": name, "acts": acts, "since": max(int(now), held["since"] + 1 if held else 0)}


def require_still_ours(ours: Json | None, held: Json | None, snapshot: Json) -> None:
    """An older claim, or an empty pool, means that records were lost. It is then made again."""
    if ours and held and held["since"] > ours["since"]:
        raise Unusable("another connector has taken the pool over")
    if ours and not held and snapshot["nodes"]:
        raise Unusable("the pool has been disconnected")


def require_same_cluster(name: str, held: Json | None) -> None:
    if held and held["cluster"] != name:
        raise Unusable(
            f"the pool mirrors {held['cluster']}, and this is {name}; use another --pool"
        )


def require_free(name: str, held: Json | None, snapshot: Json, cluster: Cluster) -> None:
    """A pool that was never connected may hold an import of this cluster, and nothing else."""
    require_same_cluster(name, held)
    nodes = {each["id"] for each in snapshot["nodes"]} - cluster.hosts.keys()
    work = {each["id"] for each in snapshot["allocations"] + snapshot["stopped"]}
    for noun, foreign in ("node", nodes), ("request", {w for w in work if not _SID.fullmatch(w)}):
        if foreign and not held:
            raise Unusable(
                f"the pool has {some(noun, foreign)} from elsewhere than {name}; use another --pool"
            )
