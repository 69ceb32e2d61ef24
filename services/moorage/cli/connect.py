"""`moorage connect`, and `moorage disconnect`."""

from __future__ import annotations

import os
import signal
from contextlib import closing, suppress
from pathlib import Path

import click

from moorage.cli.exits import give_up
from moorage.cli.importing import ratios_in
from moorage.cli.remote import Remote, ca_option, remote_command, url_option

TOKEN_VARIABLE = "MOORAGE_PROXMOX_TOKEN"
_FILE = click.Path(exists=True, dir_okay=False)


@click.group()
def connect() -> None:
    """Keep a pool in step with a cluster that another system runs."""


@connect.command(params=[url_option(), ca_option()])
@click.argument("addresses", metavar="HOST...", nargs=-1, required=True)
@click.option("--pool", default="default", envvar="MOORAGE_POOL", help="The pool.")
@click.option("--act", is_flag=True, help="Carry out the pool's moves. Without it, only watch.")
@click.option("--copy-disks", is_flag=True, help="Move VMs with local disks too, and copy those.")
@click.option("--proxmox-ca", type=_FILE, help="A copy of /etc/pve/pve-root-ca.pem.")
@click.option("--token-file", type=_FILE, help=f"The API token. Left out, {TOKEN_VARIABLE}.")
@click.option("--overcommit", multiple=True, metavar="NAME=RATIO", help="For all nodes: cpu=6.")
@click.option(
    "--interval",
    type=click.FloatRange(min=0.05, max=60),
    default=10,
    metavar="SECONDS",
    help="How often to read the cluster (10).",
)
def proxmox(
    addresses: tuple[str, ...],
    url: str,
    ca: str | None,
    pool: str,
    act: bool,
    copy_disks: bool,
    proxmox_ca: str | None,
    token_file: str | None,
    overcommit: tuple[str, ...],
    interval: float,
) -> None:
    """Mirror a Proxmox VE cluster into a pool. With --act, also migrate its VMs.

    Each HOST is a node of the cluster; name several, so that one may reboot. The API token has the
    form USER@REALM!NAME=SECRET. No guest is ever started, stopped or deleted.

    \b
    Examples:
      moorage connect proxmox pve1 pve2 --proxmox-ca pve-root-ca.pem --token-file token
      moorage rebalance --dry-run
    """
    from moorage.client import BlockingClient, MoorageError
    from moorage.connector.api import Api, Unusable
    from moorage.connector.shell import Choices, Connector
    from moorage.observe.logs import set_up_logging

    choices = Choices(act, copy_disks, ratios_in(overcommit))
    set_up_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            closing(Api(addresses, _token(token_file), proxmox_ca)) as api,
            BlockingClient(url, pool=pool, ca=ca) as client,
        ):
            Connector(client, api, choices).run(interval)
    except (Unusable, MoorageError) as error:
        give_up(f"Cannot go on: {str(error).rstrip('.')}.")


@remote_command
def disconnect(remote: Remote) -> None:
    """Make a connected pool an ordinary one, with its records. Its connector exits.

    \b
    Example:
      moorage disconnect --pool lab
    """
    remote.tell("The pool mirrors no cluster.", type="configure", connector={"cluster": ""})


def _token(file: str | None) -> str:
    token = Path(file).read_text("utf-8-sig", "replace") if file else os.environ.get(TOKEN_VARIABLE)
    return token or give_up(f"Put a Proxmox API token in {TOKEN_VARIABLE}, or give --token-file.")
