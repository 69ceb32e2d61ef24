"""`moorage agent`."""

from __future__ import annotations

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import click

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import DEFAULT_URL, ca_option

if TYPE_CHECKING:
    from collections.abc import Coroutine

SECONDS = click.FloatRange(min=0.01, max=3600)


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for each in given:
        if "=" not in each[1:]:
            raise click.BadParameter(f"{each!r} must look like NAME=VALUE")
    return dict(each.split("=", 1) for each in given)


def _amounts(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    from moorage_schemas.quantities import stored

    parts = tuple(part for each in given for part in each.split(","))
    amounts = {}
    for written, amount in _pairs(context, option, parts).items():
        name = written.strip().lower()
        try:
            amounts[name] = stored(name, amount.strip())
        except ValueError as error:
            raise click.BadParameter(f"{name} {error}") from None
    return amounts


@click.command(params=[ca_option()])
@click.option("--url", default=DEFAULT_URL, envvar="MOORAGE_URL", help="http://… or kafka://….")
@click.option("--web", metavar="URL", help="With kafka://, where to read snapshots and labels.")
@click.option("--pool", default="default", envvar="MOORAGE_POOL", help="The pool.")
@click.option("--node", default=socket.gethostname, help="Left out, the host's name.")
@click.option("--driver", metavar="NAME", help="What runs the work. Left out, nothing runs.")
@click.option(
    "--isolation", metavar="NAME", default="none", show_default=True, help="What limits it."
)
@click.option(
    "--option",
    "options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="A setting of the driver or the isolation.",
)
@click.option(
    "--reserve",
    metavar="NAME=AMOUNT",
    multiple=True,
    callback=_amounts,
    help="The cpu, memory or disk that the host keeps.",
)
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="The agent's folder. Left out, one under ~/.local/state/moorage.",
)
@click.option("--heartbeat", type=SECONDS, default=5, help="Seconds between heartbeats (5).")
@click.option("--poll", type=SECONDS, default=2, help="Seconds between looks at what runs (2).")
@click.option(
    "--usage-every",
    type=click.FloatRange(min=0, max=3600),
    default=30,
    metavar="SECONDS",
    help="Seconds between reports of what the work uses (30). With 0, none are sent.",
)
@click.option(
    "--max-starting", type=click.IntRange(1, 64), default=4, help="The most starts at once (4)."
)
def agent(**arguments: Any) -> None:
    """Register this host as a node, and run what is placed on it.

    Stopping the agent stops no workload. A token is read from MOORAGE_TOKEN.

    \b
    Example:
      moorage agent --driver exec --option program=examples/process_driver.py
    """
    import asyncio

    from moorage.agent.link import Contested
    from moorage.agent.ports import Failure
    from moorage.client import MoorageError
    from moorage.observe.logs import set_up_logging

    set_up_logging()
    try:
        asyncio.run(until_signalled(_run(**arguments)))
    except Contested as error:
        give_up(f"Cannot go on: {error}", REFUSED)
    except (Failure, MoorageError, OSError) as error:
        give_up(f"Cannot go on: {error}")


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    import asyncio
    import signal
    from contextlib import suppress

    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def _run(
    url: str,
    web: str | None,
    ca: str | None,
    pool: str,
    node: str,
    driver: str | None,
    isolation: str,
    options: dict[str, str],
    reserve: dict[str, int],
    state: Path | None,
    heartbeat: float,
    poll: float,
    usage_every: float,
    max_starting: int,
) -> None:
    from contextlib import AsyncExitStack, closing

    from moorage.agent import host
    from moorage.agent.executor import Executor, on_thread
    from moorage.agent.ports import DRIVERS, ISOLATIONS, Failure, GuestDriver, Setup
    from moorage.agent.session import Session
    from moorage.agent.shell import Agent
    from moorage.agent.state_file import StateFile
    from moorage.client import Client

    folder = Path(os.path.abspath(state or _usual_folder(pool, node)))  # noqa: ASYNC240
    async with AsyncExitStack() as stack:
        state_file = stack.enter_context(closing(StateFile(folder)))
        desired = state_file.load(pool, node)
        names = _hosts_in(url) + _hosts_in(web or "")
        servers = await on_thread(lambda: {name: _addresses_of(name) for name in names})
        is_kafka = url.strip().lower().startswith("kafka://")
        client = await stack.enter_async_context(Client(url, pool=pool, ca=ca))
        http_url = web if is_kafka else url
        setup = Setup(pool, node, folder, options, servers, http_url, ca, bool(client.team))
        offer = host.offer(host.detect(folder), reserve)
        if driver == "libvirt" and isolation != "none":
            raise Failure("libvirt confines its guests itself; leave --isolation out")
        confiner = await on_thread(lambda: _plugin(ISOLATIONS, isolation, setup))
        description: dict[str, Any] = {"capacity": offer.capacity, "devices": offer.devices}
        executor = None
        if driver:
            executor = Executor(
                await on_thread(lambda: _plugin(DRIVERS, driver, setup)), confiner, offer
            )
            description["labels"] = await on_thread(executor.driver.labels)
            if isinstance(executor.driver, GuestDriver):
                description["facts"] = await on_thread(executor.driver.facts)
        reader = None if is_kafka else client
        if web:
            reader = await stack.enter_async_context(Client(web, pool=pool, ca=ca))
        desired.read_from(client.team)
        session = Session(desired, description, heartbeat, bool(driver), max_starting)
        await Agent(client, reader, state_file, session, executor, poll, usage_every).run()


def _hosts_in(url: str) -> tuple[str, ...]:
    """A kafka:// address may list several. The client says what is wrong with a bad one."""
    try:
        servers = urlsplit(url.strip()).netloc.split(",")
        return tuple(filter(None, (urlsplit(f"//{each.strip()}").hostname for each in servers)))
    except ValueError:
        return ()


def _addresses_of(name: str) -> list[str]:
    try:
        return [str(address[0]) for *_, address in socket.getaddrinfo(name, None)]
    except (OSError, UnicodeError):  # at boot, the name server may not be up yet
        return []


def _plugin(group: str, name: str, setup: Any) -> Any:
    from moorage.agent.ports import Failure
    from moorage.model.plugins import load_plugin

    try:
        make = load_plugin(group, name)
    except ValueError as error:
        raise Failure(str(error)) from None
    return make(setup)


def _usual_folder(pool: str, node: str) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return home / "moorage" / f"agent+{quote(pool, safe='')}+{quote(node, safe='')}"
