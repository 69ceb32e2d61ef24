"""Rules between pods. Each set of pods that some selector picks becomes a tag."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from moorage.estates.kubernetes_nodes import NOWHERE, NodeRules
from moorage.model.nodes import NODE
from moorage.model.plain_json import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
LONGEST_TAG = 200
_ANY_ADDRESS = "0.0.0.0"

Labels = Mapping[str, str]


class UnknownNamespaces(Exception):
    """A term picks namespaces by labels that the export does not have."""


class Test(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def passes(self, labels: Labels) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in self.values) == (self.operator == "In")

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return "!" * (self.operator != "Exists") + self.key
        return f"{self.key}{'=' if self.operator == 'In' else '!='}{'|'.join(self.values)}"


class Selection(NamedTuple):
    namespaces: frozenset[str] | None
    """None for all."""
    tests: frozenset[Test]

    def tag(self) -> str:
        where = "*" if self.namespaces is None else "|".join(sorted(self.namespaces))
        name = f"{where}/{','.join(map(str, sorted(self.tests))) or '*'}"
        if len(name) > LONGEST_TAG:
            return f"{name[:LONGEST_TAG]}~{sha256(name.encode()).hexdigest()[:12]}"
        return name


def namespace_of(item: Json) -> str:
    return str(item["metadata"].get("namespace") or "default")


def labels_of(item: Json) -> Labels:
    return item["metadata"].get("labels") or {}


class PodRules:
    """Ask for every pod's rules first, and then for `tags`."""

    def __init__(self, nodes: NodeRules, pods: Sequence[Json], namespaces: Sequence[Json]) -> None:
        self._nodes, self._pods = nodes, pods
        self._has_namespaces = bool(namespaces)
        self._namespaces: dict[str, Labels] = {
            name: {NAMESPACE_NAME: name} for name in map(namespace_of, pods)
        } | {
            name: {**labels_of(each), NAMESPACE_NAME: name}
            for each in namespaces
            for name in [each["metadata"]["name"]]
        }
        self._tags: dict[Selection, str] = {}
        self.incomplete: list[Json] = []
        """The pods of which a rule is left out, for want of their namespaces' labels."""

    def rules(self, pod: Json) -> Iterator[Json]:
        affinity = pod["spec"].get("affinity") or {}
        near, apart = (affinity.get(key) or {} for key in ("podAffinity", "podAntiAffinity"))
        groups = [("affinity", near.get(REQUIRED) or [], False)]
        groups += [("anti_affinity", [term], False) for term in apart.get(REQUIRED) or ()]
        for kind, terms in ("affinity", near), ("anti_affinity", apart):
            groups += [(kind, [e["podAffinityTerm"]], True) for e in terms.get(PREFERRED) or ()]
        for kind, together, is_soft in groups:
            try:
                for rule in self._affinity(pod, kind, together, is_soft):
                    yield rule | {"soft": True} if is_soft else rule
            except UnknownNamespaces:
                self.incomplete.append(pod)
        for constraint in pod["spec"].get("topologySpreadConstraints") or ():
            yield from self._spread(pod, constraint)
        for tag in _port_tags(pod)[1]:
            yield {"kind": "anti_affinity", "tag": tag, "scope": NODE, "tenants": "all"}

    def tags(self) -> list[list[str]]:
        """Of each pod, in their order."""
        found = [_port_tags(pod)[0] for pod in self._pods]
        having: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
        within: defaultdict[str, list[int]] = defaultdict(list)
        for number, pod in enumerate(self._pods):
            within[namespace := namespace_of(pod)].append(number)
            for key, value in labels_of(pod).items():
                having[namespace, key, value].append(number)
        for (namespaces, tests), tag in self._tags.items():
            narrowest = next((each for each in sorted(tests) if each.operator == "In"), None)
            for namespace in self._namespaces if namespaces is None else namespaces:
                numbers: Iterable[int] = within.get(namespace, ())
                if narrowest:
                    keys = [(namespace, narrowest.key, value) for value in narrowest.values]
                    numbers = (number for key in keys for number in having.get(key, ()))
                for number in numbers:
                    if all(test.passes(labels_of(self._pods[number])) for test in tests):
                        found[number].append(tag)
        return [sorted(each) for each in found]

    def _affinity(self, pod: Json, kind: str, terms: list[Json], is_soft: bool) -> Iterator[Json]:
        """A partner counts for required affinity only if it matches all the terms."""
        if not terms:
            return
        namespaces, tests = None, frozenset[Test]()
        for term in terms:
            if (own := _tests(pod, term)) is None:
                yield from [NOWHERE] * (kind == "affinity" and not is_soft)
                return
            tests |= own
            if (named := self._namespaces_of(pod, term)) is not None:
                namespaces = named if namespaces is None else namespaces & named
        tag = self._tag(Selection(namespaces, tests))
        for key in dict.fromkeys(term["topologyKey"] for term in terms):
            rule = {"kind": kind, "tag": tag, "scope": self._nodes.scope(key), "tenants": "all"}
            if kind == "affinity" or self._nodes.is_on_all(key):
                yield rule
            elif self._nodes.values(key):  # to Kubernetes, a node without the label is far from all
                yield {"kind": "any", "of": [rule, self._nodes.without(key)]}

    def _spread(self, pod: Json, constraint: Json) -> Iterator[Json]:
        if tests := _tests(pod, constraint):  # with no test, Kubernetes counts no pod
            yield {
                "kind": "spread",
                "tag": self._tag(Selection(frozenset([namespace_of(pod)]), tests)),
                "scope": self._nodes.scope(constraint["topologyKey"]),
                "max_skew": constraint["maxSkew"],
            } | ({"soft": True} if constraint.get("whenUnsatisfiable") == "ScheduleAnyway" else {})

    def _namespaces_of(self, pod: Json, term: Json) -> frozenset[str] | None:
        named, selector = frozenset(term.get("namespaces") or ()), term.get("namespaceSelector")
        if selector is None:
            return named or frozenset([namespace_of(pod)])
        if not (tests := _selector(selector)):
            return None
        if not self._has_namespaces and any(test.key != NAMESPACE_NAME for test in tests):
            raise UnknownNamespaces
        return named.union(
            name
            for name, labels in self._namespaces.items()
            if all(t.passes(labels) for t in tests)
        )

    def _tag(self, selection: Selection) -> str:
        if selection not in self._tags:
            self._tags[selection] = selection.tag()
        return self._tags[selection]


def _selector(selector: Json) -> frozenset[Test]:
    tests = {
        Test(key, "In", (value,)) for key, value in (selector.get("matchLabels") or {}).items()
    }
    for each in selector.get("matchExpressions") or ():
        if each["operator"] not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise ValueError(f"the operator {each['operator']!r} is unknown")
        tests.add(Test(each["key"], each["operator"], tuple(sorted({*(each.get("values") or ())}))))
    return frozenset(tests)


def _tests(pod: Json, term: Json) -> frozenset[Test] | None:
    """None if it has no selector, and so matches no pod."""
    if term.get("labelSelector") is None:
        return None
    labels = labels_of(pod)
    return _selector(term["labelSelector"]).union(
        Test(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field) or ()
        if key in labels
    )


def _port_tags(pod: Json) -> tuple[list[str], list[str]]:
    """The tags that it carries for the host's ports that it takes, and those that it avoids."""
    spec, carried, avoided = pod["spec"], set(), set()
    sidecars = [e for e in spec.get("initContainers") or () if e.get("restartPolicy") == "Always"]
    for container in *(spec.get("containers") or ()), *sidecars:
        for port in container.get("ports") or ():
            if number := port.get("hostPort"):
                name = f"port {number}/{port.get('protocol') or 'TCP'}"
                own = f"{name} of {port.get('hostIP') or _ANY_ADDRESS}"
                everywhere = f"{name} of {_ANY_ADDRESS}"
                carried |= {name, own}
                avoided |= {name} if own == everywhere else {own, everywhere}
    return sorted(carried), sorted(avoided)
