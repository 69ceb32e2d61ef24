"""The dashboard in headless Chromium, against a real `moorage serve`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from moorage.client import sign_in
from moorage.client.local_servers import find_server
from moorage.client.owner import OwnerToken
from moorage.model.principals import digest_of
from tests.stack.process import require

pytestmark = pytest.mark.live
expect.set_options(timeout=20_000)

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MARKUP = "<script>alert(1)</script><img src=x>&#?'\""


# Not for the session: Playwright's event loop would stop later tests from running their own.
@pytest.fixture(scope="module")
def browser():
    program = require("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails its test on an uncaught error or a breach of the content security policy."""
    faults = []
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        yield page
    assert not faults


def send(url, *commands):
    answers = httpx.post(f"{url}/v1/commands", json=commands, timeout=60, auth=OwnerToken())
    assert not [
        answer for answer in answers.raise_for_status().json() if answer["type"] == "rejected"
    ]


def node(name, **fields):
    return {"type": "node", "id": name, "capacity": {"cpu": 8}} | fields


def place(name, cpu, **fields):
    return {"type": "place", "id": name, "resources": {"cpu": cpu}} | fields


def link_to(url):
    return sign_in.link(find_server("127.0.0.1", urlsplit(url).port), time.time())


def visit(page, url):
    page.goto(f"{url}#{urlsplit(link_to(url)).fragment}")
    expect(page.locator("#connection")).to_have_text("Live")


def picture(page):
    return page.evaluate(
        """async () => {
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            return document.querySelector("canvas").toDataURL();
        }"""
    )


def test_an_empty_pool_says_how_to_add_a_node_and_then_shows_it(page, served):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, f"{served}/?pool=Bob's lab")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    advice = page.locator("#empty pre").inner_text()
    environment = os.environ | {"PATH": path, "MOORAGE_URL": served}
    subprocess.run(advice, shell=True, check=True, env=environment)
    expect(page.locator("#empty")).to_be_hidden()
    expect(page.locator("#status")).to_contain_text("0 B of 32 GiB")

    send(served, node("elsewhere"))
    page.reload()
    expect(page.locator("#connection")).to_have_text("Live")
    page.locator("#pool").focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#status")).not_to_contain_text("32 GiB")
    expect(page.locator("#status")).to_be_visible()
    expect(page.locator("#pool")).to_be_focused()
    assert page.url.endswith("pool=default")
    assert all(url.startswith(served) for url in asked)


def test_stopped_work_and_drift_have_panels(page, served):
    report = {"type": "report", "node": "a", "running": [{"id": MARKUP}]}
    send(served, node("a"), place("db", 1, count=2), {"type": "stop", "id": "db"}, report)
    visit(page, served)
    expect(page.locator("#status")).to_contain_text("Stopped2")
    expect(page.locator("#drift")).to_contain_text(f"a{MARKUP}unbooked")
    page.locator("#stopped .link").click()
    expect(page.locator("#detail")).to_contain_text("0 waiting, 2 stopped")
    page.locator("#drift .link").click()
    expect(page.locator("#detail")).to_contain_text("Stoppeddbdb[1]Drift")


def test_an_operator_looks_into_nodes_waiting_work_a_plan_and_moves(page, served):
    disk = {"id": "d1", "kind": "ssd", "capacity": {"vdisks": 2}}
    send(
        served,
        node("a", labels={"rack": "r1", "zone": "z"}, devices=[disk]),
        place("web", 2, count=4, tenant="shop"),
        node("b", labels={"rack": "r2", "zone": "z"}),
        place("huge", 64),
    )
    visit(page, served)
    detail = page.locator("#detail")
    expect(page.locator("#tenants")).to_contain_text("shop50.0% of cpu")

    page.locator("#map").press("ArrowRight")
    for text in "rack=r1", "d1ssd", "Work (4)", "web[3]":
        expect(detail).to_contain_text(text)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#readout")).to_have_text("b: 0% used, open")
    expect(detail).to_contain_text("No work runs here.")
    page.locator("canvas").click(position={"x": 15, "y": 35})
    expect(detail.locator("h2")).to_have_text("a")

    by_rack = picture(page)
    with page.expect_response("**/v1/map*by=zone"):
        page.get_by_label("Group by").select_option("zone")
    page.get_by_role("button", name="huge").press("Enter")
    expect(detail).to_contain_text("2 of 2 nodes")
    expect(detail).to_contain_text("What would let it start")
    assert picture(page) != by_rack
    send(served, {"type": "release", "id": "huge"})
    expect(detail).to_contain_text("no longer in the pool")

    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#plan")).to_contain_text("2 moves of 4 cpu")
    assert httpx.get(f"{served}/v1/moves", auth=OwnerToken()).json()["items"] == []

    send(served, {"type": "move", "id": "web", "index": 1, "to": "b"})
    expect(page.locator("#moves button")).to_have_text(["web[1]", "a", "b"])


def test_markup_in_any_name_stays_text(page, served):
    commands = [node(MARKUP, labels={"rack": MARKUP}), place(MARKUP, 5, tenant=MARKUP)]
    commands.append(place(f"{MARKUP}2", 5))
    send(served, *commands, node("n", pool=MARKUP))
    visit(page, served)
    page.locator("#map").press("Home")
    for panel in "#detail", "#waiting", "#tenants", "#pool", "#readout":
        expect(page.locator(panel)).to_contain_text(MARKUP)
    page.locator("#waiting button").click()
    expect(page.locator("#detail h2")).to_have_text(f"{MARKUP}2")
    expect(page.locator("body script, main img")).to_have_count(0)


def test_a_large_pool_is_searchable_marked_and_read_at_a_bounded_rate(page, served):
    send(served, *(node(f"n{i}", labels={"rack": f"r{i // 40}"}) for i in range(5000)))
    visit(page, served)
    page.locator("#map").press("End")
    expect(page.locator("#detail h2")).to_have_text("n4999")
    page.get_by_label("Find a node").fill("N1234")
    page.keyboard.press("Enter")

    pictures = set()
    for command, state in ("uncordon", "open"), ("cordon", "cordoned"), ("node_down", "down"):
        send(served, {"type": command, "node": "n1234"})
        expect(page.locator("#readout")).to_have_text(f"n1234: 0% used, {state}")
        pictures.add(picture(page))
    page.emulate_media(color_scheme="dark")
    assert len(pictures | {picture(page)}) == 4

    for i in range(30):
        send(served, place(f"job{i}", 1))
    expect(page.locator("#status")).to_contain_text("Running30")
    reads = page.evaluate(
        """performance.getEntriesByType("resource")
            .filter((each) => each.name.includes("/v1/status")).map((each) => each.startTime)"""
    )
    assert len(reads) - 1 <= (reads[-1] - reads[0]) / 1000


def test_a_lost_connection_is_announced_and_recovered(page, serve):
    server = serve()
    send(server.url, node("a"))
    visit(page, server.url)
    server.kill()
    server.wait()
    expect(page.get_by_role("alert")).to_contain_text("The connection to Moorage is lost.")
    expect(page.locator("#status")).to_contain_text("1 open")

    serve("--port", str(urlsplit(server.url).port))
    expect(page.locator("#connection")).to_have_text("Token needed")
    visit(page, f"{server.url}/")
    expect(page.locator("#lost")).to_be_hidden()
    send(server.url, node("b"))
    expect(page.locator("#status")).to_contain_text("2 open")


def test_the_printed_link_signs_in_once_and_leaves_the_address(page, serve):
    server = serve()
    page.goto(link := server.stdout.readline().split()[-1])
    expect(page.locator("#connection")).to_have_text("Live")
    assert page.url == f"{server.url}/"
    page.evaluate("sessionStorage.clear()")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("used or out of date")


@pytest.mark.parametrize(
    "scope", [{"role": "member", "tenant": "red"}, {"role": "agent", "node": "a"}]
)
def test_a_lesser_token_gets_its_own_pool_and_work(page, served, scope):
    token = {"type": "token", "pool": "moorage.access", "id": "ci", "digest": digest_of(b"sesame")}
    work = node("a"), place("own", 1, tenant="red"), place("theirs", 64, tenant="blue")
    send(served, token | scope | {"for_pool": "lab"}, *(each | {"pool": "lab"} for each in work))
    page.goto(served)
    page.locator("#token").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("Live")
    page.locator("#map").press("Home")
    expect(page.locator("#detail")).to_contain_text("Work (1)own")
    expect(page.locator("#preview")).to_be_hidden()
    expect(page.locator("main")).not_to_contain_text("theirs")


def test_a_token_is_asked_for_once_and_stays_out_of_addresses(page, serve):
    token, asked = "a-token-for-this-test-only", []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(serve("--token", token).url)
    page.locator("#token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The server refused that token.")
    page.locator("#token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("Live")
    page.reload()
    expect(page.locator("#connection")).to_have_text("Live")
    assert not [url for url in asked if token in url]
