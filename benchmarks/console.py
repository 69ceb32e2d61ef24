"""The console on a large pool: how soon it answers, and what an open one costs placement.

It runs a real `moorage serve` and Chromium. Each figure also has their processor time, which other
load on the machine hardly changes. Placement is timed with and without a console by turns.
"""

import os
import re
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import orjson
import psutil

from benchmarks import workloads
from benchmarks.measure import report
from moorage.model.principals import new_secret
from tests.stack import Process
from tests.stack.services import MOORAGE
from tests.web.browser import chromium

NODES, MEMBERS, ARRAY, TRIES, TABS = 5000, 50_000, 1000, 3, 6
ROUNDS, ROUND_SECONDS = (int(os.environ.get("MOORAGE_CONSOLE_ROUNDS", 4)), 20)
SCREENS = {
    "overview": "",
    "nodes": "view=nodes",
    "requests": "view=requests",
    "requests by use": "view=requests&sort=used&resource=cpu",
    "a request": "request=w7",
}
SEARCHES = "w39999", "w", "n49", "rack", "nothing-has-this"


class Site:
    def __init__(self, url, pid, token):
        self.url, self.token, self._server = url, token, psutil.Process(pid)
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)

    def send(self, commands):
        for start in range(0, len(commands), ARRAY):
            body = orjson.dumps(commands[start : start + ARRAY])
            answer = self._http.post("/v1/commands", content=body).raise_for_status()
            if b'"rejected"' in answer.content:
                raise SystemExit(f"A command was rejected: {answer.text[:300]}")

    def timed(self, work):
        """Its seconds, the server's processor seconds meanwhile, and its result."""
        began, before = time.perf_counter(), sum(self._server.cpu_times()[:2])
        result = work()
        return time.perf_counter() - began, sum(self._server.cpu_times()[:2]) - before, result


def browser_seconds():
    """By process, since they come and go."""
    own = (each for each in psutil.Process().children(recursive=True) if "chrom" in each.name())
    return {each.pid: sum(each.cpu_times()[:2]) for each in own}


def fill(site):
    """A fifth of the members have a rule, and all report their use."""
    work = workloads.plain(MEMBERS * 4 // 5) + workloads.anti_affine(MEMBERS // 5, "g")
    site.send(workloads.nodes(NODES))
    site.send([each | {"tenant": f"t{n % 150}"} for n, each in enumerate(work)])
    members = [
        {"id": each["id"], "index": index, "cpu": 0.5, "memory": "1Gi"}
        for each in work
        for index in range(each.get("count", 1))
    ]
    for start in range(0, MEMBERS, ARRAY):
        site.send([{"type": "usage", "members": members[start : start + ARRAY]}])


@contextmanager
def tab(browser, site):
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(120_000)
        context.add_init_script(f"sessionStorage.setItem('moorage.token', '{site.token}')")
        yield context.new_page()


def load(page, site, view=""):
    page.goto(f"{site.url}/?{view}")
    page.wait_for_selector("[data-connection=live]")


def time_screens(page, site):
    def show(name, work, prepare):
        times = []
        for _ in range(TRIES):
            prepare()
            before = browser_seconds()
            wall, server, _ = site.timed(work)
            browser = sum(now - before.get(pid, 0) for pid, now in browser_seconds().items())
            times.append((wall, server, browser))
        wall, server, browser = map(median, zip(*times, strict=True))
        report(name, f"{wall:.2f} s; the server used {server:.2f} s and Chromium {browser:.2f} s")

    def search(text):
        page.get_by_label("Search").fill(text)
        page.wait_for_selector("main:not([aria-busy]) h1:text-is('Search')")

    def change():
        site.send([{"type": "node", "id": "n0", "labels": {"seen": str(time.time())}}])

    for name, view in SCREENS.items():
        show(f"load {name}", lambda view=view: load(page, site, view), change)
    for text in SEARCHES:
        show(f"search {text}", lambda t=text: search(t), lambda: load(page, site, "view=moves"))


def time_tabs(page, site):
    tabs, times = [page, *(page.context.new_page() for _ in range(TABS - 1))], []
    for each in tabs:
        load(each, site, "view=nodes&q=new")
    for number in range(TRIES):
        site.send([{"type": "node", "id": f"new{number}", "capacity": {"cpu": 1}}])
        began = time.perf_counter()
        for each in tabs:
            each.wait_for_selector(f"a:text-is('new{number}')")
        times.append(time.perf_counter() - began)
    for each in tabs[1:]:
        each.close()
    report(f"a new node shows in {TABS} tabs", f"{median(times):.2f} s")


def time_placement(page, site):
    places = workloads.plain(ARRAY // 2, "x")
    batch = [*places, *map(workloads.release, places)]

    def place(commands, pause):
        count, end = 0, time.monotonic() + ROUND_SECONDS
        while time.monotonic() < end:
            site.send(commands)
            count += len(commands)
            time.sleep(pause)
        return count

    def by_turns(commands, pause):
        for number in range(ROUNDS):
            taken = {}
            for is_open in sorted((False, True), reverse=bool(number % 2)):
                load(page, site) if is_open else page.goto("about:blank")
                taken[is_open] = site.timed(lambda: place(commands, pause))
            yield taken[False], taken[True]

    trickle = list(by_turns([places[0], workloads.release(places[0])], 0.25))
    extra = sum(b[1] / b[0] - a[1] / a[0] for a, b in trickle) / ROUNDS
    report("an open overview of a pool that keeps changing", f"{extra:.1%} of a core")
    rounds = list(by_turns(batch, 0))
    for clock, name in enumerate(("the clock", "the server's processor time")):
        ratios = ((b[2] / b[clock]) / (a[2] / a[clock]) for a, b in rounds)
        report(f"placement's rate beside it, by {name}", f"{median(ratios):.1%}")


def main():
    token = new_secret()
    with TemporaryDirectory() as folder:
        words = [MOORAGE, "serve", "--port", "0", "--token", token, "--data", f"{folder}/data.db"]
        serve = Process(words, Path(folder, "serve.log"))
        serve.start()
        try:
            address = re.compile(r"http://[\d.]+:\d+(?=\s)")
            serve.wait_for(lambda: address.search(serve.output()))
            site = Site(address.search(serve.output())[0], serve.pid, token)
            fill(site)
            with chromium() as browser, tab(browser, site) as page:
                time_screens(page, site)
                time_tabs(page, site)
                if ROUNDS:
                    time_placement(page, site)
        finally:
            serve.kill()


if __name__ == "__main__":
    main()
