"""A server with no token given lets in its owner alone. TLS is here too."""

import socket
import stat
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from click.testing import CliRunner

from moorage.cli.main import main
from moorage.client import BlockingClient, MoorageError, Unreachable, sign_in
from moorage.client.local_servers import LocalServer, announced, find_server, kept_token
from tests.stack.process import HOST
from tests.stack.secured import make_certificates


@pytest.fixture(autouse=True)
def configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "configuration"))
    return tmp_path / "configuration"


def moorage(*words, status=0):
    result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output.strip()


def status_with(url, token, path="/v1/status", method="GET"):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.request(method, url + path, headers=headers, trust_env=False).status_code


@contextmanager
def listening(port=0, status=401, **answer):
    """Another program on a port. Yields that, and the Authorization of each request that came."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["authorization"])
            self.send_response(status)
            for name, value in answer.items():
                self.send_header(name, value)
            self.end_headers()

    with HTTPServer((HOST, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, heard
        finally:
            server.shutdown()


def test_only_the_owner_gets_in_and_the_ports_next_holder_learns_nothing(serve, configuration):
    server = serve()
    url, port = server.url, urlsplit(server.url).port
    token, secret = moorage("token", "show", "--url", url), find_server(HOST, port).secret
    assert [status_with(url, each) for each in (None, "guess", token)] == [401, 401, 200]
    assert token not in server.stdout.readline()
    moorage("status", "--url", f"localhost:{port}")
    for path in (configuration / "moorage").rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077

    code = urlsplit(moorage("token", "link", "--url", url)).fragment.removeprefix("code=")
    stale = sign_in.new_code(secret, time.time() - sign_in.GOOD_FOR_SECONDS - 2)
    assert status_with(url, code) == 401
    tried = [
        status_with(url, each, "/sign-in", "POST") for each in (None, "1.2.3", stale, code, code)
    ]
    assert tried == [401, 401, 401, 200, 401]

    with BlockingClient(url) as lasting:
        lasting.read("status")
        server.kill()
        server.wait()
        with listening(port) as (_, heard):
            with pytest.raises(Unreachable, match="has stopped"):
                lasting.read("status")
            assert "needs a token" in moorage("status", "--url", url, status=2)
            assert heard == [None]
        assert "no server" in moorage("token", "show", "--url", url, status=2)
        again = serve("--port", str(port))
        lasting.read("status")
    assert [status_with(url, each) for each in (token, secret)] == [200, 401]
    again.terminate()
    again.wait()
    assert not list((configuration / "moorage/servers").iterdir())


def test_the_secret_goes_to_no_other_port_proxy_or_redirect(monkeypatch):
    with (
        listening() as (other, overheard),
        listening(status=307, location=f"http://{HOST}:{other}/") as (port, heard),
        announced(LocalServer(HOST, "", "secret", ""), port),
    ):
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://{HOST}:{other}")
        monkeypatch.setenv("no_proxy", "")
        moorage("status", "--url", f"http://localhost:{port}", status=2)
        assert (heard, overheard) == (["Bearer secret"], [])
        moorage("status", "--url", f"http://{HOST}:{other}", status=2)
        assert overheard == [None]
        monkeypatch.setattr(socket, "gethostname", lambda: "another-machine")
        assert find_server(HOST, port) is None


def test_each_store_has_a_token_of_its_own_and_an_exposed_one_is_refused():
    token, path = kept_token("one")
    assert kept_token("one")[0] == token != kept_token("two")[0]
    Path(path).chmod(0o644)
    with pytest.raises(OSError, match="others may have read"):
        kept_token("one")


@pytest.mark.live
def test_https(serve, tmp_path, monkeypatch):
    folder = make_certificates(tmp_path)
    cert, key = folder / "server.pem", folder / "server.key"
    for flags, words in (
        (["--tls-key", key], "needs --tls-cert"),
        (["--tls-cert", cert, "--tls-key", folder / "client.key"], "belongs to it"),
        (["--tls-cert", folder / "none"], "Cannot read"),
    ):
        assert words in moorage("serve", *flags, status=2)
    url = serve("--tls-cert", cert, "--tls-key", key).url
    port = urlsplit(url).port
    with BlockingClient(url, ca=folder / "ca.pem") as client:
        client.send({"type": "configure"})
        assert next(client.events(0)).seq == 1
    moorage("status", "--url", url, "--ca", folder / "ca.pem")
    assert moorage("token", "link", "--url", url, "--name", "oak").startswith(
        f"https://oak:{port}/#"
    )
    moorage("service", "web", "--check", "--port", port, "--tls-cert", cert)
    for address, ca, words in (
        (url, folder / "stranger.pem", "not trusted"),
        (f"https://localhost:{port}", folder / "ca.pem", "mismatch"),
        (f"http://{HOST}:{port}", None, "https://"),
        (url, key, "no PEM certificate"),
    ):
        monkeypatch.setattr("moorage.client.http.RETRY_SECONDS", 0)
        with pytest.raises(MoorageError, match=words), BlockingClient(address, ca=ca) as client:
            client.read("status")
