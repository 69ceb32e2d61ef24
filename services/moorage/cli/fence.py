"""`moorage fence`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from moorage.cli.agent import until_signalled
from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import DEFAULT_URL, ca_option
from moorage.formats.words import inert

if TYPE_CHECKING:
    from moorage.fencing.devices import Device

CHECKS_AT_ONCE = 16


@click.command(params=[ca_option()])
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--url", default=DEFAULT_URL, envvar="MOORAGE_URL", help="http://… or kafka://….")
@click.option("--pool", default="default", envvar="MOORAGE_POOL", help="The pool.")
@click.option("--check", is_flag=True, help="Only read each node's power, and exit.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0.1, max=3600),
    default=60,
    metavar="SECONDS",
    help="How long one run of a fence agent may take (60).",
)
def fence(file: Path, url: str, ca: str | None, pool: str, check: bool, timeout: float) -> None:
    """Power off the nodes that fall silent, so that their work can restart elsewhere.

    FILE names each node's fence agent and its options. A token is read from MOORAGE_TOKEN.

    \b
    Examples:
      moorage fence /etc/moorage/fence.toml --check
      moorage fence /etc/moorage/fence.toml
    """
    import asyncio

    from moorage.client import MoorageError
    from moorage.fencing.devices import read_devices
    from moorage.observe.logs import set_up_logging

    set_up_logging()
    try:
        devices = read_devices(file)
    except (OSError, ValueError) as error:
        give_up(f"Cannot use {file}: {getattr(error, 'strerror', None) or error}.")
    if check:
        sys.exit(0 if asyncio.run(_check(devices, timeout)) else REFUSED)
    try:
        asyncio.run(until_signalled(_run(url, ca, pool, file, timeout)))
    except MoorageError as error:
        give_up(f"Cannot go on: {error}")


async def _run(url: str, ca: str | None, pool: str, file: Path, seconds: float) -> None:
    from moorage.client import Client
    from moorage.fencing.devices import read_devices
    from moorage.fencing.power import PowerError, power_off
    from moorage.fencing.shell import Fencer

    async def cut_power(node: str) -> None:
        """The file is read each time, so that mending it mends a fence that fails."""
        try:
            devices = read_devices(file)
        except (OSError, ValueError):
            raise PowerError(
                "the fencer cannot use its file; run `moorage fence --check`"
            ) from None
        if node not in devices:
            raise PowerError("the fencer's file has no entry for this node")
        await power_off(devices[node], seconds)

    async with Client(url, pool=pool, ca=ca) as client:
        await Fencer(client, cut_power).run()


async def _check(devices: dict[str, list[Device]], seconds: float) -> bool:
    import asyncio

    from moorage.fencing.power import PowerError, is_on

    turns = asyncio.Semaphore(CHECKS_AT_ONCE)

    async def read(node: str, device: Device) -> tuple[bool, str]:
        try:
            async with turns:
                return True, f"{node}: {'on' if await is_on(device, seconds) else 'off'}"
        except PowerError as error:
            return False, f"{node}: {error}"

    found = await asyncio.gather(*(read(n, each) for n in devices for each in devices[n]))
    for _, line in found:
        click.echo(inert(line))
    return all(has_answered for has_answered, _ in found)
