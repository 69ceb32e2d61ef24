"""The benchmarks' workloads do what they claim, and their check notices when they do not."""

import asyncio

import pytest

from benchmarks import features, play, simulated, workloads
from benchmarks.findings import Findings
from benchmarks.phases import NotDone, Phase, Step
from benchmarks.plot import draw
from benchmarks.sections import matrix
from benchmarks.sessions import RunSession

NODES, REQUESTS = 10, 240


def through_run(*phases, patience=120):
    """The events counted in each phase. Each list of phases has a pool of its own."""

    async def converse():
        counted = []
        async with RunSession.open() as session:
            for number, in_one_pool in enumerate(phases):
                session.pool = f"pool{number}"
                tag_counts = [await play.play(session, phase, patience) for phase in in_one_pool]
                counted.append(tag_counts[-1].seen)
        return counted

    return asyncio.run(converse())


def test_every_feature_does_its_work_through_run():
    work = [features.workload(name, NODES, REQUESTS) for name in features.FEATURES]
    seen = dict(zip(features.FEATURES, through_run(*work), strict=True))
    assert all(seen.values())
    assert seen["plain"]["placed"] > seen["plain"]["released"] > 0
    assert seen["queue"]["placed"] == seen["queue"]["released"] == REQUESTS // 2
    assert seen["moves"]["moved"] > REQUESTS // 3
    assert seen["drains"]["moved"] == 10 * seen["drains"]["drained"] > 0


@pytest.mark.parametrize("name", ["plain", "moves", "queue"])
def test_a_simulation_does_the_same_work(name):
    assert simulated.rate(features.workload(name, NODES, REQUESTS)) > 0


def test_a_request_that_waits_fails_the_figure():
    with pytest.raises(NotDone, match=r"too many.*pending.*capacity"):
        through_run([Phase(workloads.plain(1))])


def test_a_missing_event_fails_the_figure():
    (node,) = workloads.nodes(1)
    with pytest.raises(NotDone, match="0 of 1 moved"):
        through_run([Phase([Step(node, ("accepted", "moved"))])], patience=0.1)


def test_a_slow_feature_is_marked_and_misses_its_target(tmp_path):
    findings, rates = Findings(), {"plain": 60_000, "soft": 30_000, "queue": 10_000, "drains": 1}
    assert [matrix.shown(rates, name) for name in rates] == [
        "60,000",
        "30,000 (2.0)",
        "**10,000 (6.0)**",
        "1",
    ]
    findings.matrix[NODES] = {"run": rates}
    matrix.judge(findings, NODES, findings.matrix[NODES])
    ((what, _, _, met),) = findings.targets
    assert "queue" in what
    assert met == "**No**"
    draw(findings, tmp_path / "plot.svg")
    assert ">queue<" in (tmp_path / "plot.svg").read_text()
