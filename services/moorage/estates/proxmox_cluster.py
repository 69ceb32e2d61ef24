"""Says a Proxmox VE cluster as an estate, whether an export or the live API described it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from moorage.estates import overcommit
from moorage.estates.estate import Estate, Node, Origin, Pool, Work, some
from moorage.estates.proxmox_config import Needs, needs_in
from moorage.estates.proxmox_ha import HaTerms, Terms
from moorage.estates.proxmox_records import Cluster, Guest, Host, split
from moorage_schemas.fields import DEFAULT_POOL

CPU_WITH_NO_LIMIT = 1
RESTARTS = "a container's migration restarts it"
BALANCED = "Proxmox's own balancer places the guests that HA manages"


def estate_of(cluster: Cluster, copies_disks: bool = False) -> Estate:
    """With `copies_disks`, a VM may move to any node with local storage of the same name."""
    ha, storage = HaTerms(cluster), _Storage(cluster, copies_disks)
    nodes = [_node(host, storage) for _, host in sorted(cluster.hosts.items())]
    guests = sorted((g for g in cluster.guests.values() if not g.template), key=lambda g: g.vmid)
    seen = [each for each in guests if cluster.is_visible(each)]
    work = [_work(cluster, each, ha.by_guest[each.sid], storage) for each in seen]
    pool = Pool(
        name=cluster.name or DEFAULT_POOL,
        system="proxmox",
        nodes=nodes,
        work=work,
        overcommit=overcommit.in_force(nodes, work),
        unseen=[each.sid for each in guests if not cluster.is_visible(each)],
    )
    return Estate(
        pools=[pool],
        assumed=[*overcommit.assumptions([pool]), *_assumed(cluster, seen, storage)],
        left_out=[*_left_out(cluster, pool), *ha.left_out],
    )


class _Storage:
    """Names each storage so that a name means the same volumes on every node."""

    def __init__(self, cluster: Cluster, copies_disks: bool) -> None:
        self._copies_disks = copies_disks
        self.shared = {each.storage for each in cluster.stores if each.shared}
        self.by_node: defaultdict[str, set[str]] = defaultdict(set)
        self.for_guests: defaultdict[str, set[str]] = defaultdict(set)
        online = {each.node for each in cluster.hosts.values() if each.status == "online"}
        for each in cluster.stores:
            # A node that is offline takes no work anyway, and has its storage again on its return.
            if each.status != "available" and each.node in online:
                continue
            self.by_node[each.node] |= {self.name(each.storage, each.node), each.storage}
            if {"images", "rootdir"} & {*split(each.content)}:
                self.for_guests[each.node].add(each.storage)
        self._replicated = cluster.replicas
        for sid, nodes in cluster.replicas.items():
            for node in nodes:
                self.by_node[node].add(replica_of(sid))

    def name(self, storage: str, node: str) -> str:
        return storage if storage in self.shared else f"{node}/{storage}"

    def is_all_local(self, node: str) -> bool:
        return bool(self.for_guests[node]) and self.shared.isdisjoint(self.for_guests[node])

    def guess(self, guest: Guest) -> set[str]:
        """An export does not say where disks are: on shared storage, if its node has any."""
        if guest.sid in self._replicated:
            return {replica_of(guest.sid)}
        there = self.for_guests[guest.node]
        return {self.name(each, guest.node) for each in there & self.shared or there}

    def of_disks(self, guest: Guest, needs: Needs) -> set[str]:
        disks, replica = needs.disks, set()
        if guest.sid in self._replicated:
            disks, replica = needs.unreplicated | disks & self.shared, {replica_of(guest.sid)}
        if self._copies_disks and guest.type == "qemu":
            return disks | replica
        return {self.name(each, guest.node) for each in disks} | replica


def replica_of(sid: str) -> str:
    """A guest's replicated disks count as a storage that only some nodes reach."""
    return f"replica of {sid}"


def _node(host: Host, storage: _Storage) -> Node:
    is_sized = host.maxcpu and host.maxmem
    return Node(
        name=host.node,
        capacity={"cpu": _cores(host.maxcpu), "memory": int(host.maxmem)} if is_sized else {},
        closed=host.closed,
        storage=storage.by_node[host.node],
    )


def _work(cluster: Cluster, guest: Guest, ha: Terms, storage: _Storage) -> Work:
    needs = needs_in(cluster.configs.get(guest.sid, {}))
    needed = storage.guess(guest)
    if guest.sid in cluster.configs:
        images = {storage.name(each, guest.node) for each in needs.images}
        needed = storage.of_disks(guest, needs) | images
    cpu = CPU_WITH_NO_LIMIT if _has_no_cpu_limit(cluster, guest) else _cores(guest.maxcpu)
    reasons = (
        guest.type == "lxc" and RESTARTS,
        cluster.balances and guest.is_managed and BALANCED,
        needs.cannot_migrate,
        ha.cannot_migrate,
    )
    return Work(
        id=guest.sid,
        origin=Origin(kind=guest.type, name=str(guest.name or guest.sid), id=str(guest.vmid)),
        node=guest.node,
        resources={"cpu": cpu, "memory": int(guest.maxmem)},
        running=guest.is_running,
        owner=str(guest.pool) if guest.pool else None,
        tags=sorted({*split(guest.tags), *ha.tags}),
        rules=ha.rules,
        storage=needed,
        tied_by=needs.tied_by,
        is_replicated=guest.sid in cluster.replicas,
        cannot_migrate=next((each for each in reasons if each), None),
        usage=_usage(guest) if guest.is_running else {},
    )


def _usage(guest: Guest) -> dict[str, float]:
    cpu = None if guest.cpu is None else _cores(guest.cpu * guest.maxcpu)
    memory = None if guest.memory_in_use is None else int(guest.memory_in_use)
    return {name: n for name, n in (("cpu", cpu), ("memory", memory)) if n is not None}


def _cores(amount: float) -> float:
    return int(amount) if amount == int(amount) else round(amount, 3)


def _has_no_cpu_limit(cluster: Cluster, guest: Guest) -> bool:
    """Proxmox shows such a container with all its node's CPUs."""
    if guest.type != "lxc":
        return False
    if (config := cluster.configs.get(guest.sid)) is not None:
        return not (config.get("cores") or float(config.get("cpulimit", 0)))
    return guest.maxcpu == cluster.hosts[guest.node].maxcpu


def _assumed(cluster: Cluster, guests: list[Guest], storage: _Storage) -> Iterator[str]:
    yield "A node's CPUs are its threads, as in Proxmox, and it keeps no memory for itself."
    if replicated := [_name(each) for each in guests if each.sid in cluster.replicas]:
        yield (
            f"The replicas of {some('guest', replicated)} are taken to be usable. Such a guest "
            "moves and restarts only on a node that has one."
        )
    guessed = [g for g in guests if g.sid not in cluster.configs and g.sid not in cluster.replicas]
    if local := {each.node for each in guessed if storage.is_all_local(each.node)}:
        yield (
            f"With no shared storage, the guests of {some('node', local)} stay where they are, "
            "but for any that an export of /cluster/replication lists."
        )
    if any(each.node not in local for each in guessed):
        yield (
            "The export does not say where disks are, or who has a host's devices. Guests are "
            "taken to have no such device, and to need all the shared storage of their node."
        )
    if containers := [_name(each) for each in guests if each.type == "lxc"]:
        yield f"{some('container', containers)} may restart elsewhere, but no plan moves one."
    if unlimited := [_name(each) for each in guests if _has_no_cpu_limit(cluster, each)]:
        yield f"One CPU each is booked for {some('container', unlimited)} with no CPU limit."
    if unmanaged := [_name(each) for each in guests if each.is_running and not each.is_managed]:
        yield (
            f"HA does not manage {some('running guest', unmanaged)}. If a node fails, someone "
            "is taken to restart those."
        )


def _left_out(cluster: Cluster, pool: Pool) -> Iterator[str]:
    guests = cluster.guests.values()
    if templates := [_name(each) for each in guests if each.template]:
        yield f"{some('template', templates)}: a template never runs."
    if unsized := [each.name for each in pool.nodes if not each.capacity]:
        yield f"The size of {some('node', unsized)}: Proxmox has none for a node that is offline."
    if unseen := [_name(cluster.guests[sid]) for sid in pool.unseen]:
        yield f"{some('guest', unseen)}: the state is unknown, as on a node that is offline."


def _name(guest: Guest) -> str:
    return f"{guest.name} [{guest.vmid}]" if guest.name else guest.sid
