from xml.etree import ElementTree

import pytest

from moorage.formats.batch_file import Booking
from moorage.formats.gantt import PLOT, gantt


def drawn(*bookings):
    """The bars by their tooltips, the names on them, and all other text."""
    chart = ElementTree.fromstring(gantt([Booking(*each) for each in bookings], []))
    bars = {rect[0].text: rect for rect in chart.iterfind("{*}rect") if len(rect)}
    texts = chart.findall("{*}text")
    names = [text.text for text in texts if text.get("class") == "name"]
    return bars, names, [text.text for text in texts if not text.get("class")]


@pytest.mark.parametrize("ready", [(0, 0), (1798905600, 1798905600), (0, 1e6), (1e6, 1e12)])
def test_ready_times_do_not_squeeze_the_bars(ready):
    first, second = ready
    bars, names, _ = drawn(("a", "oak", first, first + 10), ("b", "elm", second, second + 20))
    short, long = sorted(float(bar.get("width")) for bar in bars.values())
    assert long > PLOT / 2
    assert long / short == pytest.approx(2, rel=0.001)
    assert sorted(names) == ["a", "b"]


def test_a_tooltip_keeps_the_digits_of_a_late_time():
    bars, _, _ = drawn(("a", "oak", 1798905600.25, 1798905600.75))
    assert [*bars] == ["a on oak, from 1,798,905,600.25 to 1,798,905,600.75"]


def test_long_names_can_be_told_apart():
    task, machine = "nightly-render-of-scene-{:03}-final", "compute.production.example.com-{}-west"
    bookings = [(task.format(n), machine.format(n % 2), n // 2, n // 2 + 1) for n in range(24)]
    _, names, others = drawn(*bookings)
    assert len(set(names)) == 24
    assert machine.format(0) + machine.format(1) in "".join(others)


def test_a_name_lets_the_pointer_through_to_its_bar():
    assert ".name { fill: #fff; pointer-events: none; }" in gantt([Booking("a", "m", 0, 1)], [])


@pytest.mark.parametrize("times", [[(0, 0)], [(5, 5)], [(1, 1), (9, 9)], [(0, 1e-9), (7, 7)]])
def test_tasks_that_take_no_time_are_drawn(times):
    bars, _, _ = drawn(*((f"t{n}", "oak", *each) for n, each in enumerate(times)))
    assert len(bars) == len(times)
