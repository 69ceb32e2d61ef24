"""Tokens and roles on a real server."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing

import httpx
import pytest

from moorage.model.principals import Principal, digest_of, new_secret
from moorage.web import turns
from moorage_schemas.commands.tokens import ACCESS_POOL
from tests.support.harness import node, place
from tests.web.conftest import servers

OWNER, MARK = "the-owners-token", "s3cret"
EVERYONE = {"admin", "operator", "viewer", "member", "agent", "confined"}
OF_A_POOL = EVERYONE - {"confined"}
ROUTES = {
    **dict.fromkeys(("/v1/commands", "/v1/pools", "/v1/whoami"), EVERYONE),
    **{
        f"/v1/{name}": OF_A_POOL
        for name in "events status nodes node requests request moves map history snapshot".split()  # noqa: SIM905
    },
    "/v1/events/page": OF_A_POOL,
    **dict.fromkeys(
        ("/v1/try", "/v1/why", "/v1/tenants", "/v1/top", "/v1/oversized"), OF_A_POOL - {"agent"}
    ),
    **dict.fromkeys(("/v1/pulse", "/v1/search", "/v1/attention"), OF_A_POOL),
    **dict.fromkeys(("/v1/tables/nodes", "/v1/tables/requests"), OF_A_POOL),
    **dict.fromkeys(("/v1/tables/tenants", "/v1/trends", "/v1/preview"), OF_A_POOL - {"agent"}),
    "/v1/apply": OF_A_POOL - {"agent"},
    "/v1/destinations": {"admin", "operator", "viewer"},
    "/v1/maintenance": {"admin", "operator", "viewer"},
    "/v1/tokens": {"admin"},
    "/metrics": {"admin", "operator", "viewer"},
}
OPEN_ROUTES = {"/healthz", "/readyz"}


def client(url, token):
    headers = {"authorization": f"Bearer {token}"}
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)


def send(http, command):
    return http.post("/v1/commands", json=command).json()


def create(owner, name, role, **scope):
    secret = new_secret()
    command = {"type": "token", "id": name, "role": role, "digest": digest_of(secret.encode())}
    assert send(owner, command | {"pool": ACCESS_POOL} | scope)["type"] == "accepted"
    return secret


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Blue's `own` runs on a, and the marked tenant's work on b."""
    folder = tmp_path_factory.mktemp("access")
    with servers(folder) as start, client(start("--token", OWNER).url, OWNER) as owner:
        secrets = {role: create(owner, role, role) for role in ("admin", "operator", "viewer")}
        secrets["member"] = create(owner, "blue-ci", "member", tenant="blue")
        secrets["agent"] = create(owner, "a's", "agent", node="a")
        secrets["confined"] = create(owner, "far", "admin", for_pool="far")
        send(owner, [node("a", cpu=1), place("own", tenant="blue"), node("b", cpu=1)])
        with client(owner.base_url, create(owner, f"{MARK}-ci", "member", tenant=MARK)) as other:
            send(other, [place(f"{MARK}{n}", tags=[MARK], ref=MARK, meta={MARK: 1}) for n in "12"])
        yield owner, secrets, folder


def call(http, path, subject="own"):
    params = {"after": 0} if path == "/v1/events" else {"id": subject}
    if path in ("/v1/search", "/v1/destinations"):
        params = {"id": "own", "q": "own" if subject == "own" else MARK[1:-1]}
    if path == "/v1/apply":  # of a plan that is old
        answer = http.post(path, params={"plan": "old"}, json={"type": "stop", "id": subject})
        return 200 if answer.status_code == 409 else answer.status_code, answer.text
    if path in ("/v1/commands", "/v1/try", "/v1/preview"):
        answer = http.post(path, json=place("tried", {"cpu": 9}, wait=False))
        return answer.status_code, answer.text
    if path == "/v1/maintenance":
        answer = http.post(path, json={"nodes": ["a", "b"]})
        return answer.status_code, answer.text
    with http.stream("GET", path, params={} if path == "/v1/history" else params) as answer:
        return answer.status_code, next(answer.iter_text())


def test_every_route_has_a_rule(site):
    assert site[0].get("/openapi.json").json()["paths"].keys() == ROUTES.keys() | OPEN_ROUTES


@pytest.mark.parametrize("path", ROUTES)
def test_a_route_is_open_to_its_roles_alone_and_shows_nothing_of_others(site, path):
    owner, secrets, _ = site
    for role, secret in (secrets | {"stranger": new_secret()}).items():
        with client(owner.base_url, secret) as http:
            subjects = ("a", "b") if path == "/v1/node" else ("own", f"{MARK}2")
            (status, text), (other_status, other) = (call(http, path, each) for each in subjects)
        assert status == (200 if role in ROUTES[path] else 403 if role in secrets else 401), role
        if role not in ("admin", "operator", "viewer"):
            assert MARK not in text + other * (other_status != 404), role
        assert secret not in text


def test_history_says_by_whom_and_a_member_has_its_own(site):
    owner, secrets, _ = site
    assert (
        owner.get("/v1/history", params={"id": f"{MARK}1"}).json()["items"][0]["by"] == f"{MARK}-ci"
    )
    with client(owner.base_url, secrets["member"]) as http:
        page = http.get("/v1/history", params={"node": "a", "limit": 1}).json()
    assert ([(e["id"], e["by"]) for e in page["items"]], page["next"]) == ([("own", "owner")], None)


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_token_that_ends_is_refused_and_its_streams_end(site, ending):
    owner = site[0]
    secret = create(owner, ending, "viewer", **({"expires_in": 600} if ending == "expired" else {}))
    revoke = {"type": "revoke_token", "id": ending, "pool": ACCESS_POOL}
    with client(owner.base_url, secret) as http, http.stream("GET", "/v1/events") as stream:
        assert stream.status_code == 200
        if ending == "revoked":
            send(owner, revoke)
            send(owner, node("late", cpu=0))
        else:  # its life is cut short only now that the stream is open, and in one commit
            same = {"type": "token", "role": "viewer", "digest": digest_of(secret.encode())}
            answers = send(owner, [revoke, revoke | same | {"expires_in": 0.5}])
            assert [each["type"] for each in answers] == ["accepted"] * 2
        assert "late" not in stream.read().decode()
        assert http.get("/v1/status").status_code == 401


def test_only_digests_are_stored_and_none_is_shown(site):
    owner, secrets, folder = site
    with closing(sqlite3.connect(folder / "moorage.db")) as db:
        stored = str(db.execute("SELECT * FROM books").fetchall())
    shown = [
        owner.get(f"/v1/{path}", params={"pool": ACCESS_POOL}).text
        for path in ("tokens", "history")
    ]
    digest = digest_of(secrets["member"].encode())
    assert (digest in stored, secrets["member"] in stored, digest in str(shown)) == (
        True,
        False,
        False,
    )
    listed = {each["id"]: each for each in json.loads(shown[0])["items"]}
    assert (listed["blue-ci"]["tenant"], listed["blue-ci"]["created"] <= time.time()) == (
        "blue",
        True,
    )
    assert owner.get("/v1/pools").json()["pools"] == ["default"]


def test_a_busy_tenant_waits_for_itself_and_holds_up_no_other():
    red, also_red, blue = (Principal(name, "member", name[:3]) for name in ("red", "red2", "blue"))
    order, rota = [], turns.Turns()

    async def use(by, cost, pause):
        async with rota.turn(by, cost):
            order.append(by.name)
            await pause

    async def story():
        done = asyncio.Event()
        calls = (red, turns.UNDER_WAY), (also_red, 1), (blue, turns.UNDER_WAY)
        tasks = [asyncio.create_task(use(by, cost, done.wait())) for by, cost in calls]
        await asyncio.sleep(0)
        done.set()
        await asyncio.gather(*tasks)

    asyncio.run(story())
    assert order == ["red", "blue", "red2"]


def test_a_tenant_has_only_so_many_calls_open(monkeypatch):
    monkeypatch.setattr(turns, "MOST_CALLS", 1)
    red, rota = Principal("red", "member", "red"), turns.Turns()
    with rota.call(red), rota.call(Principal("b", "member", "b")), pytest.raises(turns.Busy):
        rota.call(red).__enter__()
    with rota.call(red):
        pass
