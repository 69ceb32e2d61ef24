"""`moorage service NAME`."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from moorage.cli.remote import DEFAULT_HOST, DEFAULT_PORT
from moorage.cli.tls import Tls, checked_tls, tls_options

if TYPE_CHECKING:
    from moorage.adapters.settings import Settings

NAMES = ("request", "placement", "validation", "migration", "batch", "usage")


@click.command()
@click.argument("name", type=click.Choice([*NAMES, "all", "web"]), metavar="NAME")
@click.option(
    "--check",
    is_flag=True,
    help="Start nothing. Exit 0 if that service is healthy on this machine, else 1.",
)
@click.option("--host", help="For web: the address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help="For web: the port to listen on.")
@tls_options
def service(
    name: str,
    check: bool,
    host: str | None,
    port: int | None,
    tls_cert: str | None,
    tls_key: str | None,
) -> None:
    """Run a live service on Kafka and Redis.

    NAME is request, placement, validation, migration, batch or usage, or all to run them in one
    process. It creates the topics, waits for the servers, and stops on SIGTERM or Ctrl-C.

    NAME web serves the HTTP API and the console in front of them. It is not part of all.

    \b
    MOORAGE_KAFKA               bootstrap servers (localhost:9092)
    MOORAGE_REDIS               a URL (redis://localhost:6379/0)
    MOORAGE_PARTITIONS          partitions that pools spread over, at the first start (8)
    MOORAGE_REQUEST_PARTITIONS  partitions of moorage.requests, at the first start (1)
    MOORAGE_HISTORY_SIZE        the most history that each partition keeps in Redis (64Mi)
    MOORAGE_HTTP                where web listens (127.0.0.1:7420)
    MOORAGE_TOKEN               the admin's token of web (it makes one, and keeps it)

    For TLS, SASL and Redis's users, see docs/security.md.
    """
    from moorage.adapters.environment import BadSetting
    from moorage.adapters.health import Pulse
    from moorage.adapters.settings import read_settings

    try:
        settings = read_settings(os.environ)
    except BadSetting as error:
        raise click.UsageError(str(error)) from None
    if name == "web":
        usual_host, usual_port = _http_address()
        where = host or usual_host, usual_port if port is None else port
        if check:
            return _check_web(*where, has_tls=bool(tls_cert))
        return _serve_web(settings, *where, checked_tls(tls_cert, tls_key))
    if host is not None or port is not None:
        raise click.UsageError("--host and --port are for `moorage service web` alone.")
    given = map(click.get_current_context().get_parameter_source, ("tls_cert", "tls_key"))
    if ParameterSource.COMMANDLINE in given:
        raise click.UsageError("--tls-cert and --tls-key are for `moorage service web` alone.")
    names = NAMES if name == "all" else (name,)
    if check:
        if unwell := [each for each in names if not Pulse(each, settings).is_fresh()]:
            raise click.ClickException(f"Not running, or not ready: {', '.join(unwell)}.")
        click.echo("healthy")
        return

    from moorage.cli.wiring import serve

    if name in ("migration", "batch", "usage"):
        os.nice(15)  # on shared cores, a search must not slow a placement
    serve(settings, names)


def _http_address() -> tuple[str, int]:
    text = os.environ.get("MOORAGE_HTTP", "").strip()
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.netloc == text and "@" not in text and not text.isdigit():
            return parts.hostname or DEFAULT_HOST, parts.port or DEFAULT_PORT
    raise click.UsageError("MOORAGE_HTTP must be HOST:PORT, such as 127.0.0.1:7420.")


def _check_web(host: str, port: int, has_tls: bool) -> None:
    import ssl
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    nearest = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(host, host)
    with suppress(OSError, HTTPException):
        connection = HTTPConnection(nearest, port, timeout=12)
        if has_tls:
            # The certificate is for the name that others use, and nothing secret is sent.
            anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
            connection = HTTPSConnection(nearest, port, timeout=12, context=anyone)
        connection.request("GET", "/readyz")
        if connection.getresponse().status == 200:
            return click.echo("healthy")
    raise click.ClickException("Not running, or not ready: web.")


def _serve_web(settings: Settings, host: str, port: int, tls: Tls | None) -> None:
    from moorage.cli.listening import Door, run_app
    from moorage.model.memory import tune_collector
    from moorage.observe import set_up_logging
    from moorage.search.warming import warm_up
    from moorage.web.stack import open_stack

    set_up_logging()
    warm_up()
    tune_collector()
    token = os.environ.get("MOORAGE_TOKEN", "").strip() or None
    store = f"{settings.kafka_address} {settings.redis_address}"
    run_app(partial(open_stack, settings), Door(host, port, token, store, tls))
