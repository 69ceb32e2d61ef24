"""Reads `kubectl get nodes,pods -A -o json`. With `namespaces,pv,pvc` too, it knows more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from moorage.estates.estate import Estate, Origin, Pool, Work, some
from moorage.estates.files import ExportFile
from moorage.estates.kubernetes_nodes import NodeRules, node_of
from moorage.estates.kubernetes_pods import PREFERRED, PodRules, namespace_of
from moorage.estates.kubernetes_sizes import requests
from moorage.formats.reading import InputError
from moorage.model.plain_json import Json
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.limits import MAX_PRIORITY

COMMAND = "kubectl get nodes,pods,namespaces,pv,pvc -A -o json"
KINDS = ("Node", "Pod", "Namespace", "PersistentVolume", "PersistentVolumeClaim")
_NAMESPACED = ("Pod", "PersistentVolumeClaim")
_TIES = {"daemon": "its DaemonSet", "static": "its kubelet", "terminating": "its deletion"}
_SENTENCES = {
    "finished": "{} that have ended.",
    "homeless": "{} on nodes that are not in the export.",
    "gated": "{} that no scheduler may place yet, for their scheduling gates.",
    "late daemon": "{} of DaemonSets that have yet to start.",
    "volumes": f"Where the volumes of {{}} can be attached. `{COMMAND}` has that.",
    "namespaces": f"Rules of {{}} that choose namespaces by label. `{COMMAND}` has those.",
    "claims": "The devices that {} claim through dynamic resource allocation.",
    "policies": "`minDomains` and `nodeAffinityPolicy: Ignore` in the spread of {}.",
    "preemption": "`preemptionPolicy: Never` of {}.",
    "scheduler": "Whatever their own scheduler asks of {}.",
    "weights": "The weights in the preferences of {}. Each counts the same.",
}
_ASSUMPTIONS = {
    "bare": "No controller would recreate {}. They are counted as if one would.",
    "unsized": "With no request for CPU or memory, {} take no room but their place in the count.",
    "spread": "Kubernetes may judge the spread of {} otherwise. It counts only the pods on nodes "
    "that the newcomer may use, and by default takes lost or tainted domains for empty ones.",
}


def recognises(file: ExportFile) -> bool:
    data = file.json
    if not isinstance(data, dict) or not isinstance(kind := data.get("kind"), str):
        return False
    return kind in KINDS or (kind.endswith("List") and "items" in data)


def read(files: Sequence[ExportFile]) -> Estate:
    cluster = _Cluster(files)
    if not cluster.items["Node"]:
        raise files[0].fault(f"it lists no node; export it with `{COMMAND}`")
    if not cluster.items["Pod"] and not cluster.lists_pods:
        cluster.assumed.append("The export lists no pod, so every node is taken to be empty.")
    return cluster.estate()


class _Cluster:
    def __init__(self, files: Sequence[ExportFile]) -> None:
        self.items: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self.lists_pods = any(file.json["kind"] == "PodList" for file in files)
        self.assumed = [
            "A pod takes what it requests. Pods of DaemonSets, static pods and those being deleted "
            "go with their node. Disruption budgets, quotas and autoscalers are not known."
        ]
        self._files: dict[tuple[str, str], ExportFile] = {}
        self._noted: defaultdict[str, set[str]] = defaultdict(set)
        for file in files:
            self._take(file)

    def _take(self, file: ExportFile) -> None:
        data = file.json
        items = [data] if data["kind"] in KINDS else data["items"] or []
        if not isinstance(items, list):
            raise file.fault('its "items" are not a list')
        if isinstance(about := data.get("metadata"), dict) and about.get("continue"):
            raise file.fault(f"it is only the first page of a list; export it with `{COMMAND}`")
        for number, item in enumerate(items):
            with _blamed(file, f"items[{number}]"):
                # The API server's own lists name the kind once.
                if (kind := item.get("kind") or data["kind"].removesuffix("List")) not in KINDS:
                    continue
                name = _id(item) if kind in _NAMESPACED else item["metadata"]["name"] + ""
                known = self.items[kind].setdefault(name, item)
                if known["metadata"].get("uid") != item["metadata"].get("uid"):
                    raise ValueError(f"{name} is there twice; read one export of one cluster")
                self._files[kind, name] = file

    def _at(self, kind: str, name: str) -> AbstractContextManager[None]:
        return _blamed(self._files[kind, name], f"{kind.lower()} {name}")

    def estate(self) -> Estate:
        nodes, pods, work = [], {}, []
        for name, item in self.items["Node"].items():
            with self._at("Node", name):
                nodes.append(node_of(item))
        for name, pod in self.items["Pod"].items():
            with self._at("Pod", name):
                if why := self._why_left_out(pod):
                    self._noted[why].add(name)
                else:
                    pods[name] = pod
        self._counts_pods = all("pods" in node.capacity for node in nodes)
        with _blamed(next(iter(self._files.values())), "its labels"):
            self._node_rules = NodeRules(list(self.items["Node"].values()))
            namespaces = list(self.items["Namespace"].values())
            self._pod_rules = PodRules(self._node_rules, list(pods.values()), namespaces)
        for name, pod in pods.items():
            with self._at("Pod", name):
                work.append(self._work(name, pod))
        with _blamed(next(iter(self._files.values())), "its labels"):
            tags = self._pod_rules.tags()
        work = [replace(each, tags=own) for each, own in zip(work, tags, strict=True)]
        self._noted["namespaces"].update(map(_id, self._pod_rules.incomplete))
        return Estate(
            pools=[Pool(name=DEFAULT_POOL, system="kubernetes", nodes=nodes, work=work)],
            assumed=[*self.assumed, *self._worded(_ASSUMPTIONS)],
            left_out=list(self._worded(_SENTENCES)),
        )

    def _worded(self, sentences: dict[str, str]) -> Iterator[str]:
        for key, sentence in sentences.items():
            if names := self._noted[key]:
                yield sentence.format(some("pod", names))

    def _why_left_out(self, pod: Json) -> str | None:
        spec = pod["spec"]
        if (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
            return "finished"
        if node := spec.get("nodeName"):
            return None if node in self.items["Node"] else "homeless"
        if spec.get("schedulingGates"):
            return "gated"
        return {"daemon": "late daemon", "terminating": "finished"}.get(_kind(pod))

    def _work(self, name: str, pod: Json) -> Work:
        spec, kind, resources = pod["spec"], _kind(pod), requests(pod)
        rules: list[Json] = []
        if kind == "pod":
            rules += [*self._node_rules.rules(spec), *self._volume_rules(name, pod)]
            for key in _shortcomings(pod, resources):
                self._noted[key].add(name)
        if kind != "terminating":
            rules += self._pod_rules.rules(pod)
        return Work(
            id=name,
            origin=Origin(kind=kind, name=pod["metadata"]["name"], scope=namespace_of(pod)),
            node=spec.get("nodeName") or None,
            resources=resources | ({"pods": 1} if self._counts_pods else {}),
            owner=namespace_of(pod),
            rules=rules,
            tied_by=_TIES.get(kind),
            # The system's own classes lie above the highest that a user may give.
            priority=max(min(int(spec.get("priority") or 0), MAX_PRIORITY), -MAX_PRIORITY),
            evictable=kind == "pod",
            tolerates=self._node_rules.tolerated(spec),
        )

    def _volume_rules(self, name: str, pod: Json) -> Iterator[Json]:
        for volume in pod["spec"].get("volumes") or ():
            # An ephemeral volume is made anew wherever the pod's successor runs.
            if not (wanted := volume.get("persistentVolumeClaim")):
                continue
            claims = self.items["PersistentVolumeClaim"]
            claim = claims.get(f"{namespace_of(pod)}/{wanted['claimName']}", {})
            bound = self.items["PersistentVolume"].get(claim.get("spec", {}).get("volumeName"))
            if not bound:
                self._noted["volumes"].add(name)
            elif required := (bound["spec"].get("nodeAffinity") or {}).get("required"):
                yield self._node_rules.selector(required)


def _id(item: Json) -> str:
    return f"{namespace_of(item)}/{item['metadata']['name']}"


def _kind(pod: Json) -> str:
    about = pod["metadata"]
    owners = {each.get("kind") for each in about.get("ownerReferences") or ()}
    if "Node" in owners or "kubernetes.io/config.mirror" in (about.get("annotations") or {}):
        return "static"
    if about.get("deletionTimestamp"):
        return "terminating"
    return "daemon" if "DaemonSet" in owners else "pod"


def _shortcomings(pod: Json, resources: dict[str, float]) -> Iterator[str]:
    spec = pod["spec"]
    spreads = spec.get("topologySpreadConstraints") or ()
    weights = {
        each.get("weight")
        for part in (spec.get("affinity") or {}).values()
        for each in (part or {}).get(PREFERRED) or ()
    }
    found = {
        "bare": not pod["metadata"].get("ownerReferences"),
        "unsized": "cpu" not in resources and "memory" not in resources,
        "spread": any(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spreads),
        "policies": any(
            (each.get("minDomains") or 1) > 1 or each.get("nodeAffinityPolicy") == "Ignore"
            for each in spreads
        ),
        "claims": spec.get("resourceClaims"),
        "preemption": spec.get("preemptionPolicy") == "Never",
        "scheduler": (spec.get("schedulerName") or "default-scheduler") != "default-scheduler",
        "weights": len(weights) > 1,
    }
    return (key for key, is_so in found.items() if is_so)


@contextmanager
def _blamed(file: ExportFile, place: str) -> Iterator[None]:
    """An API server never writes such a fault, but a file may have been edited."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise file.fault(f"{place}: it lacks the field {error}") from None
    except ValueError as error:
        raise file.fault(f"{place}: {error}") from None
    except (TypeError, AttributeError, IndexError):
        raise file.fault(f"{place}: a field is not of the type that Kubernetes gives it") from None
