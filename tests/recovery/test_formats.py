"""format-1/ is one pool in each stored format. Never write it again: add a folder beside it."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.json import decode

from moorage.adapters.settings import read_settings
from moorage.cli.main import main
from moorage.messaging.envelopes import read_label, unpack_commands
from moorage.messaging.protocol import COMMANDS, PROPOSALS, Halt, Head
from moorage.model.cluster_state import ClusterState
from moorage.model.rows import load_state
from moorage.model.wire import Decision
from moorage.recovery import live
from moorage.recovery.replay import rebuild
from moorage.validation.events import untimed
from moorage.validation.validator import Validator
from tests.recovery.site import pools_of
from tests.recovery.topics import Topics
from tests.support.harness import Harness, node
from tests.support.state import picture

FOLDER = Path(__file__).with_name("format-1")
EXPORT = FOLDER / "export.jsonl"


def moorage(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def data(tmp_path):
    run_sql(tmp_path / "site.db", (FOLDER / "data.sql").read_text())
    return tmp_path / "site.db"


def test_the_exported_pool_goes_on_with_its_move_and_its_waiting_work():
    pool = Harness.restarted(pools_of(EXPORT)["default"], manual_moves=True)
    assert pool.state.requests["train"].members[0].grant
    events = pool.send({"type": "move_done", "move": 1}, node("big", cpu=64))
    assert {("moved", "db"), ("placed", "huge")} <= {(e["type"], e.get("id")) for e in events}


def test_the_sqlite_file_opens_and_round_trips(data, tmp_path):
    moorage("export", tmp_path / "one", "--data", data)
    moorage("restore", tmp_path / "one", "--data", tmp_path / "new.db")
    moorage("export", tmp_path / "two", "--data", tmp_path / "new.db")
    assert pools_of(tmp_path / "two") == pools_of(EXPORT)
    assert "overwrites nothing" in moorage("restore", EXPORT, "--data", data, status=1)
    assert "overwrites nothing" in moorage("export", data, "--data", data, status=1)


def test_the_redis_rows_open(redis):
    with redis.client() as client:
        for key, value in json.loads((FOLDER / "redis.json").read_text()).items():
            client.set(key, value) if isinstance(value, str) else client.hset(key, mapping=value)
    archive = asyncio.run(live.export(read_settings({"MOORAGE_REDIS": redis.url})))
    assert archive.pools["default"].tables == pools_of(EXPORT)["default"]


def test_the_topic_records_replay_and_newer_ones_halt():
    topics = Topics()
    for topic, records in json.loads((FOLDER / "topics.json").read_text()).items():
        topics.records[topic] = [(key.encode(), value.encode()) for key, value in records]
    key, value = topics.records[COMMANDS][0]
    assert unpack_commands(read_label(key), value).commands[0].kind == "node"
    tables = asyncio.run(rebuild(topics, 0, Head(), {})).pools["default"].tables
    exported = pools_of(EXPORT)["default"]
    assert {name for name, rows in tables.items() if rows} == exported.keys()
    assert picture(load_state("default", tables)) == picture(load_state("default", exported))
    topics.records[PROPOSALS].append((b"[3]", b"?"))
    with pytest.raises(Halt, match="has format 3"):
        asyncio.run(rebuild(topics, 0, Head(), {}))


def test_the_decisions_of_a_busy_pool_replay_to_the_same_events_byte_for_byte():
    validator = Validator(ClusterState("default"))
    for line in (FOLDER / "decisions.jsonl").read_bytes().splitlines():
        decision, events = decode(line, type=tuple[Decision, list[str]])
        assert [*map(untimed, validator.replay(decision))] == [each.encode() for each in events]


def test_a_newer_sqlite_file_is_refused_untouched(data):
    run_sql(data, "PRAGMA user_version = 3")
    before = data.read_bytes()
    for command in (["export"], ["doctor"], ["restore", EXPORT]):
        assert "has format 3" in moorage(*command, "--data", data, status=1)
    assert data.read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace(b'"moorage_export":1', b'"moorage_export":3'), "has format 3"),
        (lambda text: text[: text.rindex(b"{")], "cut short"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace(b"huge", b"tiny"), "checksum differs"),
        (lambda text: b"\xff" + text, "not the start of a Moorage export"),
    ],
)
def test_a_bad_export_is_refused_before_anything_is_written(spoil, message, tmp_path):
    (tmp_path / "bad").write_bytes(spoil(EXPORT.read_bytes()))
    assert message in moorage("restore", tmp_path / "bad", "--data", tmp_path / "db", status=1)
    assert not (tmp_path / "db").exists()


def test_an_export_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + EXPORT.read_bytes().replace(b"\n", b"\r\n"))
    assert pools_of(tmp_path / "saved") == pools_of(EXPORT)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("DELETE FROM books WHERE key = 'train/0'", "is stored as using"),
        ("UPDATE books SET value = CAST('7' AS BLOB) WHERE name = 'tags'", "tag count"),
        ("DELETE FROM books WHERE name = 'shares'", "share of tenant"),
        ("DELETE FROM books WHERE name = 'nodes'", "do not load"),
    ],
)
def test_doctor_finds_damage(data, damage, message):
    assert "0 faults" in moorage("doctor", "--data", data)
    run_sql(data, damage)
    assert message in moorage("doctor", "--data", data, status=1)
