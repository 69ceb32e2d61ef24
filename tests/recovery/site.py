"""A pool with devices, tags, a move under way and waiting work."""

from moorage.recovery.archive import read_archive
from tests.support.harness import adopt, node, place

GPU = {"devices": [{"id": "g0", "kind": "gpu", "capacity": {"gpu": 1}}]}
COMMANDS = [
    node("a", cpu=4) | GPU,
    node("b", cpu=4),
    place("train", devices=[{"kind": ["gpu"], "resources": {"gpu": 0.5}}]),
    adopt("db", "a", tags=["db"]),
    {"type": "move", "id": "db", "to": "b"},
    place("huge", {"cpu": 64}),
]


def pools_of(path):
    archive = read_archive(path.read_bytes().splitlines(), path.name)
    return {name: pool.tables for name, pool in archive.pools.items()}
