"""A reader of the state topic takes only what a checkpoint vouches for."""

from moorage.messaging.protocol import Head
from moorage.messaging.state_records import Checkpoint, StateReader, row_records


def read(*records):
    reader = StateReader()
    for offset, record in enumerate(records):
        reader.add(offset, *record)
    return reader


def row(key, value, size=100, had=1):
    return [*row_records("p", "nodes", key, value, size, had)]


def test_rows_after_the_last_checkpoint_do_not_count():
    reader = read(*row("a", b"1"), Checkpoint(1, Head(1, 1)).record(), *row("a", None))
    assert (reader.checkpoint.head.number, reader.rows) == (1, {"p": {"nodes": {"a": b"1"}}})


def test_a_checkpoint_does_not_count_if_another_worker_wrote_before_it():
    reader = read(*row("a", b"1"), *row("a", b"stale"), Checkpoint(1, Head(1, 1)).record())
    assert reader.checkpoint is None


def test_the_tombstones_of_the_compacted_part_are_not_held():
    reader = read(*(record for n in range(100) for record in row(f"gone{n}", None)))
    assert (reader.since, reader.rows) == ({}, {})


def test_a_row_that_shrinks_leaves_no_piece_behind():
    records = [*row("a", b"123456", 2), (b"stray", b""), *row("a", b"abc", 2, had=3)]
    reader = read(*records, Checkpoint(len(records), Head()).record())
    assert [reader.rows["p"]["nodes"]["a"], *reader.further_pieces.values()] == [b"ab", b"c"]
