"""A Redis server with the durability that Moorage asks for."""

from pathlib import Path

import redis

from tests.stack.process import HOST, Process, free_ports, require


class Redis(Process):
    def __init__(self, folder: Path) -> None:
        (self.port,) = free_ports(1)
        self.url = f"redis://{HOST}:{self.port}/0"
        command = [require("redis-server", "Redis (Debian: redis-server)")]
        command += ["--bind", HOST, "--port", str(self.port), "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always"]
        command += ["--maxmemory-policy", "noeviction"]
        super().__init__(command, folder / "redis.log")

    def start(self) -> None:
        """Returns once it has loaded its data and answers."""
        super().start()
        self.wait_for(self._answers)

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, decode_responses=True)

    def reset(self) -> None:
        """Leave it running and empty, whatever was done to it."""
        self.restart()
        with self.client() as client:
            client.flushall()

    def _answers(self) -> bool:
        try:
            with self.client() as client:
                return bool(client.ping())
        except redis.ConnectionError:
            return False
