"""Kubernetes' nodes, and the rules by which a pod chooses among them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from moorage.estates.estate import Node
from moorage.estates.kubernetes_sizes import allocatable
from moorage.model.nodes import NODE
from moorage.model.plain_json import Json

HOSTNAME = "kubernetes.io/hostname"
NOWHERE = {"kind": "label", "key": NODE, "in": ["(no node)"]}
_CLOSING = {
    "node.kubernetes.io/unreachable": "unreachable",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/unschedulable": "cordoned",
}
"""Such a taint becomes a cordon, so that `uncordon` lifts it."""

Taint = tuple[str, str, str]


def node_of(item: Json) -> Node:
    labels = item["metadata"].get("labels") or {}
    return Node(
        name=item["metadata"]["name"],
        capacity=allocatable(item),
        labels={_key(key): value for key, value in labels.items()},
        taints=sorted(_name(each) for each in _taints(item) if _bars(each)),
        closed=_closed(item),
    )


def _closed(item: Json) -> str | None:
    for each in (item.get("status") or {}).get("conditions") or ():
        if each.get("type") == "Ready" and each.get("status") != "True":
            return "not ready"
    if (item.get("spec") or {}).get("unschedulable"):
        return "cordoned"
    return next((_CLOSING[key] for key, _, _ in _taints(item) if key in _CLOSING), None)


def _taints(item: Json) -> list[Taint]:
    taints = (item.get("spec") or {}).get("taints") or ()
    return [(each["key"], each.get("value") or "", each["effect"]) for each in taints]


def _bars(taint: Taint) -> bool:
    return taint[2] != "PreferNoSchedule" and taint[0] not in _CLOSING


def _name(taint: Taint) -> str:
    key, value, effect = taint
    return f"{key}{'=' * bool(value)}{value}:{effect}"


def _key(label: str) -> str:
    """To a rule, "node" is the node's name."""
    return "kubernetes/node" if label == NODE else label


def _tolerates(toleration: Json, taint: Taint) -> bool:
    key, value, effect = taint
    if toleration.get("effect") not in (None, "", effect):
        return False
    if toleration.get("key") not in (None, "", key):
        return False
    wanted, operator = toleration.get("value") or "", toleration.get("operator") or "Equal"
    if operator in ("Gt", "Lt"):
        return _compares(value, operator, wanted)
    return operator == "Exists" or wanted == value


def _compares(value: str, operator: str, bound: str) -> bool:
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False


class NodeRules:
    """A test that a `label` rule lacks is given as the values that pass it on these nodes."""

    def __init__(self, items: Sequence[Json]) -> None:
        self._count = len(items)
        self._values: defaultdict[str, list[str]] = defaultdict(list)
        self._tainted: defaultdict[Taint, list[str]] = defaultdict(list)
        for item in items:
            for key, value in (item["metadata"].get("labels") or {}).items():
                self._values[key].append(value)
            for taint in _taints(item):
                self._tainted[taint].append(item["metadata"]["name"])
        self._distinct = {key: sorted(set(values)) for key, values in self._values.items()}

    def scope(self, topology_key: str) -> str:
        is_own = len(self.values(HOSTNAME)) == len(self._values[HOSTNAME])
        return NODE if topology_key == HOSTNAME and is_own else _key(topology_key)

    def values(self, label: str) -> list[str]:
        return self._distinct.get(label, [])

    def is_on_all(self, label: str) -> bool:
        return self.scope(label) == NODE or len(self._values[label]) == self._count

    def tolerated(self, spec: Json) -> list[str]:
        return sorted(_name(t) for t in self._tainted if _bars(t) and self._is_tolerated(spec, t))

    def rules(self, spec: Json) -> Iterator[Json]:
        for key, value in sorted((spec.get("nodeSelector") or {}).items()):
            yield {"kind": "label", "key": _key(key), "in": [value]}
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        if required := affinity.get("requiredDuringSchedulingIgnoredDuringExecution"):
            yield self.selector(required)
        for each in affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ():
            if (rule := self._term(each.get("preference") or {})) is not NOWHERE:
                yield rule | {"soft": True}
        for taint, names in self._tainted.items():
            if taint[2] == "PreferNoSchedule" and not self._is_tolerated(spec, taint):
                yield {"kind": "label", "key": NODE, "not_in": sorted(names), "soft": True}

    def selector(self, selector: Json) -> Json:
        """Any one of its terms must hold."""
        return _group("any", [self._term(each) for each in selector.get("nodeSelectorTerms") or ()])

    def without(self, label: str) -> Json:
        return self._test(_key(label), self.values(label), {"operator": "DoesNotExist"})

    def _is_tolerated(self, spec: Json, taint: Taint) -> bool:
        return any(_tolerates(each, taint) for each in spec.get("tolerations") or ())

    def _term(self, term: Json) -> Json:
        tests = [
            self._test(_key(each["key"]), self.values(each["key"]), each)
            for each in term.get("matchExpressions") or ()
        ]
        tests += [self._test(NODE, [], each) for each in term.get("matchFields") or ()]
        return _group("all", tests)

    def _test(self, key: str, known: list[str], test: Mapping[str, object]) -> Json:
        given = test.get("values")
        values = sorted(given) if isinstance(given, list) else []
        match operator := test["operator"]:
            case "NotIn" | "DoesNotExist":
                return {
                    "kind": "label",
                    "key": key,
                    "not_in": values if operator == "NotIn" else known,
                }
            case "Exists":
                values = known
            case "Gt" | "Lt":
                values = [each for each in known if _compares(each, str(operator), values[0])]
            case "In":
                pass
            case _:
                raise ValueError(f"the operator {operator!r} is unknown")
        return {"kind": "label", "key": key, "in": values} if values else NOWHERE


def _group(kind: str, rules: list[Json]) -> Json:
    """An empty selector or term matches no node."""
    return {"kind": kind, "of": rules} if len(rules) > 1 else rules[0] if rules else NOWHERE
