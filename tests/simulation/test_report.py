import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest
from rich.console import Console

from moorage.simulation import plots, report
from moorage.simulation.result import Outage, Result, Waits
from moorage.simulation.summary import Summary

ODD_NAME = '=<b>&"[red]\x1b'
SUMMARY = Summary("<script>", ["<b>\x1b is best."], {"<b>": "<b>\x1b"})


def result(blocked=0, times=(0, 43200, 432000)):
    rising = [index / 4 for index in range(len(times))]
    series = dict.fromkeys(("unevenness", "utilisation", "nodes_in_use", "waiting"), rising)
    series["time"] = list(times)
    sizes = {"cpu=1": Waits(900, 0, 0, 0, 0), "<cpu=8>": Waits(100, blocked, 15, 40, 60)}
    return Result(
        1000, blocked, 0, 1.5, 9, 4, 3 * 2**40, 0.125, 0.5, 7.5, 9, series, 60, 0, sizes, {}
    )


@pytest.fixture
def outcomes():
    return {
        "pack": [result(blocked) for blocked in range(101)],
        ODD_NAME: [result(190)] * 101,
    }


def printed(outcomes, width=80):
    console = Console(file=io.StringIO(), width=width)
    report.print_table(console, outcomes)
    return console.file.getvalue()


def test_json_has_the_median_and_95th_percentile_of_every_figure(outcomes):
    pack, odd = json.loads(json.dumps(report.as_json(outcomes)))["variants"]
    assert pack["blocked"] == {"median": 50, "p95": 95}
    assert (odd["name"], odd["seeds"]) == (ODD_NAME, 101)
    figures = {field for field in Result._fields if not field.startswith("unserved")}
    assert set(pack) == {"name", "seeds", *figures} - {"series", "outages", "span_seconds"}


def test_csv_keeps_every_digit_and_runs_no_formula(outcomes):
    file = io.StringIO()
    report.write_csv(file, outcomes)
    pack, odd = csv.DictReader(io.StringIO(file.getvalue()))
    assert (pack["blocked_median"], pack["blocked_p95"]) == ("50", "95")
    assert pack["memory_moved_bytes_median"] == str(3 * 2**40)
    assert odd["variant"] == "'=<b>&\"[red]\\x1b"


def test_the_table_shows_names_as_text(outcomes):
    text = printed(outcomes)
    assert "50 (95)" in text
    assert "3 TiB" in text
    assert '=<b>&"[red]\\x1b' in text


def test_many_variants_lose_nothing_on_a_narrow_terminal():
    text = printed({f"variant-{index}": [result(7000 + index)] for index in range(9)}, width=60)
    for index in range(9):
        assert f"variant-{index}" in text
        assert f"7,00{index}" in text


def test_the_page_stands_alone_and_shows_names_as_text(outcomes, tmp_path):
    report.write_html(tmp_path / "report.html", SUMMARY, outcomes)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"<script|<b>|\x1b|src=|href=|url\(|@import", page)
    assert "<h1>&lt;script&gt;</h1>" in page
    assert "<td>50 (95)</td>" in page
    assert page.count("<polyline") == 8


def test_the_picture_is_xml_with_bars_to_scale(outcomes, tmp_path):
    report.write_picture(tmp_path / "picture.svg", SUMMARY, outcomes)
    picture = ElementTree.parse(tmp_path / "picture.svg")
    pack, odd = (float(bar.get("width")) for bar in picture.findall(".//{*}g/{*}rect")[:2])
    assert pack / odd == pytest.approx(50 / 190, abs=0.001)
    assert '=<b>&"[red]\\x1b' in [text.text for text in picture.findall(".//{*}tspan")]


@pytest.mark.parametrize("times", [(), (0,), (0, 0.001), (0, 50), (0, 1000), (0, 1e9)])
def test_lines_stay_inside_their_axes(times):
    for plot in plots.timelines({"pack": [result(times=times)]}):
        assert len(plot.lines["pack"]) == len(times) + 1
        assert all(0 <= x <= 1 and 0 <= y <= 1 for x, y in plot.lines["pack"])
        assert len({label for _, label in plot.up}) == len(plot.up) > 1


def test_names_that_differ_only_in_the_middle_are_shown_whole():
    names = [f"adaptive make_room=true patience={n} balance_moves_per_hour=120" for n in (1, 2)]
    bars = plots.headline({name: [result()] for name in names})["Blocked"]
    assert [" ".join(bar.name) for bar in bars] == names


def test_a_failure_is_marked_at_its_time_and_its_losses_are_shown(tmp_path):
    outcomes = {"pack": [result()._replace(outages=[Outage(86400, 2)], lost=7)]}
    for plot in plots.timelines(outcomes):
        assert plot.failures == [(pytest.approx(1 / 5), "2 nodes down after 24 h")]
    assert re.search(r"Members lost +7", printed(outcomes))
    assert "Members lost" not in printed({"pack": [result()]})


def test_moves_are_plotted_only_if_there_were_any():
    assert "Moves" in plots.headline({"pack": [result()]})
    assert "Moves" not in plots.headline({"pack": [result()._replace(moves=0)]})


def test_long_waits_are_given_in_larger_units():
    assert "13.4 days" in printed({"pack": [result()._replace(mean_wait_seconds=1_157_876.7)]})
