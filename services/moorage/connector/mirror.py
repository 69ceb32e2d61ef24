"""Works out the commands that bring a pool into step with its cluster. No I/O happens here.

They are those of an import, less what the pool has already been told and still shows.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from statistics import median_high

from moorage.estates import commands
from moorage.estates.estate import Pool, Work
from moorage.estates.proxmox_config import needs_in
from moorage.estates.proxmox_records import Cluster
from moorage.model.plain_json import Json

REST_SECONDS = 86_400
"""How long the pool does not by itself undo a move that someone else has made."""
USAGE_EVERY_SECONDS = 9
"""Proxmox measures every ten, and turns come faster than that while a guest moves."""
ARRIVED = "arrived"
"""In a guest's `meta`, which outlasts the connector: where someone else last moved or kept it."""


class Mirror:
    def __init__(self, overcommit: Mapping[str, float]) -> None:
        self._overcommit = overcommit
        self._sent: dict[tuple[str, str], Json] = {}
        self._arrivals: dict[str, Json] = {}
        self._interrupted: dict[str, Json] = {}
        """Such records, until the pool has them."""
        self._missing: set[str] = set()
        self._seq, self._usage_at = 0, float("-inf")

    def start_over(self) -> None:
        self._sent.clear()

    def note_refused(self, command: Json) -> None:
        self._sent.pop((command["type"], command.get("id", "")), None)

    def as_held(self, pool: Pool, snapshot: Json, balances: bool, now: float) -> Pool:
        """With each guest held in place that a standing drain or `auto_balance` would move back."""
        booked = {each["id"]: each for each in snapshot["allocations"]}
        draining = _draining(snapshot)
        self._interrupted = {
            id: record
            for id, record in self._interrupted.items()
            if id in booked and booked[id].get("meta", {}).get(ARRIVED) != record
        }
        self._arrivals, work = {}, []
        for each in pool.work:
            is_draining, cause = each.node in draining, None
            arrival = self._interrupted.get(each.id)
            if arrival := arrival or _arrival(each, booked.get(each.id), is_draining, now):
                self._arrivals[each.id] = arrival
            if arrival and arrival["node"] == each.node and now < arrival["until"]:
                deed = "stopped its migration" if "interrupted" in arrival else "moved it here"
                if arrival["during_drain"]:
                    cause = f"someone else {deed} during the drain; move it in Proxmox"
                elif balances and not is_draining:
                    cause = f"someone else {deed} within a day, and auto_balance is on"
            work.append(replace(each, cannot_migrate=each.cannot_migrate or cause))
        return replace(pool, work=work)

    def hold(
        self,
        ids: Collection[str],
        pool: Pool,
        cluster: Cluster,
        snapshot: Json,
        balances: bool,
        now: float,
    ) -> list[Json]:
        """Of guests whose migrations someone has stopped. Send these with the moves' failures, or
        a drain tries again at once."""
        own = replace(pool, work=[each for each in pool.work if each.id in ids])
        for each in own.work:
            record = _resting(each.node, each.node in _draining(snapshot), now)
            self._interrupted[each.id] = record | {"interrupted": True}
        own = self.as_held(own, snapshot, balances, now)
        return self._of_work(own, cluster, snapshot | {"moves": []})

    def changes(self, pool: Pool, cluster: Cluster, snapshot: Json, now: float) -> list[Json]:
        if snapshot["seq"] < self._seq:
            self.start_over()
        self._seq = snapshot["seq"]
        found = [*self._of_nodes(pool, snapshot), *self._of_work(pool, cluster, snapshot)]
        listed = {each.id for each in pool.work} | {*pool.unseen}
        missing = {each["id"] for each in snapshot["allocations"] + snapshot["stopped"]} - listed
        # Proxmox lists no guest while its own database restarts, so one look is not enough.
        gone, self._missing = missing & self._missing, missing
        left = {each["id"] for each in snapshot["nodes"]} - cluster.hosts.keys()
        if cluster.hosts and (found or gone or left):
            found += commands.prune_commands(replace(pool, unseen=[*listed, *(missing - gone)]))
        if now >= self._usage_at + USAGE_EVERY_SECONDS:
            found += commands.usage_commands(pool)
            self._usage_at = now
        return found

    def _of_nodes(self, pool: Pool, snapshot: Json) -> list[Json]:
        known, found = {each["id"]: each for each in snapshot["nodes"]}, []
        for node in pool.nodes:
            command, record = commands.node_command(pool, node), known.get(node.name)
            del command["overcommit"]
            is_news = self._is_news(command)
            # The ratios in force are taken once. To follow them would excuse any overload.
            if not (record and record["capacity"]) or self._overcommit:
                command["overcommit"] = {**_ratios(pool, known), **self._overcommit}
            if is_news or not record:
                found.append(command)
        return found

    def _of_work(self, pool: Pool, cluster: Cluster, snapshot: Json) -> list[Json]:
        records = {
            each["id"]: (each["node"], each["resources"]) for each in snapshot["allocations"]
        }
        records |= {each["id"]: (each["node"], None) for each in snapshot["stopped"]}
        moving, found = {each["id"] for each in snapshot["moves"]}, []
        for id in moving:  # the pool ignores an `adopt` that a move has overtaken
            self._sent.pop(("adopt", id), None)
        reach: commands.Reach = {}
        local = {each.storage for each in cluster.stores if not each.shared}
        for work in (each for each in pool.work if each.id not in moving):
            command = commands.work_command(pool, work, reach)
            if arrival := self._arrivals.get(work.id):
                command["meta"] |= {ARRIVED: arrival}
            if ties := _ties(work, cluster, local, command["movable"]):
                command["facts"] = ties
            truth = work.node, work.resources if work.running else None
            if self._is_news(command) or records.get(work.id) != truth:
                found.append(command)
        return found

    def _is_news(self, command: Json) -> bool:
        key = command["type"], command["id"]
        before, self._sent[key] = self._sent.get(key), dict(command)
        return before != command


def _ratios(pool: Pool, known: Mapping[str, Json]) -> Mapping[str, float]:
    """Those that the pool's nodes have, or else those in force in the cluster."""
    ratios = [each.get("overcommit", {}) for each in known.values() if each["capacity"]]
    names = sorted({name for each in ratios for name in each})
    usual = {name: median_high(each.get(name, 1) for each in ratios) for name in names}
    return usual if ratios else pool.overcommit


def _draining(snapshot: Json) -> set[str]:
    return {each["id"] for each in snapshot["nodes"] if each["state"] == "draining"}


def _resting(node: str | None, is_draining: bool, now: float) -> Json:
    return {"node": node, "until": int(now) + REST_SECONDS, "during_drain": is_draining}


def _arrival(work: Work, record: Json | None, is_draining: bool, now: float) -> Json | None:
    if not (record and work.running):
        return None
    if record["node"] != work.node and not record["moving_to"]:
        return _resting(work.node, is_draining, now)
    known: Json | None = record.get("meta", {}).get(ARRIVED)
    return known and known | {"during_drain": known["during_drain"] and is_draining}


def _ties(work: Work, cluster: Cluster, local: set[str], is_movable: bool) -> Json:
    """Says what keeps it on its node. Disks that a migration copies are still lost with it."""
    needs = needs_in(cluster.configs.get(work.id, {}))
    disks = needs.unreplicated if work.id in cluster.replicas else needs.disks
    own = sorted(local & (disks | needs.images))
    cause = work.tied_by or (own and f"the local storage {', '.join(own)}")
    return {"starts_only_here" if is_movable else "tied_by": cause} if cause else {}
