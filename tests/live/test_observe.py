"""Metrics, health and logs."""

import json
import os
import socket
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from moorage import observe
from moorage.adapters.environment import BadSetting
from moorage.adapters.monitor import monitoring
from moorage.adapters.settings import read_settings
from moorage.embedded.engine import Pool
from moorage.messaging.protocol import Halt
from moorage.request.intake import read_command
from tests.live.client import Client, node, place
from tests.live.test_moves import expect
from tests.stack import wait_until
from tests.stack.process import free_ports


def samples(text):
    return {
        (sample.name.removeprefix("moorage_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_live_services_show_what_they_did(idle_stack):
    names = ("request", "placement", "validation", "migration")
    ports = dict(zip(names, free_ports(4), strict=True))

    def get(service, path):
        return httpx.get(f"http://127.0.0.1:{ports[service]}{path}", trust_env=False)

    def value(service, *key):
        return samples(get(service, "/metrics").text).get(key, 0)

    def reaches(wanted, *where):
        wait_until(lambda: value(*where) == wanted, f"{where} to be {wanted}", 30)

    for name, port in ports.items():
        idle_stack.spawn(name, MOORAGE_METRICS=str(port))
    idle_stack.wait_ready()  # two commands
    with Client(idle_stack) as client:
        client.ask([node("a"), place("x"), node("b"), place("big", 99, count=3), {"type": "?"}])
        reaches(8, "request", "commands_total")
        reaches(8, "validation", "latency_seconds_count")
        assert 0 < value("validation", "latency_seconds_sum") < 8 * 120
        assert value("validation", "events_total", "placed") == 2
        assert value("validation", "reasons_total", "invalid", "rejected") == 1
        reaches(3, "placement", "waiting_members", "capacity")

        client.send([{"type": "release", "id": "big"}, {"type": "drain", "node": "a"}])
        move = expect(client, "move_started")["move"]
        reaches(1, "placement", "moves_in_flight")
        assert value("placement", "waiting_members", "capacity") == 0
        assert value("migration", "search_seconds_count", "plan") >= 1
        client.ask([{"type": "move_done", "move": move}])
        reaches(0, "placement", "moves_in_flight")

        for name in names:
            reaches(0, name, "lag_records", name)
            assert get(name, "/readyz").status_code == 200
        idle_stack.redis.stop()
        try:
            client.send([place("late")])
            wait_until(lambda: get("request", "/readyz").status_code == 503, "unreadiness")
            assert get("request", "/healthz").status_code == 200
            reaches(1, "placement", "lag_records", "placement")
        finally:
            idle_stack.redis.start()
    logged = (idle_stack.folder / "request.log").read_text().splitlines()
    assert "The request service is ready." in [json.loads(line)["message"] for line in logged]


def test_events_are_counted_whatever_users_write_in_them():
    pool, decoy = Pool("watched"), '\n{"type":"pending","reason":"forged"}'
    commands = [node("a"), place("x", meta={"type": "forged"}), place(decoy, 9, count=2)]
    before = samples(observe.metrics_text().decode())
    observe.WATCHED.add(pool.placer.state)
    try:
        for command in commands:
            record = json.dumps(command | {"pool": "watched"}).encode()
            observe.note_events(pool.handle(read_command(record, (1,))))
        text = observe.metrics_text().decode()
    finally:
        observe.WATCHED.remove("watched")
    grown = {key: value - before.get(key, 0) for key, value in samples(text).items()}
    assert "forged" not in text
    assert grown["events_total", "placed"] == grown["reasons_total", "capacity", "pending"] == 1
    assert grown["waiting_members", "capacity"] == 2


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("", None),
        ("9100", ("127.0.0.1", 9100)),
        (" :9100", ("127.0.0.1", 9100)),
        ("[::1]:80", ("::1", 80)),
    ],
)
def test_metrics_are_off_unless_set_and_on_loopback_unless_told(text, address):
    assert read_settings({"MOORAGE_METRICS": text}).metrics == address


@pytest.mark.parametrize("text", ["yes", "0", "70000", "http://localhost:1", "a..b:1"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(BadSetting, match="MOORAGE_METRICS"):
        read_settings({"MOORAGE_METRICS": text})


def test_a_port_in_use_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(Halt, match="MOORAGE_METRICS"),
        monitoring(*taken.getsockname(), list, list),
    ):
        pass


@pytest.mark.parametrize("style", ["", "TEXT"])
def test_a_log_line_is_one_line_with_no_secret_and_no_escape(style):
    program = (
        "import logging, moorage.observe as o; o.set_up_logging();"
        r"logging.error('redis://u:hunter2@h/0 sesame \x1b[2J\nend')"
    )
    environment = os.environ | {"MOORAGE_LOG": style, "MOORAGE_TOKEN": "sesame"}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    (line,) = run.stderr.decode().splitlines()
    if style:
        assert line.endswith(r"ERROR redis://***@h/0 *** \x1b[2J\nend")
    else:
        assert json.loads(line)["message"] == "redis://***@h/0 *** \x1b[2J\nend"
