"""A commit as the arguments of commit.lua, none of them large: Redis limits each one's size."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

import orjson

from moorage.messaging.protocol import Announcement

ARGUMENT_BYTES = 512 * 1024
"""About the most in one, unless a single row or event takes more."""
COMPRESSED_ABOVE = 8 * 2**20
"""Of one commit's events. So many come from one command, and are much alike."""
FIRST_HASH_KEY = 3


def outbox_arguments(outbox: Sequence[Announcement]) -> list[str | bytes | int]:
    is_large = sum(sum(map(len, events)) for _, _, events in outbox) > COMPRESSED_ABOVE
    arguments: list[str | bytes | int] = []
    for number, pool, events in outbox:
        for run in _runs([*map(len, events)]):
            text = b"\n".join(events[run])
            stored = ("zlib", zlib.compress(text, 1)) if is_large else ("events", text)
            arguments += f"{number}-{len(arguments) // 4}", pool, *stored
    return [len(arguments) // 4, *arguments]


def read_outbox(entries: Iterable[tuple[bytes, Mapping[bytes, bytes]]]) -> list[Announcement]:
    outbox: list[Announcement] = []
    for name, entry in entries:
        owner = int(name.partition(b"-")[0]), entry[b"pool"].decode()
        text = zlib.decompress(entry[b"zlib"]) if b"zlib" in entry else entry[b"events"]
        if not outbox or outbox[-1][:2] != owner:
            outbox.append(Announcement(*owner, []))
        outbox[-1].events.extend(text.split(b"\n"))
    return outbox


def change_arguments(hashes: Iterable[Mapping[str, bytes | None]]) -> list[bytes]:
    """As JSON: the client would spend longer framing each field than Redis parsing."""
    changes = [(key, *_sets_and_deletes(rows)) for key, rows in enumerate(hashes, FIRST_HASH_KEY)]
    if len(whole := orjson.dumps(changes)) <= 2 * ARGUMENT_BYTES:
        return [whole]
    lists: list[tuple[int, list[str], list[str]]] = []
    for key, sets, deletes in changes:
        sizes = [len(name) + len(row) for name, row in zip(sets[::2], sets[1::2], strict=True)]
        lists += [(key, sets[2 * run.start : 2 * run.stop], []) for run in _runs(sizes)]
        lists += [(key, [], deletes[run]) for run in _runs([*map(len, deletes)])]
    return [orjson.dumps([each]) for each in lists]


def _sets_and_deletes(rows: Mapping[str, bytes | None]) -> tuple[list[str], list[str]]:
    deletes = [name for name, row in rows.items() if row is None] if None in rows.values() else []
    kept = {name: row for name, row in rows.items() if row is not None} if deletes else rows
    sets = [""] * (2 * len(kept))
    sets[::2], sets[1::2] = kept, map(bytes.decode, cast("Iterable[bytes]", kept.values()))
    return sets, deletes


def _runs(sizes: Sequence[int]) -> Iterator[slice]:
    start = total = 0
    if sum(sizes) > ARGUMENT_BYTES:
        for at, size in enumerate(sizes):
            if total and total + size > ARGUMENT_BYTES:
                yield slice(start, at)
                start, total = at, 0
            total += size
    if sizes:
        yield slice(start, len(sizes))
