"""`moorage connect proxmox`, as a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from moorage.cli.main import main
from moorage.client import BlockingClient, Forbidden
from moorage.connector.api import Api, Trouble, Unusable
from tests.connector.stand_in import AUDITOR, SECRET, TOKEN, Answer


@pytest.fixture
def start(pve, lab, shared_server):
    started = []

    def connector(*options, token=TOKEN, ca=pve.ca):
        words = [Path(sys.executable).with_name("moorage"), "connect", "proxmox", pve.address]
        words += ["--url", shared_server, "--pool", lab.client.pool, "--interval", "0.05"]
        started.append(
            subprocess.Popen(
                [*words, "--proxmox-ca", ca, *options],
                env=os.environ | {"MOORAGE_PROXMOX_TOKEN": token},
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield connector
    for process in started:
        process.kill()
        process.communicate()


def test_a_move_outlasts_a_killed_connector(lab, pve, start):
    pve.add(100)
    first = start("--act")
    lab.until(lambda: lab.send("move", id="vm:100", to="pve2").type == "move_started")
    lab.until(pve.running_tasks)
    first.kill()
    first.wait()
    pve.finish()

    second = start("--act")
    lab.until(lambda: not lab.moves())
    second.terminate()
    log = first.stderr.read() + second.stderr.read()
    assert (second.wait(), len(pve.migrations), lab.booked()) == (0, 1, {"vm:100": "pve2"})
    assert ("vm:100 to pve2 is done" in log, SECRET in log) == (True, False)


def test_a_move_outlasts_the_server_which_never_confirms_it_by_itself(lab, pve, serve):
    pve.add(100)
    first = serve("--confirm-moves")
    with BlockingClient(first.url, timeout=60) as lab.client:
        lab.connect(acts=True)
        lab.move(100, "pve2")
        first.kill()
        first.wait()
        serve("--confirm-moves", "--port", first.url.rpartition(":")[2].strip("/"))
        lab.turn()
        assert (len(lab.moves()), lab.booked()) == (1, {"vm:100": "pve1"})

        pve.finish()
        lab.turn()
        assert (lab.booked(), len(pve.migrations)) == ({"vm:100": "pve2"}, 1)


@pytest.mark.parametrize("role", ["operator", "viewer"])
def test_it_needs_an_operator_s_token(lab, pve, shared_server, role):
    pve.add(100)
    words = ["token", "create", lab.client.pool, "--role", role, "--url", shared_server]
    token = CliRunner().invoke(main, words).stdout.strip()
    with BlockingClient(shared_server, pool=lab.client.pool, token=token, timeout=60) as lab.client:
        if role == "viewer":
            with pytest.raises((Unusable, Forbidden), match="viewer"):
                lab.connect()
            return
        lab.connect(acts=True)
        lab.move(100, "pve2")
        pve.finish()
        lab.turn()
        assert lab.booked() == {"vm:100": "pve2"}


def test_a_token_that_cannot_migrate_is_refused_at_the_start(pve, start):
    pve.privileges = AUDITOR
    process = start("--act")
    assert ("lacks VM.Migrate on /vms" in process.stderr.read(), process.wait()) == (True, 2)


def trouble_of(address, token, ca):
    api = Api([address], token, ca and str(ca))
    with pytest.raises(Trouble) as caught:
        api.find_quorum()
    api.close()
    return caught.value


def test_the_token_goes_only_to_a_node_that_the_ca_vouches_for(pve, certificates):
    other_name = pve.address.replace("127.0.0.1", "localhost")
    tries = (pve.address, certificates / "stranger.pem"), (pve.address, None), (other_name, pve.ca)
    for address, ca in tries:
        trouble = trouble_of(address, TOKEN, ca)
        assert ("--proxmox-ca" in str(trouble), trouble.is_lasting) == (True, True)
    assert pve.exchanges == []


def test_no_error_has_the_secret(pve):
    assert trouble_of(pve.address, f"{TOKEN}0", pve.ca).is_lasting
    pve.faults["GET /cluster/status"] = Answer(500, f"no such token {TOKEN}"), False
    assert str(trouble_of(pve.address, TOKEN, pve.ca)).endswith("!connector=***")


@pytest.mark.parametrize(
    ("address", "token"),
    [("http://127.0.0.1", TOKEN), (TOKEN, TOKEN), ("", TOKEN), ("127.0.0.1", SECRET)],
)
def test_a_wrong_address_or_token_is_refused_and_not_repeated(address, token):
    with pytest.raises(Unusable) as caught:
        Api([address], token, None)
    assert SECRET not in str(caught.value)
