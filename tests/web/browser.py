"""The console in headless Chromium, and a day's work in it that any server must allow."""

import time
from contextlib import contextmanager
from urllib.parse import urlencode

import httpx
from playwright.sync_api import expect, sync_playwright

from moorage.client import sign_in
from moorage.client.local_servers import find_server
from moorage.client.owner import OwnerToken
from moorage.model.principals import digest_of, new_secret
from moorage_schemas.commands.tokens import ACCESS_POOL
from tests.stack.process import require
from tests.support.harness import adopt, node, place
from tests.support.hosts import do

PATIENCE_MS = 90_000
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    """Not for longer than a module: Playwright's event loop stops tests from running their own."""
    program = require("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def open_console(browser, url, pool, **options):
    """Fails on an uncaught error, a breach of the security policy, or a request elsewhere."""
    faults = []
    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        context.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        yield Console(context.new_page(), url, pool)
    assert not faults


class Console:
    def __init__(self, page, url, pool):
        self.page, self.url, self.pool = page, url, pool
        self.main, self.dialog = page.locator("main"), page.get_by_role("dialog")
        self.title = self.main.locator("h1")

    def send(self, *commands):
        """As the owner, from elsewhere."""
        answers = self._http("POST", "commands", json=commands)
        assert not [each for each in answers if each["type"] == "rejected"]

    def read(self, path, **query):
        return self._http("GET", path, query)

    def _http(self, method, path, query=None, **options):
        options |= {"params": {"pool": self.pool} | (query or {}), "auth": OwnerToken()}
        answer = httpx.request(method, f"{self.url}/v1/{path}", timeout=90, **options)
        return answer.raise_for_status().json()

    def sign_in(self, role, **scope):
        """With a new token for this pool alone, typed in."""
        secret = new_secret()
        token = {"role": role, "digest": digest_of(secret.encode()), "for_pool": self.pool, **scope}
        self.send(do("token", f"{self.pool}-{role}", pool=ACCESS_POOL, **token))
        self.page.goto(self.url)
        self.page.get_by_label("Token").fill(secret)
        self.page.keyboard.press("Enter")
        self.expect_live()

    def revoke(self, role):
        self.send(do("revoke_token", f"{self.pool}-{role}", pool=ACCESS_POOL))

    def visit(self, **view):
        """By the link that `moorage serve` prints."""
        link = sign_in.link(find_server("127.0.0.1", httpx.URL(self.url).port), time.time())
        query = urlencode({"pool": self.pool} | view)
        self.page.goto(f"{self.url}/?{query}#{httpx.URL(link).fragment}")
        self.expect_live()

    def expect_live(self):
        expect(self.page.locator("#connection")).to_have_text("Live")

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def column(self, number):
        return self.main.locator(f"tbody td:nth-child({number})")

    def tab(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(self.page.locator("[aria-current]")).to_have_text(name)

    def find(self, text):
        """By keyboard, opens the best match."""
        self.page.keyboard.press("/")
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")
        expect(self.title).to_have_text(text)

    def press(self, name, within=None):
        (within or self.main).get_by_role("button", name=name, exact=True).first.click()

    def plan(self, **fields):
        for label, value in fields.items():
            self.dialog.get_by_label(label, exact=True).fill(value)
        self.press("Show plan", self.dialog)

    def apply(self, expected):
        expect(self.dialog.locator("#plan")).to_contain_text(expected)
        self.dialog.locator("#apply").click()
        expect(self.dialog).to_be_hidden()


def an_operators_day(console):
    """By mouse."""
    main, dialog = console.main, console.dialog
    console.send(node("a", cpu=8), node("b", cpu=8), adopt("db", "a", {"cpu": 4}))
    console.sign_in("operator")

    console.press("Place work")
    console.plan(Name="web", Members="2")
    console.apply("start 2 members")
    expect(console.title).to_have_text("web")
    console.press("Scale")
    console.plan(Members="1")
    expect(dialog).to_contain_text("web[1]")
    console.apply("stop 1 member")
    console.press("Resize")
    console.plan(cpu="2")
    console.apply("each of 2 cpu")
    expect(console.card("Each member")).to_contain_text("cpu2")
    console.press("Stop")
    console.apply("web would have 1 stopped")
    console.press("Start")
    console.apply("start 1 member")
    expect(console.card("History")).to_contain_text("stopped web")

    console.page.get_by_label("Search").fill("DB")
    expect(console.card("Requests")).to_contain_text("dbrunningon a")
    console.card("Requests").get_by_role("link", name="a", exact=True).click()
    console.press("Cordon")
    console.apply("No member would start, stop or move")
    expect(main.locator(".page-head")).to_contain_text("cordoned")
    console.press("Move")
    expect(dialog.get_by_label("To the node")).to_have_value("b")
    console.plan(**{"To the node": "nowhere"})
    expect(dialog).to_contain_text("This would be refused. The pool has no node 'nowhere'.")
    console.press("Cancel", dialog)
    console.press("Drain")
    expect(dialog).to_contain_text("dbab")
    assert not console.read("moves")["items"]
    console.send(do("configure", move_timeout=0.001))
    console.apply("This would move")
    expect(main.locator(".page-head")).to_contain_text("draining")

    console.tab("Overview")
    stalled = main.locator(".case", has_text="db on a Nobody knows")
    console.press("It arrived", stalled)
    console.apply("")
    expect(stalled).to_have_count(0)
    assert console.read("request", id="db")["members"][0]["node"] == "b"
    console.tab("Trends")
    expect(main).to_contain_text("booked 6")


def a_members_day(console):
    """By keyboard."""
    main, dialog, keys = console.main, console.dialog, console.page.keyboard
    console.send(
        node("a", cpu=8),
        place("theirs", tenant="blue", tags=["their-tag"]),
        place("their-giant", {"cpu": 99}, tenant="blue"),
        place("giant", {"cpu": 9}, tenant="red"),
    )
    console.sign_in("member", tenant="red")
    expect(console.title).to_have_text("Work of red")
    expect(main).not_to_contain_text("their")
    expect(main.get_by_role("button")).to_have_text(["Place work"])

    def press(name):
        """Tabs until that button has the focus."""
        button = main.get_by_role("button", name=name, exact=True).first
        expect(button).to_be_visible()
        for _ in range(60):
            if button.evaluate("button => button === document.activeElement"):
                return keys.press("Enter")
            keys.press("Tab")
        raise AssertionError(f"Tab never reached {name}")

    def apply(expected):
        expect(dialog.locator("#plan")).to_contain_text(expected)
        keys.press("Tab")
        expect(dialog.locator("#apply")).to_be_focused()
        keys.press("Enter")
        expect(dialog).to_be_hidden()

    console.find("giant")
    expect(console.card("Why it waits")).to_contain_text("An operator could")
    press("Preview")
    apply("giant would have 1 running")
    expect(console.card("Members")).to_contain_text("0arunning")
    press("Scale")
    keys.type("2\n")
    expect(dialog).to_contain_text("1 running, 1 waiting")
    keys.press("Escape")
    press("Stop")
    apply("stop 1 member")

    keys.press("/")
    keys.type("their")
    expect(main).to_contain_text("Nothing in this pool matches “their”")
    own = {"Requests": "giant", "Nodes": "Yours", "Trends": "wait", "History": "stopped giant"}
    for name, words in own.items():
        console.page.get_by_role("navigation").get_by_role("link", name=name).press("Enter")
        expect(main).to_contain_text(words)
        expect(main).not_to_contain_text("their")
    console.page.goto(f"{console.url}/?request=theirs")
    expect(main).to_contain_text("no such request")

    console.find("giant")
    press("Start")
    expect(dialog).to_contain_text("start 1 member")
    console.revoke("member")
    expect(console.page.get_by_label("Token")).to_be_focused()
    expect(console.page.locator("body")).not_to_contain_text("giant", use_inner_text=True)
    assert console.page.title() == "Moorage"
