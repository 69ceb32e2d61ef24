"""The export: whole pools as JSON Lines, between a header and a checksum."""

from base64 import b64decode, b64encode
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256

import orjson

from moorage.history import segments
from moorage.history.segments import PoolHistory
from moorage.messaging.protocol import Halt, Head
from moorage.model.plain_json import Json
from moorage.model.rows import TABLES, load_state

FORMAT = 2
"""Format 1 had no leader epochs in its heads, and no history."""


@dataclass
class PoolCopy:
    tables: dict[str, dict[bytes, bytes]] = field(default_factory=dict)
    unpublished: list[bytes] = field(default_factory=list)
    """Its last events, if consumers may not have had them."""
    partition: int | None = None
    history: PoolHistory | None = None

    @property
    def seq(self) -> int:
        return int(self.tables.get("pool", {}).get(b"seq", 0))


@dataclass
class Archive:
    pools: dict[str, PoolCopy] = field(default_factory=dict)
    heads: dict[int, Head] = field(default_factory=dict)
    """Where each partition's chain stood. Empty unless this is all of a Redis."""
    topics: Json | None = None

    def pools_in(self, partition: int) -> dict[str, PoolCopy]:
        return {name: pool for name, pool in self.pools.items() if pool.partition == partition}

    def only(self, names: Iterable[str]) -> "Archive":
        if missing := sorted(set(names) - self.pools.keys()):
            raise Halt(f"There is no pool {missing[0]!r}.")
        return Archive({name: self.pools[name] for name in names})


def write_archive(archive: Archive) -> Iterator[bytes]:
    digest = sha256()
    for entry in _entries(archive):
        line = orjson.dumps(entry)
        digest.update(line)
        yield line + b"\n"
    yield orjson.dumps({"sha256": digest.hexdigest()}) + b"\n"


def _entries(archive: Archive) -> Iterator[object]:
    yield {"moorage_export": FORMAT, "topics": archive.topics}
    for partition, head in archive.heads.items():
        yield {"partition": partition, "head": head.to_json()}
    for name, pool in sorted(archive.pools.items()):
        events = [event.decode() for event in pool.unpublished]
        yield {"pool": name, "partition": pool.partition, "unpublished": events}
        # Rows stay text, so that they come back byte for byte.
        for table, rows in sorted(pool.tables.items()):
            for key, row in sorted(rows.items()):
                yield [table, key.decode(), row.decode()]
        if pool.history:
            yield {"history": segments.FORMAT, "mark": _text(segments.encode(pool.history.mark))}
            for segment, blob in sorted(pool.history.segments, key=lambda each: each[0].first):
                yield {"segment": _text(segments.encode(segment)), "events": _text(blob)}


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def read_archive(lines: Iterable[bytes], name: str) -> Archive:
    """Halts unless the file is whole, unchanged, of this format, and its pools load."""
    archive, digest = Archive(), sha256()
    pool: PoolCopy | None = None
    begun = ended = False
    for number, raw in enumerate(lines, 1):
        if not (line := raw.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            entry = orjson.loads(line)
            match entry:
                case {"moorage_export": int(found)} if not begun:
                    if not 1 <= found <= FORMAT:
                        raise Halt(
                            f"{name} has format {found}, and this Moorage reads format {FORMAT}; "
                            "upgrade Moorage."
                        )
                    begun, archive.topics = True, entry["topics"]
                case _ if ended or not begun:
                    raise ValueError
                case [str(table), str(key), str(row)] if pool and table in TABLES:
                    pool.tables.setdefault(table, {})[key.encode()] = row.encode()
                case {"pool": str(title), "partition": partition, "unpublished": list(events)}:
                    pool = PoolCopy({}, [event.encode() for event in events], partition)
                    archive.pools[title] = pool
                case {"history": int(found), "mark": str(mark)} if pool:
                    segments.require_known_format(found)
                    pool.history = PoolHistory(segments.read_mark(b64decode(mark)), [])
                case {"segment": str(summary), "events": str(blob)} if pool and pool.history:
                    packed = segments.read_segment(b64decode(summary)), b64decode(blob)
                    pool.history.segments.append(packed)
                case {"partition": int(partition), "head": dict(head)}:
                    archive.heads[partition] = Head.from_json(head)
                case {"sha256": str(expected)}:
                    if expected != digest.hexdigest():
                        raise Halt(f"{name} was changed after its export: its checksum differs.")
                    ended = True
                case _:
                    raise ValueError
        except segments.Unreadable as error:
            raise Halt(f"Line {number} of {name}: {error}") from None
        except (ValueError, TypeError, LookupError, AttributeError):
            why = "is cut short or damaged" if begun else "is not the start of a Moorage export"
            raise Halt(f"Line {number} of {name} {why}.") from None
        digest.update(line)
    if not ended:
        raise Halt(f"{name} is cut short: it does not end with its checksum.")
    for title, pool in archive.pools.items():
        try:
            load_state(title, pool.tables)
        except Exception as error:
            raise Halt(f"The rows of pool {title!r} in {name} do not load: {error!r}.") from None
    return archive
