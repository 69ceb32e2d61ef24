"""Real libvirt daemons on private sockets, each with an agent, and a `moorage serve`.

The daemons run guests in software emulation, and touch no cgroup and no network of this machine.
"""

import os
import pwd
import re
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from moorage.client import BlockingClient, MoorageError
from tests.stack import MissingProgram
from tests.stack.process import reserve_port

try:
    import libvirt
except ModuleNotFoundError:
    libvirt = None

PATIENCE_SECONDS = 60
MOORAGE = Path(sys.executable).with_name("moorage")
LIBVIRTD = shutil.which("libvirtd", path=os.environ["PATH"] + ":/usr/sbin")
# A whole guest. A reboot would change the time that it notes at 0x8000.
BOOT_SECTOR = bytes.fromhex(
    "31c0 8ed8"  # ds = 0
    "0f31 66a30080"  # [0x8000] = the time stamp counter
    "fb f4"  # wait for a timer tick
    "66ff060480"  # [0x8004] += 1
    "b401 cd16 74f3"  # wait again, unless a key was pressed
    "ba0406 b80020 ef ebea"  # power off through ACPI
).ljust(510, b"\0") + bytes.fromhex("55aa")
ENTER_KEY = 28
QEMU_CONF = 'stdio_handler = "file"\ncgroup_controllers = []\n'
# A daemon that may make network cards runs as root, with its own copy of each folder.
SYSTEM_CONF = 'user = "root"\ngroup = "root"\nnamespaces = []\nsecurity_driver = "none"\n'
SYSTEM_DAEMON = """set -e
for each in etc var/lib var/log var/cache; do
    mkdir -p "upper/$each/libvirt" "work/$each" "own/$each"
    mount -t overlay overlay -o "lowerdir=/$each,upperdir=upper/$each,workdir=work/$each" "/$each"
    mount --bind "own/$each" "/$each/libvirt"  # so it sees none of this machine's guests
done
mount --bind run /run
id libvirt-qemu || echo libvirt-qemu:x:64055:64055::/:/bin/false >> /etc/passwd
getent group libvirt-qemu || echo libvirt-qemu:x:64055: >> /etc/group
exec "$0"
"""


def until(what, check, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(libvirt.libvirtError, OSError, MoorageError):
            if result := check():
                return result
        time.sleep(0.05)
    raise AssertionError(f"gave up waiting for {what}")


def pulse(domain):
    """When a guest of `BOOT_SECTOR` booted, and how many ticks it has counted."""
    return struct.unpack("<II", domain.memoryPeek(0x8000, 8, libvirt.VIR_MEMORY_PHYSICAL))


def shut_down_from_inside(domain):
    """A SIGTERM would not do: QEMU exits at once, which a busy libvirt can take for a crash."""
    until("its boot", lambda: pulse(domain)[1])
    domain.sendKey(libvirt.VIR_KEYCODE_SET_LINUX, 0, [ENTER_KEY], 1)


def spawn(log, command, **options):
    with log.open("a") as output:
        return subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )


def end(process):
    if process:
        process.kill()
        process.wait()


def has_ended(process):
    """Its first thread can be a zombie while the others still hold its files."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def those(domains, check):
    """An agent may undefine a domain between any two calls."""
    found = []
    for domain in domains:
        try:
            found += [domain] if check(domain) else []
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                raise
    return found


class Host:
    """It has the storage pools `nas`, which all hosts share, and `vms`, which is its own."""

    def __init__(self, site, name, is_system):
        self.site, self.name, self.home = site, name, site.root / name
        self.daemon = self.agent = self.virt = None
        self.token = {}
        self.is_system, self.options = is_system, {"stop_seconds": 0, "boot_seconds": 0}
        address = self.home / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///{'system' if is_system else 'session'}?socket={address}"
        self.ledger = site.root / f"agent-{name}/ledger.json"
        settings = self.home / ("own/etc" if is_system else "libvirt")
        for folder in (settings, self.home / "vms"):
            folder.mkdir(parents=True)
        # libvirt refuses to migrate between hosts with one UUID.
        daemon = f'host_uuid = "{uuid.uuid4()}"\nauth_unix_rw = "none"\n'
        (settings / "libvirtd.conf").write_text(daemon)
        (settings / "qemu.conf").write_text(QEMU_CONF + SYSTEM_CONF * is_system)

    def power_on(self):
        (self.home / "run").mkdir()
        command, user = [LIBVIRTD], {}
        if self.is_system:
            command = ["unshare", "--mount", "sh", "-c", SYSTEM_DAEMON, LIBVIRTD]
        elif os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.home, *self.home.rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        environment = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(self.home))
        environment |= {"PATH": f"{os.defpath}:/usr/sbin", "XDG_RUNTIME_DIR": f"{self.home}/run"}
        log = self.site.root / f"libvirtd-{self.name}.log"
        self.daemon = spawn(log, command, env=environment, cwd=self.home, **user)

    def connect(self):
        until(f"the socket of {self.name}", (self.home / "run/libvirt/libvirt-sock").exists)
        self.virt = until(f"libvirtd on {self.name}", lambda: libvirt.open(self.uri))
        if not self.virt.listAllStoragePools():
            for name, folder in ("nas", self.site.nas), ("vms", self.home / "vms"):
                target = f"<target><path>{folder}</path></target>"
                pool = self.virt.storagePoolDefineXML(
                    f'<pool type="dir"><name>{name}</name>{target}</pool>'
                )
                pool.setAutostart(1)
                pool.create()

    def start_agent(self, program=MOORAGE):
        options = {"uri": self.uri, "migrate_uri": self.uri, "type": "qemu", "shared_pools": "nas"}
        command = [program, "agent", "--node", self.name, "--state", self.ledger.parent]
        command += ["--poll", "0.3", "--heartbeat", "1", "--driver", "libvirt"]
        command += ["--usage-every", "1"] if program == MOORAGE else []
        command += [f"--option={name}={value}" for name, value in (options | self.options).items()]
        log = self.site.root / f"agent-{self.name}.log"
        self.agent = spawn(log, command, env=self.site.environment | self.token)

    @contextmanager
    def agent_paused(self):
        """It reports and confirms nothing meanwhile."""
        self.agent.send_signal(signal.SIGSTOP)
        try:
            self.site.now()  # what it has sent already comes first
            yield
        finally:
            self.agent.send_signal(signal.SIGCONT)

    def crash_guest(self, name):
        for file in self.home.glob(f"run/libvirt/qemu/**/{name}.pid"):
            with suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(int(file.read_text()))
                if f"guest={file.stem}," in " ".join(process.cmdline()):
                    process.kill()
                    until("QEMU to let go of its disks", partial(has_ended, process))

    def power_off(self):
        end(self.agent)
        if self.virt:
            with suppress(libvirt.libvirtError):
                self.virt.close()
        end(self.daemon)
        self.crash_guest("*")  # QEMU outlives its daemon
        self.daemon = self.agent = self.virt = None
        shutil.rmtree(self.home / "run", ignore_errors=True)

    def boot(self):
        self.power_on()
        self.connect()
        self.start_agent()

    def guests(self, id):
        """The domains of a request, or with a name."""

        def is_meant(domain):
            names = domain.name(), f"{domain.name()}-{domain.UUIDString()[:8]}"
            return id in names or f"<title>{id}/" in domain.XMLDesc()

        return those(self.virt.listAllDomains() if self.virt else (), is_meant)


class Site:
    def __init__(self, root, are_system):
        self.root, self.nas, self.server = root, root / "nas", None
        self.nas.mkdir()
        for path in root, self.nas:
            path.chmod(0o755)
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("MOORAGE")}
        self.environment |= {"MOORAGE_URL": self.url, "MOORAGE_TOKEN": (token := uuid.uuid4().hex)}
        self.client = BlockingClient(self.url, token=token)
        self.hosts = {name: Host(self, name, are_system) for name in ("oak", "elm")}
        self.oak, self.elm = self.hosts.values()

    def serve(self, program=MOORAGE):
        command = [program, "serve", "--port", str(self.port), "--data", self.root / "moorage.db"]
        self.server = spawn(self.root / "serve.log", command, env=self.environment)
        until("moorage serve", lambda: self.client.read("status"))

    def start_agents(self, program=MOORAGE):
        for host in self.hosts.values():
            self.send("node", id=host.name, capacity={"cpu": 16, "memory": "4Gi"})
            if host is self.elm and program == MOORAGE:  # it sees only what concerns its node
                create = "token", "create", host.name, "--role", "agent", "--node", host.name
                host.token = {"MOORAGE_TOKEN": re.search(r"moorage_\S+", self.run(*create)[1])[0]}
            host.start_agent(program)
        for name in self.hosts:
            until(f"the agent of {name}", lambda n=name: self.client.read("node", id=n)["labels"])

    def back_up(self):
        (copy := self.root / "backup.db").unlink(missing_ok=True)
        with closing(sqlite3.connect(self.root / "moorage.db")) as data:
            data.execute("VACUUM INTO ?", [str(copy)])

    def restore(self):
        end(self.server)
        for file in self.root.glob("moorage.db*"):
            file.unlink()
        (export := self.root / "backup.jsonl").unlink(missing_ok=True)
        status, said = self.run("export", export, "--data", self.root / "backup.db")
        assert status == 0, said
        status, said = self.run("restore", export, "--data", self.root / "moorage.db", "--tokens")
        assert status == 0, said
        self.serve()

    def send(self, type, **fields):
        answer = self.client.send({"type": type} | fields)
        assert answer.type != "rejected", answer
        return answer

    def run(self, *words):
        """A `moorage` command's status, and all that it prints."""
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([MOORAGE, *words], env=self.environment, **output)
        return done.returncode, done.stdout

    def event(self, after, type, **fields):
        """The first such event after that answer."""
        wanted, deadline = {"type": type} | fields, time.monotonic() + PATIENCE_SECONDS
        for event in self.client.events(after.seq - 1):  # heartbeats keep it flowing
            if wanted.items() <= event.model_dump().items():
                return event
            assert time.monotonic() < deadline, f"no event has {wanted}"

    def now(self):
        return self.send("configure")

    def running(self, id):
        """The hosts on which it runs, but for a copy that is only arriving."""

        def runs(domain):
            return domain.isActive() and domain.state()[0] == libvirt.VIR_DOMAIN_RUNNING

        return [name for name, host in self.hosts.items() for _ in those(host.guests(id), runs)]

    def runs(self, id, host):
        """Wait until it runs there and nowhere else, and is booked so. Returns its domain."""

        def holds():
            booked = [each["node"] for each in self.client.read("request", id=id)["members"]]
            return booked == self.running(id) == [host.name]

        until(f"{id} to run on {host.name}", holds)
        return those(host.guests(id), libvirt.virDomain.isActive)[0]

    def volume(self, name, host=None, content=BOOT_SECTOR):
        path = (host.home / "vms" if host else self.nas) / name
        path.write_bytes(content.ljust(1024**2, b"\0"))
        path.chmod(0o666)
        return path

    def logs(self):
        return "\n".join(
            f"--- {log.name}\n{log.read_text()[-3000:]}" for log in self.root.glob("*.log")
        )


@contextmanager
def libvirt_site(are_system=False):
    """Both daemons run. The caller starts the server and the agents."""
    if not (libvirt and LIBVIRTD and shutil.which("qemu-system-x86_64")):
        raise MissingProgram(
            "install libvirt-daemon-driver-qemu, qemu-system-x86 and the libvirt extra"
        )
    libvirt.registerErrorHandler(lambda *_: None, None)
    # A short path, since QEMU's sockets lie deep inside it.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder, ExitStack() as stack:
        site = Site(Path(folder), are_system)
        stack.enter_context(site.client)
        stack.callback(lambda: end(site.server))
        for host in site.hosts.values():
            stack.callback(host.power_off)
            host.power_on()
        try:
            for host in site.hosts.values():
                host.connect()
            yield site
        except BaseException:
            print(site.logs(), file=sys.stderr)
            raise
