"""Says Proxmox's HA rules, and the groups that it had before version 9, as Moorage's rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from moorage.estates.estate import some
from moorage.estates.proxmox_records import Cluster, Guest, HaRule, split
from moorage.model.plain_json import Json

TAG = "ha:"
"""Begins the tags that stand for HA rules."""
KEPT_WHOLE_BY_ONE_TAG = 3
"""`affinity` asks for one companion, so four guests could part into two pairs."""


@dataclass
class Terms:
    tags: list[str] = field(default_factory=list)
    rules: list[Json] = field(default_factory=list)
    cannot_migrate: str | None = None


class HaTerms:
    """What the HA manager holds each guest to, and sentences on what is left out."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._resources = {each.sid: each for each in cluster.ha_resources}
        self._no_failback = {each.sid for each in cluster.ha_resources if not each.failback}
        self.by_guest: defaultdict[str, Terms] = defaultdict(Terms)
        self._skipped: defaultdict[str, set[str]] = defaultdict(set)
        for rule in sorted([*cluster.ha_rules, *self._groups_as_rules()], key=lambda r: r.rule):
            self._add(rule)

    @property
    def left_out(self) -> list[str]:
        return [f"{some('HA rule', names)}: {why}." for why, names in self._skipped.items()]

    def _groups_as_rules(self) -> Iterator[HaRule]:
        """Under the names that version 9 gives them."""
        groups = {each.group: each for each in self._cluster.ha_groups}
        for resource in self._cluster.ha_resources:
            name = f"ha-group-{resource.group}"
            if group := groups.get(resource.group or ""):
                if group.nofailback:
                    self._no_failback.add(resource.sid)
                yield HaRule(
                    name, "node-affinity", resource.sid, group.nodes, strict=group.restricted
                )
            elif resource.group:
                self._skipped["no file describes the group; add /cluster/ha/groups"].add(name)
        if not self._resources:
            for name in groups:
                why = "no file says which guests are in the group; add /cluster/ha/resources"
                self._skipped[why].add(f"ha-group-{name}")

    def _add(self, rule: HaRule) -> None:
        sids = sorted(set(split(rule.resources)))
        guests = [self._cluster.guests[sid] for sid in sids if self._is_bound(sid)]
        match rule.type, rule.affinity:
            case _ if rule.disable:
                self._skipped["disabled in Proxmox"].add(rule.rule)
            case _ if rule.errors:
                self._skipped["Proxmox reports a conflict, and does not apply it"].add(rule.rule)
            case "node-affinity", "positive" if split(rule.nodes):
                for guest in guests:
                    self._keep_on_nodes(rule, guest)
            case "resource-affinity", "negative":
                self._relate("anti_affinity", f"{TAG}{rule.rule}", guests)
            case "resource-affinity", "positive":
                self._relate("affinity", f"{TAG}{rule.rule}", guests)
                running = [each for each in guests if each.is_running]
                for pair in pairwise(running if len(running) > KEPT_WHOLE_BY_ONE_TAG else ()):
                    self._relate("affinity", f"{TAG}{rule.rule}:{pair[0].vmid}", list(pair))
            case _:
                self._skipped["of a kind that Moorage does not know"].add(rule.rule)
        if any(sid not in self._cluster.guests for sid in sids):
            self._skipped["read without the guests that are not in the export"].add(rule.rule)

    def _is_bound(self, sid: str) -> bool:
        guest, resource = self._cluster.guests.get(sid), self._resources.get(sid)
        states = guest and guest.hastate, resource and resource.state
        return guest is not None and "ignored" not in states

    def _relate(self, kind: str, tag: str, guests: list[Guest]) -> None:
        for guest in guests:
            terms = self.by_guest[guest.sid]
            terms.tags.append(tag)
            terms.rules.append({"kind": kind, "tag": tag, "tenants": "all"})

    def _keep_on_nodes(self, rule: HaRule, guest: Guest) -> None:
        terms, ranks = self.by_guest[guest.sid], _priorities(rule.nodes)
        terms.rules.append(_on(sorted(ranks), soft=not rule.strict))
        for least in sorted(set(ranks.values()))[1:]:
            terms.rules.append(_on(sorted(n for n in ranks if ranks[n] >= least), soft=True))
        hosts = self._cluster.hosts
        online = {n: rank for n, rank in ranks.items() if n in hosts and not hosts[n].closed}
        if guest.sid in self._no_failback or not online or not guest.is_running:
            return
        # With failback, the HA manager undoes any move off the best of the nodes that are online.
        best = sorted(n for n, rank in online.items() if rank == max(online.values()))
        if len(best) > 1:
            if (only_best := _on(best, soft=False)) not in terms.rules:
                terms.rules.append(only_best)
        elif not (rule.strict and len(ranks) == 1):
            terms.cannot_migrate = f"the HA rule {rule.rule} would move it back to {best[0]}"


def _priorities(nodes: str) -> dict[str, int]:
    """Of a list such as "pve1:2,pve2"."""
    parts = (each.partition(":") for each in split(nodes))
    return {name: int(rank) if rank.isdecimal() else 0 for name, _, rank in parts}


def _on(nodes: list[str], soft: bool) -> Json:
    return {"kind": "label", "key": "node", "in": nodes} | ({"soft": True} if soft else {})
