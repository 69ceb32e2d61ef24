"""The client against `moorage serve`, and against servers that misbehave."""

import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path

import pytest

from moorage.client import BlockingClient, Client, MoorageError, NotFound, Unreachable
from tests.client.scenarios import SCENARIOS, node
from tests.stack.process import HOST, reserve_port
from tests.stack.services import MOORAGE

TOKEN = "a-secret"
EXAMPLE = Path(__file__).parents[2] / "examples/client.py"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    command = [MOORAGE, "serve", "--port", "0", "--token", TOKEN]
    folder = tmp_path_factory.mktemp("serve")
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.fixture
def scripted(monkeypatch):
    """A server that gives `replies` in turn. For None, it hangs up."""
    monkeypatch.setattr("moorage.client.http.RETRY_SECONDS", 60)  # a slow first try uses up 1 s
    replies, heard = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, self.rfile.read(int(self.headers["content-length"] or 0))))
            if reply := replies.pop(0):
                self.send_response(200)
                self.send_header("content-type", reply[0])
                self.end_headers()
                self.wfile.write(reply[1].encode())

        do_POST = do_GET

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with BlockingClient(f"http://{HOST}:{server.server_port}") as client:
            yield client, replies, heard
        server.shutdown()


def accepted(seq):
    return json.dumps({"type": "accepted", "pool": "default", "seq": seq})


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_over_http(url, scenario):
    with BlockingClient(url, pool=scenario.__name__, token=TOKEN) as client:
        scenario(client)


def test_the_async_client_reads_pages_and_tries(url):
    async def use():
        async with Client(url, pool="pages", token=TOKEN) as client:
            await client.send_many(map(node, "abcde"))
            assert [each["id"] async for each in client.items("nodes", limit=2)] == [*"abcde"]
            assert (await client.try_place({"id": "w", "resources": {"cpu": 1}}))["placements"]
            with pytest.raises(NotFound):
                await client.read("request", id="w")

    asyncio.run(use())


def test_the_example_runs_twice(url, monkeypatch):
    monkeypatch.setenv("MOORAGE_URL", url)
    monkeypatch.setenv("MOORAGE_TOKEN", TOKEN)
    for _ in range(2):
        assert "web/1 runs on" in subprocess.check_output([sys.executable, EXAMPLE], text=True)


def test_a_retry_repeats_the_same_once_key(scripted):
    client, replies, heard = scripted
    replies += None, ("application/json", f"[{accepted(1)}]")
    assert client.send(node("a")).seq == 1
    assert heard[0] == heard[1]
    assert json.loads(heard[0][1])[0]["once"]


def test_a_broken_stream_is_resumed_without_repeats(scripted):
    client, replies, heard = scripted
    first, second = ("".join(f"data: {accepted(n)}\n\n" for n in run) for run in ([1, 2], [2, 3]))
    replies += ("text/event-stream", first + 'data: {"cut'), None, ("text/event-stream", second)
    assert [event.seq for event in islice(client.events(0), 3)] == [1, 2, 3]
    assert heard[-1][0].endswith("after=2")


def test_another_server_is_named_as_such(scripted):
    client, replies, _ = scripted
    replies.append(("text/html", "<p>Hello"))
    with pytest.raises(MoorageError, match="not Moorage's"):
        client.read("status")


@pytest.mark.parametrize("scheme", ["http", "kafka"])
def test_nothing_listens(scheme):
    address = f"{HOST}:{reserve_port()}"
    with BlockingClient(f"{scheme}://{address}") as client, pytest.raises(Unreachable) as error:
        client.send(node("a"))
    assert address in str(error.value)


@pytest.mark.parametrize("address", ["http://me:{}@h", "ftp://h/{}", "kafka://{}@h", "http://h:{}"])
def test_a_bad_address_is_not_repeated(address):
    with pytest.raises(MoorageError, match="must look like") as error:
        Client(address.format(TOKEN))
    assert TOKEN not in str(error.value)


def test_a_wrong_token_says_what_to_set(url):
    with BlockingClient(url, token="wrong") as client, pytest.raises(MoorageError, match="_TOKEN"):
        client.read("status")


def test_importing_it_is_light():
    code = "import sys, moorage.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "numpy", "faust", "aiokafka", "pydantic"} & set(loaded)
