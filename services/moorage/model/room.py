"""Whether a member fits on a node: its resources, cores and devices. Rules are judged apart."""

from collections import Counter

from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import (
    Amounts,
    Claim,
    Option,
    amount_in_words,
    read_grant,
    resource_of,
)
from moorage.model.nodes import Physical, cpu_for
from moorage.model.plain_json import Json
from moorage_schemas.quantities import readable


def lack_of_room(charge: Amounts, node: Node) -> str | None:
    free = node.free
    for name, amount in charge:
        if amount > free.get(name, 0):
            resource = resource_of(name)
            left = readable(resource, max(free.get(name, 0), 0)) if resource else "none"
            return f"needs {amount_in_words(name, amount)}, and {node.id} has {left} free"
    return None


def physical_needs(spec: Spec, core_speed: float) -> dict[str, int]:
    """What one member takes of a node that overcommits nothing."""
    needs = dict(spec.amounts)
    if spec.ecu or spec.cores:
        needs["cpu"] = needs.get("cpu", 0) + cpu_for(spec.ecu, spec.cores, (core_speed, 1))
    return needs


def beyond(spec: Spec, physical: Physical) -> tuple[str, int, int] | None:
    """A resource of which one member needs more than a node really has, and those amounts."""
    needs = physical_needs(spec, physical.core_speed)
    for name, amount in physical.amounts:
        if needs.get(name, 0) > amount:
            return name, needs[name], amount
    return None


def oversize(spec: Spec, node: Node) -> str | None:
    """Overcommit lets members share what a node has. It never makes one larger than the node."""
    if not (node.physical and (found := beyond(spec, node.physical))):
        return None
    name, needed, has = found
    wanted = amount_in_words(name, needed)
    return f"it needs {wanted}, and {node.id} physically has {readable(name, has)}"


def could_hold(spec: Spec, node: Node) -> bool:
    """Whether one member would fit on the node if it were empty, devices aside."""
    fits = all(amount <= node.limits.get(name, 0) for name, amount in spec.charge(node))
    return fits and not oversize(spec, node)


def misfit(spec: Spec, node: Node, grant: str | None) -> str | None:
    """Why a member does not fit on a node with the cores and devices that it would be given."""
    if not spec.equipped:
        return "it asked for no cores or devices" if grant else lack_of_room(spec.amounts, node)
    return lack_of_room(spec.charge(node, grant), node) or grant_objection(
        spec.cores, spec.claims, node, grant
    )


def growth(request: Request, spec: Spec) -> dict[Node, dict[str, int]]:
    """What more each node would have to give if the running members took on another spec."""
    found: dict[Node, Counter[str]] = {}
    for _, member in sorted(request.members.items()):
        for seat in filter(None, (member, member.target)):
            more = found.setdefault(seat.node, Counter())
            more.update(dict(spec.charge(seat.node, seat.grant)))
            more.subtract(dict(seat.charge))
    return {node: dict(+more) for node, more in found.items() if +more}


def lack_to_resize(request: Request, spec: Spec) -> str | None:
    return lack_of_room_to_grow(request, spec) or outgrows_a_node(request, spec)


def lack_of_room_to_grow(request: Request, spec: Spec) -> str | None:
    for node, more in growth(request, spec).items():
        if lack := lack_of_room(tuple(more.items()), node):
            return f"to grow, it {lack}"
    return None


def outgrows_a_node(request: Request, spec: Spec) -> str | None:
    """One that was too large already may still grow in another resource."""
    for node, more in growth(request, spec).items():
        if physical := node.physical:
            grown = tuple(each for each in physical.amounts if each[0] in more)
            if beyond(spec, physical._replace(amounts=grown)):
                return f"to grow, {oversize(spec, node)}"
    return None


def grant_objection(cores: int, claims: list[Claim], node: Node, grant: str | None) -> str | None:
    """Why a grant is not what was asked for. Whether the devices have room is judged apart."""
    named, by_claim, _, _ = read_grant(grant)
    if len(named) != cores or (cores and len(set(named)) != cores):
        return f"it asked for {cores} cores, and would get {len(set(named))}"
    for core in named:
        if core in node.cores or not 0 <= core < node.whole_cores:
            return f"core {core} of {node.id} is not free"
    for number, (options, span) in enumerate(claims):
        given = by_claim.get(number, [])
        for option in options if span != "one" or len(given) == 1 else ():
            if _meets(option, given, node):
                break
        else:
            return f"its claim {number + 1} would not be met on {node.id}"
    return None


def _meets(option: Option, given: list[Json], node: Node) -> bool:
    for each in given:
        if node.devices.get(each["id"]) not in option.kinds:
            return False
        if each.get("exclusive", False) != option.exclusive:
            return False
    if len(given) == 1:
        return bool(given[0]["resources"] == dict(option.amounts))
    return sum((Counter(each["resources"]) for each in given), Counter()) == dict(option.amounts)
