"""The HTTP API, as a client sees it. Each test has a pool of its own on one server."""

import json
from itertools import islice

import httpx
import pytest
from fastapi.testclient import TestClient

from benchmarks.fewest import JOBS, tight
from moorage.client.owner import OwnerToken
from moorage.request.intake import read_command
from moorage.web.app import create_app
from moorage.web.backend import Down
from moorage.web.bodies import MAX_BODY_BYTES, MAX_COMMANDS
from moorage.web.why import NeedsSolver, try_place
from tests.support.harness import Harness

JSON = {"content-type": "application/json"}
OAK = {"type": "node", "id": "oak", "capacity": {"cpu": 4}}


def place(name, cpu=1):
    return {"type": "place", "id": name, "resources": {"cpu": cpu}}


def read_events(response, count):
    data = (line[6:] for line in response.iter_lines() if line.startswith("data: "))
    return [*map(json.loads, islice(data, count))]


@pytest.fixture
def http(shared_server, request):
    params = {"pool": request.node.name[:200]}
    with httpx.Client(
        base_url=shared_server, params=params, timeout=60, trust_env=False, auth=OwnerToken()
    ) as client:
        yield client


def get(http, path, **params):
    return http.get(path, params=params).json()


def test_commands_are_answered_in_order_and_then_shown(http):
    assert http.post("/v1/commands", json=OAK).json()["type"] == "accepted"
    odd = "<script>/\x1b[2J\x00\n"
    answers = http.post("/v1/commands", json=[place(odd, 3), place("b", 3), 7]).json()
    assert [each["type"] for each in answers] == ["placed", "pending", "rejected"]
    status = get(http, "/v1/status")
    assert (status["seq"], status["running"], status["waiting"]) == (3, 1, 1)
    assert get(http, "/v1/request", id=odd)["members"][0]["node"] == "oak"
    assert get(http, "/v1/why", id="b")["reason"] == "capacity"
    assert http.params["pool"] in get(http, "/v1/pools")["pools"]
    assert 'moorage_events_total{type="placed"}' in http.get("/metrics").text
    assert http.post("/v1/commands", json=[]).json() == []


def test_a_trial_changes_nothing(http):
    http.post("/v1/commands", json=OAK)
    before = get(http, "/v1/snapshot")
    trial = http.post("/v1/try", json=place("a", 4)).json()
    assert trial["placements"] == [{"index": 0, "node": "oak"}]
    assert get(http, "/v1/snapshot") == before
    assert http.post("/v1/commands", json=place("a", 4)).json()["type"] == "placed"
    assert http.post("/v1/try", json=OAK).status_code == 422


def test_lists_come_in_pages(http):
    http.post("/v1/commands", json=[OAK | {"id": name} for name in "cab"])
    first = get(http, "/v1/nodes", limit=2)
    rest = get(http, "/v1/nodes", after=first["next"])
    assert [each["id"] for each in first["items"] + rest["items"]] == ["a", "b", "c"]
    assert rest["next"] is None


def test_events_resume_from_a_snapshot_or_begin_now(http):
    http.post("/v1/commands", json=[OAK, place("a")])
    seq = get(http, "/v1/snapshot")["seq"]
    http.post("/v1/commands", json=place("b"))
    with (
        http.stream("GET", "/v1/events", params={"after": seq}) as resumed,
        http.stream("GET", "/v1/events", params={"after": 0}, headers={"last-event-id": "3"}) as re,
        http.stream("GET", "/v1/events") as fresh,
    ):
        http.post("/v1/commands", json=place("c"))
        assert [each["id"] for each in read_events(resumed, 2)] == ["b", "c"]
        assert read_events(re, 1)[0]["id"] == read_events(fresh, 1)[0]["id"] == "c"
    assert http.get("/v1/events", params={"after": 99}).status_code == 410


def test_a_subscriber_that_does_not_read_holds_up_nobody_and_loses_nothing(http):
    http.post("/v1/commands", json=OAK | {"capacity": {"cpu": 2000}})
    with http.stream("GET", "/v1/events") as stalled:
        for batch in range(4):  # 24 MB, far more than the sockets hold
            work = [place(f"{batch}-{n}") | {"meta": {"a": "x" * 15_000}} for n in range(400)]
            assert len(http.post("/v1/commands", json=work).json()) == 400
        assert [each["seq"] for each in read_events(stalled, 1600)] == [*range(2, 1602)]


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b'{"type":\n}', JSON, 400, "line 2"),
        (b"", JSON, 400, "not JSON"),
        (b"\xff", JSON, 400, "not JSON"),
        (b"7", JSON, 400, "JSON object"),
        (b"[" * 500 + b"]" * 500, JSON, 400, "nested"),
        (b"{}", {"content-type": "text/plain"}, 415, "application/json"),
        (b"{}", {}, 415, "application/json"),
        (b"[" + b"0," * MAX_COMMANDS + b"0]", JSON, 413, "10,000"),
        ([b" " * MAX_BODY_BYTES, b"{}"], JSON, 413, "16 MiB"),
        (b"{}", JSON | {"origin": "http://127.0.0.1:1"}, 403, "other web pages"),
        (b"{}", JSON | {"origin": "null"}, 403, "other web pages"),
        (b"{}", JSON | {"sec-fetch-site": "cross-site"}, 403, "other web pages"),
    ],
    ids=lambda value: str(value) if isinstance(value, int | str) else "",
)
def test_a_bad_post_gets_a_sentence_and_does_nothing(http, body, headers, status, words):
    answer = http.post("/v1/commands", content=body, headers=headers)
    assert answer.status_code == status
    assert words in answer.json()["detail"]
    assert get(http, "/v1/status")["seq"] == 0


def test_a_byte_order_mark_and_the_consoles_own_origin_are_fine(http, shared_server):
    body, headers = json.dumps(OAK).encode("utf-8-sig"), JSON | {"origin": shared_server}
    assert http.post("/v1/commands", content=body, headers=headers).json()["type"] == "accepted"


def test_a_bad_get_names_its_fault(http):
    assert "no node 'elm'" in get(http, "/v1/node", id="elm")["detail"]
    assert "parameter limit" in get(http, "/v1/nodes", limit=0)["detail"]
    assert http.params["pool"] not in get(http, "/v1/pools")["pools"]


def test_pages_load_nothing_from_elsewhere(http):
    assert "default-src 'none'" in http.get("/").headers["content-security-policy"]
    assert http.get("/redoc").status_code == 404


class Unreachable:
    async def submit(self, records, by=None):
        raise Down("Kafka does not answer.")

    async def events(self, pool, after):
        yield await self.submit([])

    async def tokens(self):
        return {}

    async def pools(self):
        return []

    async def ready(self):
        return False


def test_services_that_are_down_give_503():
    http = TestClient(
        create_app(Unreachable(), "secret"), headers={"authorization": "Bearer secret"}
    )
    for answer in http.post("/v1/commands", json=OAK), http.get("/v1/events"):
        assert (answer.status_code, answer.json()) == (503, {"detail": "Kafka does not answer."})
    assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 503)


def test_a_token_guards_all_but_the_consoles_files_and_health():
    http = TestClient(create_app(Unreachable(), "secret"), "http://moorage.example")
    for path in "/v1/pools", "/metrics":
        for given, status in (b"", 401), (b"Bearer \xe9", 401), (b"bearer secret", 200):
            assert http.get(path, headers={"authorization": given}).status_code == status
    for path in "/", "/static/main.js", "/healthz", "/openapi.json":
        assert http.get(path).status_code == 200


def test_a_try_that_needs_the_solver_gives_the_plan_that_place_would(http):
    commands, large = tight(1, 12, 0.85), JOBS["make room"]
    pool = Harness(*commands)
    with pytest.raises(NeedsSolver):
        try_place(pool.pool.placer.selector, read_command(json.dumps(large).encode(), ()), False)
    http.post("/v1/commands", json=commands)
    tried = http.post("/v1/try", json=large).json()
    made = [event for event in pool.send(large) if event["type"] == "move_started"]
    assert tried["exact"] and len(tried["moves"]) == len(made) > 1
