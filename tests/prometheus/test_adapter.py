"""`moorage prometheus`, between a real Prometheus and `moorage serve`."""

import asyncio
import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import httpx
import psutil
import pytest

from moorage.client import BlockingClient, Unreachable
from moorage.client.usage import usage_records
from moorage.prometheus.matching import Directory, Naming, match
from moorage.prometheus.queries import PASSWORD, TOKEN, USER, Outage, QueryError, Series
from moorage.prometheus.shell import Adapter
from moorage.request.intake import read_command
from tests.agent.test_agent import until
from tests.cli.conftest import moorage  # noqa: F401
from tests.stack import MissingProgram
from tests.web.conftest import shared_server  # noqa: F401

SECRET = "s3cret"
BCRYPT = "$2b$04$JQKy27jhopQayD1yQkw4F.ie.FTRXTZKvp9GypBzkil3fKOmB5S8S"
"""Of `SECRET`."""
CPU = "--cpu 'sum by (team, vm, n) (rate(vm_cpu_seconds_total[1h]))'"
NAMING = "--id '{team}/{vm}' --index n"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """It holds an hour of samples, up to now, and asks for a password."""
    if not shutil.which("prometheus"):
        raise MissingProgram("install prometheus")
    folder, now = tmp_path_factory.mktemp("prometheus"), int(time.time())
    rates = {'vm="db",n="0",cpu="0"': 1, 'vm="db",n="0",cpu="1"': 0.5, 'vm="db",n="1"': 0.25}
    lines = [
        f'vm_cpu_seconds_total{{team="shop",{labels}}} {rate * second} {now - 7200 + second}'
        for labels, rate in (rates | {'vm="stranger",n="0"': 1}).items()
        for second in range(0, 7201, 60)
    ]
    lines += [f'vm_memory_bytes{{team="shop",vm="db",n="0"}} 3e9 {now}', "# EOF\n"]
    (folder / "samples").write_text("\n".join(lines))
    (folder / "prometheus.yml").touch()
    (folder / "web.yml").write_text(json.dumps({"basic_auth_users": {"ann": BCRYPT}}))
    fill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(fill, cwd=folder, check=True, capture_output=True)
    options = ["--config.file=prometheus.yml", "--web.config.file=web.yml"]
    options += ["--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    options += ["--web.external-url=http://127.0.0.1"]
    with subprocess.Popen(
        ["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL
    ) as server:
        try:
            [listening] = until(lambda: psutil.Process(server.pid).net_connections())
            url = f"http://127.0.0.1:{listening.laddr.port}"
            how = {"auth": ("ann", SECRET), "trust_env": False, "timeout": 30}
            until(lambda: httpx.get(f"{url}/-/ready", **how).is_success)
            yield url
        finally:
            server.kill()


@pytest.fixture
def pool(shared_server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MOORAGE_URL", shared_server)
    monkeypatch.setenv("MOORAGE_POOL", "prometheus")
    monkeypatch.setenv(USER, "ann")
    monkeypatch.setenv(PASSWORD, SECRET)
    with BlockingClient(shared_server, pool="prometheus") as client:
        client.send({"type": "node", "id": "oak", "capacity": {"cpu": 8, "memory": "32Gi"}})
        client.place("shop/db", {"cpu": 2, "memory": "8Gi"}, count=2)
        yield client


@pytest.mark.live
def test_what_prometheus_holds_comes_to_be_shown(moorage, address, pool):  # noqa: F811
    line = f"prometheus {address} {NAMING} {CPU} --memory 'last_over_time(vm_memory_bytes[1h])'"
    dry = moorage(f"{line} --dry-run")
    first, second = json.loads(dry.stdout)["members"]
    assert first == {"id": "shop/db", "index": 0, "cpu": pytest.approx(1.5, 0.1), "memory": 3e9}
    assert second == {"id": "shop/db", "index": 1, "cpu": pytest.approx(0.25, 0.1)}
    assert "Skipped 1 series of no running member, such as shop/stranger." in dry.stderr
    assert pool.read("top")["members"] == []

    assert moorage(f"{line} --once").stdout == "Reported 2 members.\n"
    until(lambda: pool.read("top")["reporting"] == 2)
    assert "shop/db[1]" in moorage("top").stdout


@pytest.mark.live
@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (f" {NAMING} --cpu 'sum(('", 2, "--cpu: Prometheus at http://127.0.0.1"),
        (f" {NAMING} --cpu 'vm_cpu_seconds_total[5m]'", 2, "It gives a matrix"),
        (f" {NAMING} --cpu 1", 2, "It gives a scalar"),
        (f"/elsewhere {NAMING} {CPU}", 2, "give the address that comes before /api/v1"),
        (f" {NAMING} --cpu nothing --once", 1, "--cpu: It found no series."),
        (f" --id name {CPU} --once", 1, "with no label name, such as one with n, team, vm"),
        (f" --id '{{team}}/{{vm}}' {CPU} --once", 1, "join them with `sum by` or `max by`"),
    ],
)
def test_a_fault_is_named(moorage, address, pool, words, status, said):  # noqa: F811
    assert said in moorage(f"prometheus {address}{words}", status).stderr


@pytest.mark.live
def test_credentials_come_from_the_environment_and_are_never_shown(
    moorage,  # noqa: F811
    address,
    pool,
    monkeypatch,
):
    monkeypatch.setenv(PASSWORD, f"not-{SECRET}")
    said = [moorage(f"prometheus {address} {NAMING} {CPU}", 2).output]
    inside = address.replace("//", f"//ann:{SECRET}@")
    said.append(moorage(f"prometheus {inside} {NAMING} {CPU}", 2).output)
    monkeypatch.setenv(TOKEN, SECRET)
    said.append(moorage(f"prometheus {address} {NAMING} {CPU}", 2).output)
    for output, cause in zip(
        said, ("HTTP 401", "Leave credentials out", "Set either"), strict=True
    ):
        assert cause in output
        assert SECRET not in output


def test_an_outage_is_waited_out_and_nothing_is_sent_late(caplog):
    answers = [Outage("down"), Outage("down"), "1", QueryError("bad"), "2", "3", "4"]
    sent = []

    async def query(_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return [Series({"vm": "db"}, (0, answer))]

    async def report_usage(members):
        sent.append([each["cpu"] for each in members])
        if len(sent) in (2, 4):
            raise Unreachable("away") if answers else StopAsyncIteration

    client = SimpleNamespace(reads_state=False, report_usage=report_usage)
    adapter = Adapter(SimpleNamespace(query=query), {"cpu": "q"}, Naming("vm"), client)
    with pytest.raises(StopAsyncIteration):
        asyncio.run(adapter.run(0))
    assert sent == [[1], [2], [3], [4]]
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert warnings == ["--cpu: down", "--cpu: bad", "away"]


def test_a_guest_is_found_by_its_hosts_name_for_it_unless_two_share_that():
    names = {"db-1a2b": ["db", "uuid-1"], "web-3c4d": ["web"], "web-5e6f": ["web"], "uuid-1": []}
    directory = Directory({"id": id, "index": 0, "names": own} for id, own in names.items())
    found = [Series({"domain": name}, (0, "1")) for name in ("db", "web", "uuid-1")]
    matched = match("cpu", found, Naming("domain"), directory)
    assert matched.amounts == {("db-1a2b", 0): 1, ("uuid-1", 0): 1}


@pytest.mark.parametrize("resource", ["cpu", "memory"])
@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        *(("a", "0", value) for value in ("NaN", "+Inf", "-5", "1e300")),
        *(("a", index, "1") for index in ("x", "-1", "9" * 30)),
        pytest.param("a" * 5000, "0", "1", id="long"),
    ],
)
def test_one_bad_series_spoils_no_other(resource, name, index, value):
    found = [Series({"vm": name, "n": index}, (0, value)), Series({"vm": "b", "n": "0"}, (0, "2"))]
    matched = match(resource, found, Naming("vm", "n"), None)
    assert (matched.amounts, len(matched.skipped)) == ({("b", 0): 2}, 1)


def test_a_large_report_is_split_into_records_that_the_pool_takes():
    members = [{"id": f"{n:é>1000}", "cpu": 0.5} for n in range(600)]
    records = list(usage_records("east", members))
    assert {read_command(record, ()).kind for record in records} == {"usage"}
    assert [each for record in records for each in json.loads(record)["members"]] == members
