"""Redis with the durability that Moorage asks for: one server, a cluster, or under sentinels."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.stack.process import HOST, Process, require, reserve_port, wait_until

SLOTS = 16384
BUS_OFFSET = 10_000
SERVICE = "moorage"
ADMIN, ADMIN_PASSWORD = "admin", "of-the-test-itself"


class Redis(Process):
    """With `certificates` it speaks only TLS, to clients with a certificate and a login."""

    def __init__(
        self, folder: Path, *options: str, certificates: Path | None = None, port: int = 0
    ) -> None:
        self.port, self.certificates = port or reserve_port(), certificates
        self.url = f"redis://{HOST}:{self.port}/0"
        command = [require("redis-server", "Redis (Debian: redis-server)"), *self._role(folder)]
        command += ["--bind", HOST, "--port", "0" if certificates else str(self.port)]
        if certificates:
            command += ["--tls-port", str(self.port), "--tls-replication", "yes"]
            command += ["--tls-cluster", "yes", "--tls-ca-cert-file", f"{certificates}/ca.pem"]
            command += ["--tls-cert-file", f"{certificates}/server.pem"]
            command += ["--tls-key-file", f"{certificates}/server.key"]
        super().__init__([*command, *options], folder / "redis.log")

    def _role(self, folder: Path) -> list[str]:
        options = "--appendonly yes --appendfsync always --maxmemory-policy noeviction"
        options += " --repl-diskless-sync-delay 0"
        if self.certificates:
            options += f" --user default off --user {ADMIN} on >{ADMIN_PASSWORD} ~* &* +@all"
            options += f" --masteruser {ADMIN} --masterauth {ADMIN_PASSWORD}"
        return ["--save", "", *options.split()]

    def start(self) -> None:
        """Returns once it has loaded its data and answers."""
        super().start()
        self.wait_for(self._answers)

    def client(self) -> redis.Redis:
        secured = self.certificates and {
            "ssl": True,
            "ssl_ca_certs": f"{self.certificates}/ca.pem",
            "ssl_certfile": f"{self.certificates}/client.pem",
            "ssl_keyfile": f"{self.certificates}/client.key",
            "username": ADMIN,
            "password": ADMIN_PASSWORD,
        }
        options = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 60, **(secured or {})}
        return redis.Redis(HOST, self.port, decode_responses=True, **options)

    def is_primary(self):
        try:
            return self.do("ROLE")[0] == "master"
        except redis.ConnectionError:  # a promotion closes the connections
            return False

    def do(self, *command: object):
        with self.client() as client:
            return client.execute_command(*command)

    def follow(self, primary: "Redis") -> None:
        """Become its replica, and wait until writes arrive here."""
        self.do("REPLICAOF", HOST, primary.port)
        self.wait_for(lambda: self.do("INFO").get("master_link_status") == "up")
        with primary.client() as client:
            client.publish("in-sync", "")
            client.wait(client.info()["connected_slaves"], 10_000)

    def reset(self) -> None:
        """Leave it running and empty, whatever was done to it."""
        self.restart()
        self.do("FLUSHALL")

    def _answers(self) -> bool:
        try:
            return bool(self.do("PING"))
        except redis.ConnectionError:
            return False


class Sentinel(Redis):
    def __init__(self, folder: Path, primary: Redis, users: Sequence[str]) -> None:
        self._settings = [
            f"sentinel monitor {SERVICE} {HOST} {primary.port} 2",
            f"sentinel failover-timeout {SERVICE} 3000",
            *users,
        ]
        if primary.certificates:
            self._settings += [
                "user default off",
                f"user {ADMIN} on >{ADMIN_PASSWORD} &* +@all",
                f"sentinel auth-user {SERVICE} {ADMIN}",
                f"sentinel auth-pass {SERVICE} {ADMIN_PASSWORD}",
                f"sentinel sentinel-user {ADMIN}",
                f"sentinel sentinel-pass {ADMIN_PASSWORD}",
            ]
        super().__init__(folder, certificates=primary.certificates)

    def _role(self, folder: Path) -> list[str]:
        folder.mkdir(parents=True)
        (folder / "sentinel.conf").write_text("\n".join(self._settings))
        return [str(folder / "sentinel.conf"), "--sentinel"]

    def start(self) -> None:
        super().start()
        # After a stall of 2 s it would tilt, and act on nothing for 30. Redis 6.2 cannot be told.
        with suppress(redis.ResponseError):
            self.do("SENTINEL", "DEBUG", "TILT-TRIGGER", 60_000)

    def knows(self, replicas: int) -> bool:
        """Whether it has met the other two sentinels, and sees that many replicas in sync."""
        with self.client() as client:
            links = [each.get("master-link-status") for each in client.sentinel_slaves(SERVICE)]
            return len(client.sentinel_sentinels(SERVICE)) == 2 and links.count("ok") == replicas


def hurry(sentinels: Sequence[Sentinel]) -> None:
    """Have them notice a fault soon. Only just before it, or a stall would pass for one."""
    # A replica is promoted only within ten times this, which must outlast one tilt.
    for sentinel in sentinels:
        sentinel.do("SENTINEL", "SET", SERVICE, "down-after-milliseconds", 4000)


@contextmanager
def running(*servers: Redis) -> Iterator[Sequence[Redis]]:
    with ExitStack() as started:
        for server in servers:
            started.callback(server.kill)
            server.start()
        yield servers


@contextmanager
def cluster(
    folder: Path, *options: str, certificates: Path | None = None, spares: int = 0
) -> Iterator[Sequence[Redis]]:
    """Three primaries, and then the spares, which are replicas of the first."""

    def is_formed(node: Redis) -> bool:
        about = node.do("CLUSTER INFO")
        return about["cluster_state"] == "ok" and int(about["cluster_known_nodes"]) == len(nodes)

    def count_replicas(node: Redis) -> int:
        return len(node.do("CLUSTER", "REPLICAS", first))

    options = "--cluster-enabled", "yes", *options
    with ExitStack() as started:
        nodes: list[Redis] = []
        for n in range(3 + spares):
            node = Redis(
                folder / f"node-{n}", *options, certificates=certificates, port=_bus_free()
            )
            nodes += started.enter_context(running(node))
            if n < 3:
                node.do("CLUSTER ADDSLOTS", *range(n * SLOTS // 3, (n + 1) * SLOTS // 3))
            node.do("CLUSTER MEET", HOST, nodes[0].port)
        wait_until(lambda: all(map(is_formed, nodes)), "the cluster to form")
        first = nodes[0].do("CLUSTER", "MYID")
        for spare in nodes[3:]:
            spare.do("CLUSTER REPLICATE", first)
        wait_until(lambda: {*map(count_replicas, nodes)} == {spares}, "the spares to be known")
        yield nodes


def _bus_free() -> int:
    """A port whose cluster bus is free too. Redis 6.2 cannot be given another."""
    while True:
        with suppress(OSError):
            return reserve_port(reserve_port() - BUS_OFFSET)


@contextmanager
def watched(
    folder: Path,
    *options: str,
    certificates: Path | None = None,
    sentinel_users: Sequence[str] = (),
) -> Iterator[tuple[Sequence[Redis], Sequence[Sentinel]]]:
    """A primary and its replica, and three sentinels that are ready to swap them."""
    pair = [Redis(folder / name, *options, certificates=certificates) for name in ("a", "b")]
    with running(*pair) as (primary, replica), ExitStack() as started:
        replica.follow(primary)
        sentinels = []
        for n in range(3):
            sentinel = Sentinel(folder / f"sentinel-{n}", primary, sentinel_users)
            sentinels += started.enter_context(running(sentinel))
        wait_until(lambda: all(each.knows(1) for each in sentinels), "the sentinels to meet")
        yield pair, sentinels
