"""Samples become steps, in a store that does not grow."""

import asyncio

import orjson

from moorage.embedded.data_file import DataFile
from moorage.history import trends
from moorage.model.principals import OWNER
from moorage.web.console.trends import over, present
from moorage.web.local import local_backend
from tests.support.harness import Harness, node, place, release
from tests.support.hosts import do
from tests.support.usage import host, usage, vm

HOUR = trends.SPANS["hour"]


def points(file, harness, now, tenant=None):
    stored = file.trends.steps("default", "hour")
    return over(HOUR, stored, *present(harness.pool.placer.selector, now, tenant), tenant)["points"]


def test_a_step_has_means_peaks_and_moves_and_outlasts_a_restart(tmp_path):
    harness, file = Harness(node("a", cpu=8), node("b", cpu=8)), DataFile(tmp_path / "data")

    def sample(at, *commands):
        harness.send(*commands)
        file.trends.record({"default": trends.for_storing(harness.state, at)})

    sample(0, place("web", {"cpu": 2}, tenant="red"), place("huge", {"cpu": 99}, tenant="blue"))
    sample(30, place("db", {"cpu": 4}, tenant="blue"), release("huge"))
    sample(60, do("drain", node=harness.state.member("web", 0).node.id))
    file.close()
    file = DataFile(tmp_path / "data")
    first, second, now = points(file, harness, 70)
    assert (first["booked"], first["capacity"], first["waiting"]) == ({"cpu": 4}, {"cpu": 16}, 1)
    assert [each["moves"] for each in (first, second, now)] == [0, harness.state.moves, 0]
    own = points(file, harness, 70, "red")[0]
    assert (own["booked"], own["waiting"], own["moves"]) == ({"cpu": 2}, 0, None)

    for at in range(120, 3 * 3600, 60):
        sample(at)
    assert len(file.trends.steps("default", "hour")) == HOUR.steps
    assert len(points(file, harness, 3 * 3600 + 1800)) == HOUR.steps // 2
    file.close()


def test_the_present_use_of_a_pool_or_a_tenant_is_what_a_sample_would_store(tmp_path):
    work = vm("web", "a", tenant="red"), vm("db", "a", tenant="blue")
    harness, file = Harness(host("a"), *work, usage(web=1.5, db=2)), DataFile(tmp_path / "data")
    file.trends.record({"default": trends.for_storing(harness.state, 0)})
    for tenant, cores in (None, 3.5), ("red", 1.5):
        assert [each["used"] for each in points(file, harness, 1, tenant)] == [{"cpu": cores}] * 2
    file.close()


def test_a_server_samples_the_pools_that_have_nodes(tmp_path, monkeypatch):
    async def stored_after(backend, command, is_expected):
        await backend.submit([orjson.dumps(command)], OWNER)
        while bool(await backend.trends("default", "week")) != is_expected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def serve():
        async with local_backend(tmp_path / "data") as backend, asyncio.timeout(120):
            await stored_after(backend, node("a", cpu=1), True)
            await stored_after(backend, do("remove_node", node="a"), False)

    monkeypatch.setattr(trends, "SAMPLE_SECONDS", 0.01)
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    monkeypatch.setattr("moorage.web.local.tune_collector", lambda: None)
    asyncio.run(serve())


def test_use_that_was_not_reported_is_unknown_and_damage_is_a_gap():
    stored = b"not a step"
    for at, used in (0, {}), (10, {"cpu": 3.0}), (20, {}):
        stored = trends.taken_in(stored, HOUR, trends.Sample(at, 0, trends.Levels(used=used), {}))
    (step,) = trends.steps_in([stored, b"damaged"], HOUR, 30)
    assert (step.samples, step.pool.used) == (3, {"cpu": 3})
