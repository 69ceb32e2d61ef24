"""History and the latest events in the file of `moorage serve`."""

import json
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from moorage.embedded import history_tables
from moorage.embedded.data_file import DataFile, Update
from moorage.embedded.event_log import EventLog
from moorage.history import catalog
from moorage.history.search import Query
from moorage.recovery import embedded
from moorage.recovery.archive import read_archive, write_archive
from tests.history.stories import DAY, NOW, Story, read_all

MIB = 2**20


def commit(file, story, events):
    rows = {"pool": {"seq": b"%d" % story.seq}}
    file.commit({story.pool: Update(rows, events, story.seq)})


def history(file, pool="default", **query):
    return read_all(lambda each: file.history.search(pool, each, 0), **query)


def page(file, pool="default", **query):
    return json.loads(file.history.search(pool, Query(**query), 0))


@pytest.fixture
def opened(tmp_path):
    def open_file(name="db", **sizes):
        file = DataFile(tmp_path / name, **sizes)
        file._db.execute("PRAGMA synchronous = OFF")
        return closing(file)

    return open_file


@pytest.mark.parametrize("seed", range(3))
def test_every_query_equals_a_plain_filter_through_restarts(seed, opened, monkeypatch):
    monkeypatch.setattr(catalog, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(history_tables, "LAG_BYTES", 300)
    story = Story(seed=seed)
    for _ in range(4):
        with opened() as file:
            for _ in range(60):
                size = story.random.choice([1, 1, 1, 2, 60])
                commit(file, story, [story.anything() for _ in range(size)])
    with opened() as file:
        for name, node in ((None, None), ("v3", None), (None, "n2"), ("v3", "n2"), ("n2", None)):
            expected = [
                event
                for event in story.kept
                if name in (None, event.get("id"))
                and node in (None, *map(event.get, ("node", "from", "to")))
            ]
            find = partial(history, file, id=name, node=node, limit=37)
            assert find() == expected
            assert find(newest_first=True) == expected[::-1]
        assert page(file)["whole_after"] == 0


def test_heartbeats_push_out_neither_history_nor_a_subscribers_events(opened):
    story = Story()
    with opened(kept_event_bytes=2000) as file:
        file.log = EventLog(file._db, 2000, kept_chatter_bytes=2000)
        for number in range(300):
            commit(file, story, [story.job()] if number % 100 == 0 else [story.beat()])
        seqs, after = [], 0
        while after is not None:
            events, after = file.log.read("default", after)
            seqs += [json.loads(event)["seq"] for event in events]
        assert (file.log.floor("default"), seqs[:3]) == (0, [1, 101, 201])
        assert seqs[3:] == [*range(seqs[3], 301)]
        assert 10 < len(seqs) < 30
        assert history(file) == story.kept


def test_a_subscriber_gets_events_and_heartbeats_in_one_order(opened):
    story, sent, read, after = Story(), [], [], 0
    with opened() as file:
        for _ in range(200):
            events = [story.anything() for _ in range(story.random.choice([1, 1, 2, 70]))]
            commit(file, story, events)
            sent += events
        while after is not None:
            events, after = file.log.read("default", after)
            read += events
    assert read == sent


def test_a_flood_of_jobs_costs_only_its_own_pools_routine_events(opened):
    quiet, busy = Story("quiet"), Story("busy")
    with opened(history_bytes=MIB // 4) as file:
        commit(file, quiet, [quiet.job(NOW - 89 * DAY)])
        commit(file, busy, [busy.event("lost", NOW - 89 * DAY, id="db", node="n1")])
        for _ in range(30):
            commit(file, busy, [busy.job() for _ in range(1000)])
        assert history(file, "quiet") == quiet.kept
        assert history(file, "busy", id="db") == busy.kept[:1]
        whole_after = page(file, "busy")["whole_after"]
        assert 1000 < whole_after < 29_000
        assert history(file, "busy", limit=10_000)[1:] == busy.kept[whole_after:]
        sizes = "SELECT sum(length(summary) + length(events)) FROM history"
        assert file._db.execute(sizes).fetchone()[0] <= MIB // 4


def test_what_is_older_than_ninety_days_goes_first(opened):
    old, busy = Story("old"), Story("busy")
    with opened(history_bytes=MIB // 8) as file:
        commit(file, old, [old.job(NOW - 91 * DAY)])
        assert history(file, "old") == old.kept
        commit(file, busy, [busy.job() for _ in range(10_000)])
        found = page(file, "old")
        assert (found["items"], found["whole_since"]) == ([], NOW - 91 * DAY)


def test_a_full_disk_loses_and_doubles_nothing(opened):
    story = Story()
    with opened() as file:
        commit(file, story, [story.job() for _ in range(1000)])
        file._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            page(file)
        file._db.execute("PRAGMA max_page_count = 100000")
        assert history(file, limit=1000) == story.kept


def test_an_export_of_a_file_in_use_carries_all_its_history(opened, tmp_path):
    story = Story()
    with opened() as file:
        for size in (3000, 5):
            commit(file, story, [story.anything() for _ in range(size)] + [story.beat()])
        lines = [*write_archive(embedded.export(tmp_path / "db", with_history=True))]
    embedded.restore(tmp_path / "new", read_archive(lines, "export").pools)
    embedded.restore(tmp_path / "bare", embedded.export(tmp_path / "db").pools)
    exported, later = story.seq, story.job()
    with opened("new") as new, opened("bare") as bare:
        for file in (new, bare):
            commit(file, story, [later])
        assert (history(new, limit=1000), page(new)["whole_after"]) == (story.kept, 0)
        assert (history(bare), page(bare)["whole_after"]) == (story.kept[-1:], exported)


def test_a_file_of_format_1_gets_the_history_of_its_events(opened, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript((Path(__file__).parents[1] / "recovery/format-1/data.sql").read_text())
    embedded.restore(tmp_path / "new", embedded.export(tmp_path / "db", with_history=True).pools)
    for name in ("db", "new"):
        with opened(name) as file:
            assert [each["type"] for each in history(file, id="db")] == ["placed", "move_started"]
    with opened() as file:
        assert json.loads(file.log.read("default", 0)[0][0])["seq"] == 1
