"""Gives `node` and `place` commands to a real kube-scheduler on loopback, and times it."""

import contextlib
import re
import secrets
import shutil
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import orjson

from benchmarks.phases import NotDone
from tests.stack import MissingProgram, Process, require
from tests.stack.process import CACHE, HOST, free_ports

HOME = CACHE / "kubernetes"
INSTALL = f"micromamba create -p {HOME} -c conda-forge kubernetes-server=1.34.3 etcd"
PODS, HOSTNAME = "/api/v1/namespaces/default/pods", "kubernetes.io/hostname"
MEMORY_DISK = "/dev/shm"
BOUND = re.compile(r'^I(\d{4} [\d:.]+) .*"Successfully bound pod to node"', re.M)
STALL_SECONDS = 60
# With no controllers or kubelets, these would refuse every pod or taint every node.
NEEDS_CONTROLLERS = ["ServiceAccount", "TaintNodesByCondition"]
NOT_NEEDED = ["DefaultTolerationSeconds", "LimitRanger", "PodSecurity", "ResourceQuota"]


def program(name):
    if path := shutil.which(name) or shutil.which(name, path=HOME / "bin"):
        return path
    raise MissingProgram(f"`{name}` is not installed. This installs it: {INSTALL}")


def version():
    return subprocess.check_output([program("kube-scheduler"), "--version"], text=True).split()[-1]


def nodes_and_pods(commands):
    pods = [as_pod(each) for each in commands if each["type"] == "place"]
    nodes = [as_node(each) for each in commands if each["type"] == "node"]
    if len(pods) + len(nodes) < len(commands):
        raise NotDone("kube-scheduler is given no releases: use fewer requests or more nodes")
    return nodes, pods


def latencies(commands, per_second):
    """Tuned: the seconds from when each pod is due to be created until it is bound."""
    nodes, pods = nodes_and_pods(commands)
    with contextlib.ExitStack() as cleanup:
        plane = ControlPlane(cleanup, tuned=True)
        plane.create("/api/v1/nodes", nodes)
        scheduler, began = plane.start_scheduler(), time.time()
        due = [began + number / per_second for number in range(len(pods))]
        for at, pod in zip(due, pods, strict=True):
            time.sleep(max(at - time.time(), 0))
            plane.http.post(PODS, json=pod).raise_for_status()
        bound = sorted(bindings(scheduler, len(pods)))
    return [stamp.timestamp() - at for stamp, at in zip(bound, due, strict=True)]


def rate(commands, tuned):
    """Pods bound a second, from the first to the last."""
    nodes, pods = nodes_and_pods(commands)
    with contextlib.ExitStack() as cleanup:
        plane = ControlPlane(cleanup, tuned)
        plane.create("/api/v1/nodes", nodes)
        plane.create(PODS, pods)
        first, *_, last = sorted(bindings(plane.start_scheduler(), len(pods)))
        unbound = plane.http.get(PODS, params={"fieldSelector": "spec.nodeName="})
        if left := unbound.raise_for_status().json()["items"]:
            raise NotDone(f"kube-scheduler left {len(left):,} pods without a node")
    return (len(pods) - 1) / (last - first).total_seconds()


def bindings(scheduler, count):
    """When each pod was bound. Reading the log costs the three programs less than a watch would."""
    stamps, progressed = [], time.monotonic()
    while len(stamps) < count:
        time.sleep(1)
        scheduler.expect_running()
        if len(found := BOUND.findall(scheduler.output())) > len(stamps):
            stamps, progressed = found, time.monotonic()
        elif time.monotonic() > progressed + STALL_SECONDS:
            raise NotDone(f"only {len(stamps):,} of {count:,} pods were bound\n{scheduler.tail()}")
    year = datetime.now().year
    return [datetime.strptime(f"{year}{stamp}", "%Y%m%d %H:%M:%S.%f") for stamp in stamps]


def as_node(command):
    room = command["capacity"] | {"pods": 110}
    return {
        "metadata": {
            "name": command["id"],
            "labels": command["labels"] | {HOSTNAME: command["id"]},
        },
        "status": {"capacity": room, "allocatable": room},
    }


def as_pod(command):
    """The only rule is anti-affinity by node. Names sort in order, which is how pods are taken."""
    container = {"name": "main", "image": "unused", "resources": {"requests": command["resources"]}}
    pod = {"metadata": {"name": command["id"].rjust(9, "0")}, "spec": {"containers": [container]}}
    for rule in command.get("rules", []):
        labels = pod["metadata"]["labels"] = {rule["tag"]: "yes"}
        terms = [{"labelSelector": {"matchLabels": labels}, "topologyKey": HOSTNAME}]
        pod["spec"]["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        }
    return pod


class ControlPlane:
    """etcd and the API server, which last until `cleanup` closes."""

    def __init__(self, cleanup, tuned):
        self._cleanup, self._tuned, self._token = cleanup, tuned, secrets.token_urlsafe()
        self._folder = Path(cleanup.enter_context(TemporaryDirectory(dir=MEMORY_DISK)))
        self.access = self._folder / "access.json"
        """A kubeconfig, once the scheduler has been started."""
        etcd_port, peer_port, self._port = free_ports(3)
        self._url, etcd_url = f"https://{HOST}:{self._port}", f"http://{HOST}:{etcd_port}"
        self._start_etcd(etcd_url, f"http://{HOST}:{peer_port}")
        api_server = self._start_api_server(etcd_url)
        self.http = cleanup.enter_context(
            httpx.Client(
                base_url=self._url,
                headers={"authorization": f"Bearer {self._token}"},
                verify=ssl.create_default_context(cafile=self._folder / "tls.crt"),
                trust_env=False,
                timeout=STALL_SECONDS,
            )
        )
        api_server.wait_for(self._is_ready)

    def create(self, path, objects):
        with ThreadPoolExecutor(4) as threads:
            for answer in threads.map(lambda each: self.http.post(path, json=each), objects):
                if answer.is_error:
                    raise NotDone(f"kube-apiserver answered {answer.text}")

    def start_scheduler(self):
        cluster = {"server": self._url, "certificate-authority": "tls.crt"}
        access = {
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "users": [{"name": "bench", "user": {"token": self._token}}],
            "clusters": [{"name": "bench", "cluster": cluster}],
        }
        settings = {
            "kind": "KubeSchedulerConfiguration",
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "leaderElection": {"leaderElect": False},
            "enableProfiling": False,
            "enableContentionProfiling": False,
            "clientConnection": {"kubeconfig": "access.json", "qps": 10_000, "burst": 10_000},
        }
        if self._tuned:
            settings |= {"percentageOfNodesToScore": 1, "parallelism": 2}
        self.access.write_bytes(orjson.dumps(access))
        (self._folder / "settings.json").write_bytes(orjson.dumps(settings))
        # That level of that file logs one line for each binding, and nothing more.
        return self._start(
            "kube-scheduler", config="settings.json", secure_port=0, vmodule="schedule_one=2"
        )

    def _start_etcd(self, url, peer_url):
        self._start(
            "etcd",
            unsafe_no_fsync="true",
            listen_client_urls=url,
            advertise_client_urls=url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
        )

    def _start_api_server(self, etcd_url):
        request = "req -x509 -nodes -newkey rsa:2048 -keyout tls.key -out tls.crt -subj /CN=bench"
        openssl = [require("openssl", "OpenSSL"), *request.split()]
        openssl += ["-addext", f"subjectAltName=IP:{HOST}"]
        subprocess.run(openssl, cwd=self._folder, capture_output=True, check=True)
        (self._folder / "tokens").write_text(f"{self._token},bench,bench,system:masters\n")
        return self._start(
            "kube-apiserver",
            etcd_servers=etcd_url,
            bind_address=HOST,
            advertise_address=HOST,
            secure_port=self._port,
            endpoint_reconciler_type="none",  # any other refuses a loopback address
            tls_cert_file="tls.crt",
            tls_private_key_file="tls.key",
            token_auth_file="tokens",
            anonymous_auth="false",
            service_account_issuer="bench",
            service_account_key_file="tls.key",
            service_account_signing_key_file="tls.key",
            service_cluster_ip_range="10.0.0.0/24",
            disable_admission_plugins=",".join(NEEDS_CONTROLLERS + NOT_NEEDED),
            enable_priority_and_fairness="false",
            max_requests_inflight=0,
            max_mutating_requests_inflight=0,
        )

    def _start(self, name, **flags):
        command = [program(name), *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())]
        collector = {"GOGC": "400" if self._tuned else "100"}
        process = Process(command, self._folder / f"{name}.log", collector)
        self._cleanup.callback(process.kill)
        process.start()
        return process

    def _is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            paths = "/readyz", "/api/v1/namespaces/default"
            return all(self.http.get(path).is_success for path in paths)
        return False
