"""What speaks against starting a migration now. No I/O happens here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.connector.records import Precondition
from moorage.estates.estate import Work
from moorage.estates.proxmox_config import needs_in
from moorage.estates.proxmox_records import Cluster, Guest
from moorage_schemas.quantities import readable


class Objection(NamedTuple):
    words: str
    may_pass: bool = False


def of_the_cluster(
    cluster: Cluster, work: Mapping[str, Work], guest: Guest, to: str
) -> Iterator[Objection]:
    """The pool planned on an older view, and knows nothing of locks or of what HA is doing."""
    target = cluster.hosts.get(to)
    if closed := target.closed if target else "no longer in the cluster":
        yield Objection(f"{to} is {closed}")
    if not (own := work.get(guest.sid)):
        yield Objection(f"{guest.node} does not report on {guest.sid}")
        return
    if not guest.is_running:
        yield Objection(f"{guest.sid} no longer runs")
    if cause := own.cannot_migrate or (own.tied_by and f"it has {own.tied_by}"):
        yield Objection(f"{guest.sid} cannot migrate: {cause}")
    if any(to not in rule["in"] for rule in own.rules if "in" in rule and not rule.get("soft")):
        yield Objection(f"the HA rules of {guest.sid} do not let it stay on {to}")
    if guest.lock:
        yield Objection(f"{guest.sid} is locked for {guest.lock}", may_pass=True)
    if guest.is_managed and guest.hastate != "started":
        yield Objection(f"HA has {guest.sid} in the state {guest.hastate}", may_pass=True)
    if guest.is_managed and cluster.hosts[guest.node].closed:
        yield Objection(f"HA is emptying {guest.node} itself", may_pass=True)
    if any(each.hastate in ("fence", "recovery") for each in cluster.guests.values()):
        yield Objection("HA is recovering the guests of a failed node", may_pass=True)


def of_proxmox(
    cluster: Cluster, guest: Guest, answer: Precondition, to: str, copies_disks: bool
) -> Iterator[Objection]:
    """HA migrates by force and with local disks, so for its guests nothing else checks these."""
    if not answer.running:
        yield Objection("it no longer runs")
    against = answer.not_allowed_nodes.get(to, {})
    if causes := [f"{_spaced(k)} {_listed(each)}" for k, each in against.items() if each]:
        yield Objection(f"Proxmox does not allow {to}: {'; '.join(causes)}")
    elif answer.allowed_nodes is not None and to not in answer.allowed_nodes:
        yield Objection(f"Proxmox does not allow {to}")
    if answer.local_resources:
        yield Objection(f"it has the host's {', '.join(answer.local_resources)}")
    replicas = cluster.replicas.get(guest.sid)
    if replicas and to not in replicas:
        yield Objection(f"its disks are not replicated to {to}")
    unreplicated = needs_in(cluster.configs.get(guest.sid, {})).unreplicated
    needed: Counter[str] = Counter()
    for disk in answer.local_disks:
        storage = disk.volid.partition(":")[0]
        if disk.cdrom and "cloudinit" not in disk.volid:
            yield Objection(f"it has the local CD image {disk.volid}")
        elif replicas and storage not in unreplicated:
            continue  # only its latest changes are copied
        elif not copies_disks:
            yield Objection(f"it has the local disk {disk.volid}, and --copy-disks is off")
        needed[storage] += disk.size or 0
    free = {each.storage: each.maxdisk - each.disk for each in cluster.stores if each.node == to}
    for storage, size in needed.items():
        if size > free.get(storage, 0):
            yield Objection(f"{storage} on {to} has no room for {readable('disk', size)}")


def of_memory(cluster: Cluster, arriving: Sequence[Guest], to: str) -> Iterator[Objection]:
    """Under overcommit, bookings may fit where the kernel would kill a guest to make room."""
    target = cluster.hosts[to]
    needed = int(sum(each.memory_in_use or each.maxmem for each in arriving))
    if needed > (free := int(max(target.maxmem - target.mem, 0))):
        amounts = f"{readable('memory', free)} of memory free, and {readable('memory', needed)}"
        yield Objection(f"{to} has {amounts} would arrive", may_pass=True)


def _spaced(key: str) -> str:
    return key.replace("_", " ").replace("-", " ").replace(" ha ", " HA ")


def _listed(found: object) -> str:
    items = found if isinstance(found, list) else [found]
    return ", ".join(str(each.get("sid") if isinstance(each, dict) else each) for each in items)
