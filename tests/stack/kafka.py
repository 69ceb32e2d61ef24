"""Apache Kafka, as one broker or three, run from the jars that pom.xml names."""

import asyncio
import contextlib
import hashlib
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiokafka.errors import KafkaError

from tests.stack.kafka_admin import Admin
from tests.stack.process import CACHE, HOST, Process, StackError, free_ports, require

POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

# The broker shares a few cores with the services. The optimising compiler and the concurrent
# collector would take more from them than a short-lived broker wins back.
JVM_OPTIONS = [
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
]
# A large young generation makes the collector's pauses, of 10 to 40 ms, rare. It takes a second or
# two to set up, which the tests' many brokers can do without.
STEADY_HEAP = [
    "-Xms768m",
    "-Xmn512m",
    "-XX:MaxTenuringThreshold=0",
    "-XX:+UseTransparentHugePages",
    "-XX:+AlwaysPreTouch",
]
STARTED = "Kafka Server started"

SETTINGS = """\
process.roles=broker,controller
node.id={node}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}
log.dirs=data
auto.create.topics.enable=false
offsets.topic.replication.factor={brokers}
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
# After a crash, the broker cannot register again until its old session has run out.
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
num.network.threads=1
num.io.threads=2
background.threads=2
group.coordinator.threads=1
log.cleaner.dedupe.buffer.size=4194304
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
"""


def fetch_jars() -> Path:
    """The folder of the broker's jars, which are fetched once into the user's cache."""
    jars = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if jars.is_dir():
        return jars
    maven = require("mvn", "Maven (Debian: maven)")
    print(f"Fetching Apache Kafka into {jars}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        shutil.copy(POM, scratch)
        _run([maven, "-B", "-q", COPY_JARS, "-DoutputDirectory=jars"], Path(scratch), "fetch Kafka")
        try:
            Path(scratch, "jars").rename(jars)  # so that the cache is whole or absent
        except OSError:
            if not jars.is_dir():  # else another run fetched them meanwhile
                raise
    return jars


def _run(command: list[str], folder: Path, purpose: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise StackError(f"could not {purpose}:\n{done.stdout}{done.stderr}")


class Kafka(Process):
    def __init__(
        self,
        folder: Path,
        node: int = 1,
        ports: Sequence[Sequence[int]] = (),
        heap: Sequence[str] = ("-Xms256m",),
    ) -> None:
        """In a cluster, `ports` has each node's port for clients and its port as a controller."""
        ports = ports or [free_ports(2)]
        java = require("java", "Java 17 or later (Debian: default-jre-headless)")
        self.java = [java, *JVM_OPTIONS, "-cp", str(fetch_jars() / "*")]
        self.folder = folder
        self.format_options: list[str] = []
        self.cluster_id = uuid.uuid4().hex[:22]
        self.port, controller_port = ports[node - 1]
        self.address = f"{HOST}:{self.port}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "server.properties").write_text(
            SETTINGS.format(
                host=HOST,
                port=self.port,
                controller_port=controller_port,
                node=node,
                voters=",".join(f"{n}@{HOST}:{port}" for n, (_, port) in enumerate(ports, 1)),
                brokers=len(ports),
            )
        )
        command = [*self.java, *heap, "kafka.Kafka", "server.properties"]
        super().__init__(command, folder / "kafka.log")

    def start(self) -> None:
        """Returns once it takes requests."""
        if not (self.folder / "data").exists():
            command = [*self.java, "kafka.tools.StorageTool", "format", "-c", "server.properties"]
            command += ["--cluster-id", self.cluster_id, *self.format_options]
            _run(command, self.folder, "format Kafka's storage (it needs Java 17 or later)")
        self.log.touch()
        earlier_starts = self.output().count(STARTED)
        super().start()
        self.wait_for(lambda: self.output().count(STARTED) > earlier_starts)
        self.wait_for(lambda: asyncio.run(self._lists_itself()))  # which it does a moment later

    def reset(self) -> None:
        """Leave it running with no topics, offsets or group members, whatever was done to it."""
        self.send_signal(signal.SIGCONT)
        if self.running and not asyncio.run(self._has_group_members()):
            asyncio.run(self._delete_topics())
            return
        # A killed consumer keeps its partitions until its session runs out. This is quicker.
        self.kill()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        self.start()

    @contextlib.asynccontextmanager
    async def admin(self) -> AsyncIterator[Admin]:
        client = Admin(bootstrap_servers=self.address)
        try:
            await client.start()
            yield client
        finally:
            await client.close()

    async def _lists_itself(self) -> bool:
        with contextlib.suppress(KafkaError):
            async with self.admin() as admin:
                brokers = (await admin.describe_cluster())["brokers"]
                return self.port in [each["port"] for each in brokers]
        return False

    async def _has_group_members(self) -> bool:
        async with self.admin() as admin:
            for group, *_ in await admin.list_consumer_groups():
                (answer,) = await admin.describe_consumer_groups([group])
                if answer.to_object()["groups"][0]["members"]:
                    return True
        return False

    async def _delete_topics(self) -> None:
        async with self.admin() as admin:
            while topics := [t for t in await admin.list_topics() if not t.startswith("__")]:
                await admin.delete_topics(topics)


class KafkaCluster:
    """Three brokers, each a controller too. Any two are enough to go on."""

    def __init__(self, folder: Path) -> None:
        free = free_ports(6)
        ports = list(zip(free[:3], free[3:], strict=True))
        self.brokers = [Kafka(folder / f"kafka-{node}", node, ports) for node in (1, 2, 3)]
        self.address = ",".join(broker.address for broker in self.brokers)
        for broker in self.brokers:
            broker.cluster_id = self.brokers[0].cluster_id

    def start(self, brokers: Sequence[Kafka]) -> None:
        """Together, as none is ready before a second has voted."""
        with ThreadPoolExecutor() as threads:
            list(threads.map(Kafka.start, brokers))

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    def admin(self) -> contextlib.AbstractAsyncContextManager[Admin]:
        return next(broker for broker in self.brokers if broker.running).admin()
