"""A connector between a stand-in for Proxmox and a real server. A test gives it each turn."""

import os
import time
from contextlib import ExitStack, closing

import pytest

from moorage.client import BlockingClient
from moorage.connector.api import Api
from moorage.connector.shell import Choices, Connector
from tests.connector import vendor_schema
from tests.connector.stand_in import TOKEN, StandIn, make_certificates
from tests.stack import wait_until
from tests.web.conftest import serve, shared_server  # noqa: F401


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("proxmox"))


@pytest.fixture
def pve(certificates):
    with closing(StandIn(certificates)) as cluster:
        yield cluster
    if path := os.environ.get(f"MOORAGE_PROXMOX_SCHEMA_{cluster.version}"):
        assert vendor_schema.faults(path, cluster.exchanges) == []


class Lab:
    def __init__(self, pve, client, stack):
        self.pve, self.client, self._stack = pve, client, stack
        self.now = time.time()

    def connect(self, *addresses, **choices):
        """Start a connector, which knows nothing of any earlier one, and give it a turn."""
        api = Api(addresses or [self.pve.address], TOKEN, str(self.pve.ca))
        self._stack.callback(api.close)
        self.connector = Connector(self.client, api, Choices(**choices))
        self.turn()
        return self.connector

    def turn(self, seconds_later=0):
        self.now += seconds_later
        self.connector.turn(self.now)

    def send(self, kind, **fields):
        return self.client.send({"type": kind, **fields})

    def move(self, vmid, to):
        assert self.send("move", id=f"vm:{vmid}", to=to).type == "move_started"
        self.turn()

    def booked(self):
        """The node of each guest that runs."""
        return {each["id"]: each["node"] for each in self.client.read("snapshot")["allocations"]}

    def moves(self):
        return self.client.read("moves")["items"]

    def events(self, kind, **about):
        about = about or {"id": "vm:100"}
        return [each for each in self.client.items("history", **about) if each["type"] == kind]

    def failure(self):
        """Why the only move of vm:100 has failed."""
        [aborted] = self.events("move_aborted")
        return aborted["detail"]

    def until(self, condition):
        wait_until(condition, "the pool", 60)


@pytest.fixture
def lab(pve, shared_server):  # noqa: F811
    with ExitStack() as stack:
        client = stack.enter_context(
            BlockingClient(shared_server, pool=os.urandom(4).hex(), timeout=60)
        )
        yield Lab(pve, client, stack)
