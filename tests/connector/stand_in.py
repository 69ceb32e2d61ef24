"""A stand-in for the API of a Proxmox VE cluster, on loopback with TLS.

Its answers follow Proxmox's source, and vendor_schema.py holds them against its schema.
Nothing in it depends on time: a test ends each task, and lets the HA manager take its turn.
"""

import json
import re
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.stack import require

GIB = 1 << 30
SECRET = "0f0e0d0c-made-up-0b0a"
TOKEN = f"moorage@pve!connector={SECRET}"
AUDITOR = {"Sys.Audit", "VM.Audit", "Datastore.Audit", "Pool.Audit"}


class Answer(Exception):
    """An error. With the status 0, the connection is closed with no answer."""

    def __init__(self, status, message=""):
        self.status, self.message = status, message


@dataclass
class Guest:
    vmid: int
    node: str
    kind: str = "qemu"
    status: str = "running"
    cores: int = 2
    memory: int = 8
    lock: str | None = None
    hastate: str | None = None
    extra: dict = field(default_factory=dict)
    """More of its entry in /cluster/resources."""
    config: dict = field(default_factory=dict)
    ha: dict = field(default_factory=dict)
    """More of its entry in /cluster/ha/resources."""
    precondition: dict = field(default_factory=dict)

    @property
    def sid(self):
        return f"{'vm' if self.kind == 'qemu' else 'ct'}:{self.vmid}"


def make_certificates(folder):
    """As on a cluster, `ca` has no key usage. `stranger` signs nothing."""
    command = [require("openssl", "OpenSSL 3 (Debian: openssl)"), "req", "-x509", "-nodes"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    signed += ["-addext", "subjectAltName=IP:127.0.0.1"]
    for name, options in {"ca": [], "stranger": [], "node": signed}.items():
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command, *options, *files], cwd=folder, check=True, capture_output=True)
    return folder


class StandIn:
    def __init__(self, certificates, version=9):
        self.name, self.version, self.quorate = "lab", version, True
        self.nodes = {name: {} for name in ("pve1", "pve2", "pve3")}
        """What differs in each one's entry of /cluster/resources."""
        self.offline, self.guests, self.tasks = set(), {}, []
        self.rules, self.groups, self.options, self.replication = [], [], {}, []
        self.error = "bridge 'vmbr1' does not exist"
        """The first in the log of a task."""
        self.privileges = AUDITOR | {"VM.Migrate"}
        self.queued, self.migrations, self.exchanges = [], [], []
        self.faults = {}
        """By method and route, an Answer to give, and whether the call is carried out first."""
        self.lock = threading.RLock()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "node.pem", certificates / "node.key")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self._server.cluster = self
        self.address, self.ca = f"127.0.0.1:{self._server.server_port}", certificates / "ca.pem"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, vmid, node="pve1", **fields):
        self.guests[vmid] = Guest(vmid, node, **fields)
        return self.guests[vmid]

    def replicate(self, guest, target):
        job = {"id": f"{guest.vmid}-0", "type": "local", "guest": guest.vmid, "jobnum": 0}
        self.replication.append(job | {"source": guest.node, "target": target})

    def running_tasks(self):
        return [each for each in self.tasks if "endtime" not in each]

    def start_migration(self, guest, target, user="root@pam"):
        guest.lock = "migrate"
        return self._task("qmigrate", guest, user, target=target)

    def finish(self, status="OK", arrives=None, unlocks=True):
        """End every migration that runs."""
        with self.lock:
            for task in self.running_tasks():
                guest = self.guests[int(task["id"])]
                task |= {"endtime": task["starttime"] + 1, "status": status}
                if status == "OK" if arrives is None else arrives:
                    guest.node = task["target"]
                guest.lock = None if unlocks else guest.lock
                guest.hastate = guest.hastate and "started"

    def ha_takes_its_turn(self):
        with self.lock:
            while self.queued:
                guest, target = self.queued.pop(0)
                for each in [guest, *self._together(guest)]:
                    if each.node != target and each.hastate != "migrate":
                        each.hastate = "migrate"
                        self.start_migration(each, target)

    def answer(self, method, path, query):
        for (verb, route), handle in self._routes().items():
            found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route), path)
            if verb == method and found:
                named = {name: unquote(text) for name, text in found.groupdict().items()}
                fault, is_carried_out = self.faults.get(f"{method} {route}", (None, True))
                if named.get("node") in self.offline:
                    raise Answer(595, "No route to host")
                data = handle(**named, **query) if is_carried_out else None
                if fault:
                    raise fault
                self.exchanges.append((method, route, named | query, data))
                return data
        raise Answer(501, f"Method '{method} {path}' not implemented")

    def _routes(self):
        routes = {
            ("GET", "/access/permissions"): lambda path: {path: dict.fromkeys(self.privileges, 1)},
            ("GET", "/cluster/status"): self._status,
            ("GET", "/cluster/options"): lambda: self.options,
            ("GET", "/cluster/resources"): lambda: [*self._resources()],
            ("GET", "/cluster/replication"): lambda: self.replication,
            ("GET", "/cluster/ha/resources"): self._ha_resources,
            ("GET", "/cluster/ha/groups"): self._ha_groups,
            ("GET", "/nodes/{node}/qemu/{vmid}/config"): self._config,
            ("GET", "/nodes/{node}/lxc/{vmid}/config"): self._config,
            ("GET", "/nodes/{node}/qemu/{vmid}/migrate"): self._precondition,
            ("POST", "/nodes/{node}/qemu/{vmid}/migrate"): self._migrate,
            ("GET", "/nodes/{node}/tasks"): self._tasks,
            ("GET", "/nodes/{node}/tasks/{upid}/log"): self._log,
        }
        return routes | (
            {("GET", "/cluster/ha/rules"): lambda: self.rules} if self.version > 8 else {}
        )

    def _status(self):
        nodes = [
            {"type": "node", "id": f"node/{n}", "name": n, "online": int(n not in self.offline)}
            for n in self.nodes
        ]
        whole = {"type": "cluster", "id": "cluster", "name": self.name}
        return [whole | {"nodes": len(nodes), "quorate": int(self.quorate)}, *nodes]

    def _resources(self):
        for guest in self.guests.values() if "VM.Audit" in self.privileges else ():
            row = {"id": f"{guest.kind}/{guest.vmid}", "type": guest.kind, "vmid": guest.vmid}
            row |= {"node": guest.node, "status": "unknown"}
            if guest.node not in self.offline:
                runs = guest.status != "stopped"
                row |= {"name": f"guest{guest.vmid}", "status": guest.status, "template": 0}
                row |= {"maxcpu": guest.cores, "maxmem": guest.memory * GIB}
                row |= {"cpu": 0.5 * runs, "mem": guest.memory * GIB // 2 * runs}
            states = {"lock": guest.lock, "hastate": guest.hastate}
            yield row | {name: state for name, state in states.items() if state} | guest.extra
        for name, own in self.nodes.items():
            is_on = name not in self.offline
            row = {"id": f"node/{name}", "type": "node", "node": name, "status": "offline"}
            sizes = {"maxcpu": 16, "maxmem": 64 * GIB, "cpu": 0.1, "mem": 4 * GIB}
            yield row | (sizes | {"status": "online"} | own if is_on else {})
            for storage, shared in ("ceph", 1), ("local-lvm", 0):
                row = {"id": f"storage/{name}/{storage}", "type": "storage", "node": name}
                row |= {"storage": storage, "shared": shared, "content": "images,rootdir"}
                sizes = {"status": "available", "disk": 100 * GIB, "maxdisk": 500 * GIB}
                yield row | (sizes if is_on else {"status": "unknown"})

    def _ha_resources(self):
        managed = (each for each in self.guests.values() if each.hastate)
        return [{"sid": g.sid, "type": g.sid[:2], "state": "started"} | g.ha for g in managed]

    def _ha_groups(self):
        if self.version > 8:
            raise Answer(500, "cannot index groups: ha groups have been migrated to rules")
        return self.groups

    def _guest(self, node, vmid, unlocked=False):
        guest = self.guests.get(int(vmid))
        if not guest or guest.node != node:
            raise Answer(500, f"Configuration file 'nodes/{node}/.../{vmid}.conf' does not exist")
        if unlocked and not self.quorate:
            raise Answer(500, "cluster not ready - no quorum?")
        if unlocked and guest.lock:
            raise Answer(500, f"VM is locked ({guest.lock})")
        return guest

    def _config(self, node, vmid, current):
        guest = self._guest(node, vmid)
        disk = {"scsi0" if guest.kind == "qemu" else "rootfs": f"ceph:vm-{vmid}-disk-0,size=32G"}
        return {"digest": "0" * 40, "cores": guest.cores} | disk | guest.config

    def _together(self, guest):
        kept = [r["resources"].split(",") for r in self.rules if r.get("affinity") == "positive"]
        sids = {sid for each in kept if guest.sid in each for sid in each} - {guest.sid}
        return [each for each in self.guests.values() if each.sid in sids]

    def _precondition(self, node, vmid, target):
        guest, others = self._guest(node, vmid, True), [n for n in self.nodes if n != node]
        volumes = [str(each).split(",")[0] for each in guest.config.values()]
        disk = {"size": 32 * GIB, "cdrom": 0, "is_unused": 0}
        answer = {
            "running": int(guest.status != "stopped"),
            "local_disks": [disk | {"volid": v} for v in volumes if v.startswith("local-lvm:")],
            "local_resources": [key for key in guest.config if key.startswith("hostpci")],
            "mapped-resources": [],
            "mapped-resource-info": {},
        }
        if self.version > 8:
            answer["has-dbus-vmstate"] = 1
            answer |= {"allowed_nodes": others, "not_allowed_nodes": {n: {} for n in others}}
        if self.version > 8 and guest.hastate:
            answer["dependent-ha-resources"] = [each.sid for each in self._together(guest)]
        return answer | guest.precondition

    def _migrate(self, node, vmid, target, online=None, **options):
        if "VM.Migrate" not in self.privileges:
            raise Answer(403, f"Permission check failed (/vms/{vmid}, VM.Migrate)")
        guest, user = self._guest(node, vmid, True), TOKEN.partition("=")[0]
        if guest.status != "stopped" and online != "1":
            raise Answer(500, "can't migrate running VM without --online")
        self.migrations.append((guest.vmid, target, *options))
        if not guest.hastate:
            return self.start_migration(guest, target, user)
        self.queued.append((guest, target))
        return self._task("hamigrate", guest, user, endtime=int(time.time()), status="OK")

    def _task(self, kind, guest, user, **fields):
        pid, now = 1000 + len(self.tasks), int(time.time())
        upid = f"UPID:{guest.node}:{pid:08X}:00000001:{now:08X}:{kind}:{guest.vmid}:{user}:"
        task = {"upid": upid, "node": guest.node, "pid": pid, "pstart": 1, "starttime": now}
        task |= {"type": kind, "id": str(guest.vmid), "user": user, "status": "RUNNING"}
        self.tasks.append(task | fields)
        return upid

    def _tasks(self, node, vmid, source="archive"):
        own = [each for each in self.tasks if (each["node"], each["id"]) == (node, vmid)]
        listed = (each for each in reversed(own) if source == "all" or "endtime" in each)
        return [{name: each[name] for name in each if name != "target"} for each in listed]

    def _log(self, node, upid, limit):
        [task] = [each for each in self.tasks if each["upid"] == upid]
        lines = "starting migration", f"12:00:01 ERROR: {self.error}"
        return [
            {"n": n, "t": t} for n, t in enumerate((*lines, f"TASK ERROR: {task['status']}"), 1)
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        url, cluster = urlsplit(self.path), self.server.cluster
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, message, data = 200, "OK", None
        try:
            if self.headers.get("Authorization") != f"PVEAPIToken={TOKEN}":
                raise Answer(401, "Authentication failed!")
            with cluster.lock:
                path, query = url.path.removeprefix("/api2/json"), parse_qsl(url.query or form)
                data = cluster.answer(self.command, path, dict(query))
        except Answer as error:
            status, message = error.status, error.message
        if not status:
            self.close_connection = True
            return
        body = json.dumps({"data": data}).encode()
        self.send_response(status, message)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
