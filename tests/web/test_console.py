"""The console in headless Chromium, against a real `moorage serve`."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.harness import adopt, configure, node, place, rule
from tests.support.hosts import do
from tests.support.usage import HOT, host, usage, vm
from tests.web.browser import Console, a_members_day, an_operators_day, chromium, open_console

pytestmark = pytest.mark.live

MARKUP = "<script>alert(1)</script><img src=x>&#?'\""
TABS = "Requests", "Nodes", "Tenants", "Moves", "Use", "Trends", "History", "Overview"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, shared_server, request):
    with open_console(browser, shared_server, request.node.name[5:25]) as console:
        yield console


@pytest.mark.parametrize("day", [an_operators_day, a_members_day])
def test_a_days_work(console, day):
    console.pool = day.__name__
    day(console)


def test_an_empty_pool_says_how_to_add_a_node_and_then_shows_it(console):
    console.pool = "Bob's lab"
    console.visit()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    advice = console.main.locator("pre").inner_text()
    environment = os.environ | {"PATH": path, "MOORAGE_URL": console.url}
    subprocess.run(advice, shell=True, check=True, env=environment)
    expect(console.card("Capacity")).to_contain_text("0 B of 32 GiB")

    console.send(node("n", cpu=3) | {"pool": "elsewhere"})
    console.page.reload()
    console.page.get_by_label("Pool").select_option("elsewhere")
    expect(console.card("Capacity")).to_contain_text("0 of 3")
    assert console.page.url.endswith("pool=elsewhere")


def test_a_sorted_and_filtered_table_outlasts_a_link_back_and_a_reload(console):
    page, names = console.page, console.column(1)
    console.send(*(node(f"n{n}", {"rack": f"r{n % 2}"}, cpu=16, memory="64Gi") for n in range(120)))
    console.send(adopt("a", "n77", {"cpu": 16}), adopt("b", "n91", {"memory": "70Gi"}))
    console.visit()
    page.get_by_role("application").press("End")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(console.title).to_have_text("n117")

    console.tab("Nodes")
    expect(console.column(4).nth(0)).to_have_text("109%memory")
    expect(console.column(4).nth(1)).to_have_text("100%cpu")
    console.main.get_by_role("link", name="cpu").press("Enter")
    expect(names.first).to_have_text("n77")
    expect(console.main.get_by_role("link", name="cpu")).to_be_focused()
    page.get_by_label("Filter by name or label").press_sequentially("rack=r1")
    expect(console.main).to_contain_text("1–50 of 60")  # noqa: RUF001
    page.get_by_role("link", name="Next").click()
    expect(names).to_have_count(10)
    rows = names.all_inner_texts()
    names.first.get_by_role("link").click()
    expect(console.title).to_have_text(rows[0])
    for come_back in page.go_back, page.reload:
        come_back()
        expect(names).to_have_text(rows)
        expect(page.get_by_label("Filter by name or label")).to_have_value("rack=r1")


def test_a_plan_is_marked_old_or_else_done_as_shown(console):
    dialog, note = console.dialog, console.dialog.get_by_role("alert")
    console.send(*(node(name, cpu=8) for name in "abc"), *(adopt(f"w{n}", "a") for n in range(6)))
    console.visit()
    console.press("Rebalance")
    console.plan()
    expect(dialog).to_contain_text("move 4 members")
    dialog.get_by_label("Goal").select_option("consolidate")
    expect(note).to_contain_text("made for other choices")
    expect(dialog.locator("#apply")).to_be_disabled()

    dialog.get_by_label("Goal").select_option("balance")
    console.plan()
    expect(dialog.locator("#apply")).to_be_enabled()
    console.send(do("move", "w5", to="b"), do("move_done", move=1))
    expect(note).to_contain_text("the pool has changed")
    expect(dialog.locator("#apply")).to_be_disabled()

    console.plan(**{"Most moves": "2"})
    expect(dialog).to_contain_text("move 2 members")
    shown = dialog.locator("table").last.locator("tbody tr").all_text_contents()
    console.apply("move 2 members")
    moves = console.read("moves")["items"]
    assert [each["id"] + each["from"] + each["to"] for each in moves] == shown


def test_a_hot_node_is_cooled_and_an_oversized_request_resized(console):
    console.send(host("a"), host("b"), *(vm(name, name[0]) for name in HOT), usage(**HOT))
    console.visit()
    hot = console.main.locator(".concern", has_text="a Its work uses 130% of its cpu")
    console.press("Rebalance", hot)
    expect(console.dialog).to_contain_text("Demand expected to go unserved")
    console.apply("a3aba uses 10.4 of its 8 cores")
    assert "10.4 of its 8" in console.read("history", id="a3")["items"][-1]["why"]

    console.tab("Use")
    console.page.get_by_label("Measured for").select_option("any time")
    console.press("Resize", console.main.get_by_role("row").filter(has_text="b1"))
    console.apply("b1 would have 1 running")
    assert console.read("request", id="b1")["resources"]["cpu"] < 4


def test_a_fix_that_states_a_fact_waits_until_the_operator_has_seen_it(console):
    dialog = console.dialog
    console.send(node("a", cpu=2), place("w", {"cpu": 2}), place("late", {"cpu": 2}))
    console.visit(request="late")
    console.press("Preview", console.main.locator(".row", has_text="Add 1 node"))
    console.plan()
    expect(dialog.locator("#plan")).to_be_empty()
    expect(dialog.locator("#apply")).to_be_disabled()
    dialog.get_by_label("I have seen that this is already so").check()
    console.plan()
    console.apply("late would have 1 running")
    expect(console.card("Members")).to_contain_text("running")


def test_the_pages_of_a_node_and_a_request_say_what_is_wrong_with_them(console):
    console.send(
        *(node(name, cpu=4) for name in "ab"), adopt("w", "a"), configure(move_timeout=0.001)
    )
    console.send(do("move", "w", to="b"), adopt("huge", "b", {"cpu": 5}))
    trouble = console.card("Needs attention")
    console.visit(node="b")
    expect(trouble).to_contain_text("It has booked 6 of 4 cpu")
    trouble.get_by_role("link", name="w", exact=True).click()
    expect(console.title).to_have_text("w")
    console.press("It did not", trouble)
    console.apply("")
    expect(trouble).to_have_count(0)
    assert console.read("request", id="w")["members"][0]["node"] == "a"


def test_markup_stays_text_on_every_screen_and_a_hopeless_repair_says_what_remains(console):
    main, apart = console.main, {"tags": [MARKUP], "rules": [rule("anti_affinity", MARKUP)]}
    console.pool = MARKUP
    console.send(
        node(MARKUP, {MARKUP: MARKUP}, cpu=4, constructor=1),
        *(adopt(MARKUP + n, MARKUP, tenant=MARKUP, meta={MARKUP: MARKUP}, **apart) for n in "12"),
        place("late", {"cpu": 9}),
        do("report", node=MARKUP, running=[{"id": MARKUP}]),
    )
    console.visit()
    console.press("Repair")
    expect(console.dialog).to_contain_text("No move would help.")
    expect(console.dialog).to_contain_text(f"would remain{MARKUP}2 on {MARKUP} Its rule")
    expect(console.dialog.locator("#apply")).to_be_disabled()
    console.press("Cancel", console.dialog)
    for name in TABS:
        console.tab(name)
        assert (MARKUP in main.text_content()) == (name not in ("Moves", "Use", "Trends"))
        assert not console.page.locator("body script, main img").count()
    for name in f"{MARKUP}1", MARKUP:
        console.find(name)
        assert not console.page.locator("body script, main img").count()


def test_on_a_phone_a_tapped_node_is_in_view_and_no_screen_is_too_wide(browser, shared_server):
    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
    with open_console(browser, shared_server, "phone", **phone) as console:
        name = "a-host-with-a-very-long-name." * 3
        console.send(node(name, cpu=8), place(name, tenant=name), place("late", {"cpu": 9}))
        console.visit()
        console.page.locator("canvas").tap(position={"x": 15, "y": 35})
        expect(console.title).to_have_text(name)
        expect(console.card("Resources")).to_be_in_viewport()
        for tab in TABS:
            assert console.page.evaluate("document.documentElement.scrollWidth") == 360
            console.tab(tab)


def test_one_slow_read_does_not_freeze_the_screen(console):
    def slowly(route):
        route.fulfill(response=route.fetch(), headers={"server-timing": "cpu;dur=60000"})

    console.page.route("**/v1/tables/nodes*", slowly, times=1)
    console.send(node("a", cpu=1))
    console.visit(view="nodes")
    console.send(node("b", cpu=1))
    expect(console.column(1)).to_have_text(["a", "b"])


def test_more_tabs_than_a_browser_has_connections_all_stay_live(console):
    console.send(node("a", cpu=1))
    tabs = [Console(console.page.context.new_page(), console.url, console.pool) for _ in range(7)]
    for tab in tabs:
        tab.visit(view="nodes")
    console.send(node("b", cpu=1))
    for tab in tabs:
        expect(tab.column(1)).to_have_text(["a", "b"])


@pytest.mark.parametrize("scope", [{"role": "viewer"}, {"role": "agent", "node": "a"}])
def test_a_token_that_may_not_act_is_offered_nothing(console, scope):
    console.pool += scope["role"]
    console.send(node("a", cpu=1), place("own"), place("far", {"cpu": 9}))
    console.sign_in(**scope)
    expect(console.main).to_contain_text("own" if "node" in scope else "far")
    for name in "own", "a":
        console.find(name)
        expect(console.main.get_by_role("button")).to_have_count(0)


def test_signing_in_to_imported_clusters_and_losing_the_server(browser, serve):
    server = serve()
    with open_console(browser, server.url, "east") as console:
        page, alert = console.page, console.page.get_by_role("alert")
        far = node("pve1", cpu=1), adopt("vm:100", "pve1", meta={"name": "payroll"})
        console.send(node("a", cpu=1), *(each | {"pool": "west"} for each in far))
        page.goto(link := server.stdout.readline().split()[-1])
        console.expect_live()
        assert page.url == f"{server.url}/?pool=east"
        page.get_by_label("Search").fill("payroll")
        expect(console.card("Requests in west")).to_contain_text("vm:100 payrollrunningon pve1")
        console.main.get_by_role("link", name="pve1").click()
        expect(console.card("Work")).to_contain_text("vm:100 payroll")
        expect(page.get_by_label("Pool")).to_have_value("west")

        console.press("Sign out", page)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(alert).to_have_text("The server refused that token.")
        page.goto(link)
        expect(alert).to_contain_text("used or out of date")

        console.sign_in("operator")
        server.kill()
        server.wait()
        expect(alert).to_contain_text("The server cannot be reached. This is the pool as it was at")
        console.press("Rebalance")
        console.plan()
        expect(console.dialog).to_contain_text("The server cannot be reached.")
        serve("--port", str(urlsplit(server.url).port))
        console.send(node("b", cpu=1))
        expect(page.locator("#status")).to_contain_text("2 open")
        expect(page.locator("#lost")).to_be_hidden()
