"""`moorage token`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from moorage.cli.exits import give_up
from moorage.cli.remote import url_option

if TYPE_CHECKING:
    from moorage.client.local_servers import LocalServer


def _own_server(address: str) -> LocalServer:
    from moorage.client import MoorageError
    from moorage.client.http import read_url
    from moorage.client.local_servers import require_server
    from moorage.client.owner import port_of

    try:
        url = read_url(address if "://" in address else f"http://{address}")
        return require_server(url.host, port_of(url))
    except MoorageError as error:
        give_up(str(error))


@click.command(params=[url_option()])
def show(url: str) -> None:
    """Print the admin's token that your own server made for itself.

    \b
    Example:
      curl -H "Authorization: Bearer $(moorage token show)" http://127.0.0.1:7420/v1/status
    """
    from pathlib import Path

    try:
        click.echo(Path(_own_server(url).token_file).read_text().strip())
    except OSError as error:
        give_up(f"Cannot read the token ({error.strerror}); start the server again for a new one.")


@click.command(params=[url_option()])
def link(url: str) -> None:
    """Print a link that signs a browser in to your own server's dashboard, once.

    \b
    Example:
      xdg-open "$(moorage token link)"
    """
    import time

    from moorage.client import sign_in

    click.echo(sign_in.link(_own_server(url), time.time()))


token = click.Group("token", [show, link], help="Make, list and revoke the tokens of a server.")
