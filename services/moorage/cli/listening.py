"""Listens, and runs the app until SIGTERM or Ctrl-C."""

from __future__ import annotations

import asyncio
import errno
import os
import secrets
import signal
import socket
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from typing import Any, NamedTuple

import click
import uvicorn

from moorage.cli.tls import Tls
from moorage.client import sign_in
from moorage.client.local_servers import LocalServer, announced, kept_token, nearest
from moorage.web.app import create_app
from moorage.web.backend import Backend
from moorage.web.owner import OwnerAccess

MakeBackend = Callable[[], AbstractAsyncContextManager[Backend]]
IDLE_SECONDS = 75
"""Longer than clients and proxies keep a connection, or one could close under a new command."""
GRACE_SECONDS = 3
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Uvicorn would raise the signal again, and end the process before the backend closed."""
        return nullcontext()


class Door(NamedTuple):
    """Where a server listens, and whom it lets in."""

    host: str
    port: int
    token: str | None
    store: str
    """Names what it serves. With no token given, servers of one store share the one they make."""
    tls: Tls | None


def run_app(make_backend: MakeBackend, door: Door) -> None:
    """Prints the URL once it answers. Raises ClickException if it may not or cannot listen."""
    with _listen(door.host, door.port) as listener, ExitStack() as announcement:
        token, owner = door.token, None
        if not token:
            token, owner = _own_token(door, listener, announcement)
        if not all("!" <= character <= "~" for character in token):
            raise click.ClickException("A token is sent in a header; use ASCII with no spaces.")
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve(make_backend, listener, door.tls, token, owner, announcement))


def _own_token(door: Door, listener: socket.socket, until: ExitStack) -> tuple[str, LocalServer]:
    host, port = listener.getsockname()[:2]
    address = nearest(host)
    try:
        token, path = kept_token(door.store)
        url = _url(door.tls, address, port)
        server = LocalServer(address, url, secrets.token_urlsafe(32), str(path))
        until.enter_context(announced(server, port))
    except OSError as error:
        raise click.ClickException(
            f"Cannot keep a token of its own ({error}); or set MOORAGE_TOKEN."
        ) from None
    return token, server


def _url(tls: Tls | None, host: str, port: int) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (socket.gaierror, UnicodeError):
        raise click.ClickException(f"{host!r} is not a known host; try 127.0.0.1.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            detail = f"Port {port} is in use on {host}; stop what uses it, or choose another port."
        else:
            detail = f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}."
        raise click.ClickException(detail) from None
    # Inherited by each connection. Without it, every answer waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _serve(
    make_backend: MakeBackend,
    listener: socket.socket,
    tls: Tls | None,
    token: str,
    owner: LocalServer | None,
    announcement: ExitStack,
) -> None:
    if starting := asyncio.current_task():
        _on_stop(starting.cancel)
    async with make_backend() as backend:
        app = create_app(backend, token)
        config = uvicorn.Config(
            OwnerAccess(app, token, owner.secret) if owner else app,
            ssl_certfile=tls.cert if tls else None,
            ssl_keyfile=tls.key if tls else None,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = _Server(config)

        def stop() -> None:
            announcement.close()  # before the port is free for others
            server.should_exit = True
            app.state.closing.set()

        _on_stop(stop)
        # In one write, since a script may close the pipe once it has the address.
        lines = [f"Moorage is at {_url(tls, *listener.getsockname()[:2])}"]
        if owner:
            lines.append(f"Sign in to its console with {sign_in.link(owner, time.time())}")
            if tls:
                lines.append("In that link, put the name on its certificate for the address.")
        click.echo("\n".join(lines))
        await server.serve([listener])


def _on_stop(handler: Callable[[], object]) -> None:
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, handler)
