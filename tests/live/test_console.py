"""The console, on Kafka and Redis."""

from tests.stack.process import wait_until
from tests.web.browser import a_members_day, an_operators_day, chromium, open_console


def test_a_days_work_and_its_trends(shared_stack):
    url = shared_stack.start_web()
    with chromium() as browser:
        for day in an_operators_day, a_members_day:
            with open_console(browser, url, day.__name__) as console:
                day(console)
    console.pool = an_operators_day.__name__
    wait_until(lambda: len(console.read("trends")["points"]) > 1, "a stored sample", 120)
    assert console.read("trends")["points"][0]["capacity"]["cpu"] > 0
