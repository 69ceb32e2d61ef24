"""`moorage token` and `whoami`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from moorage.cli.exits import give_up
from moorage.cli.remote import Remote, remote_command, seconds_in, url_option
from moorage.cli.team_acls import acls

if TYPE_CHECKING:
    from moorage.client.local_servers import LocalServer


ROLES = ("admin", "operator", "member", "viewer", "agent")
_of_all_pools = partial(remote_command, has_pool=False)


@_of_all_pools
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES), required=True, help="What it may do.")
@click.option("--tenant", help="For a member: whose work it is.")
@click.option("--node", help="For an agent: its node.")
@click.option("--pool", "for_pool", help="The only pool that it may use. Left out, any.")
@click.option(
    "--expires-in", metavar="TIME", callback=seconds_in, help="Such as 12h or 30d. Left out, never."
)
@click.option("--topics", is_flag=True, help="Give it Kafka topics of its own. See `token acls`.")
def create(remote: Remote, name: str, topics: bool, **fields: Any) -> None:
    """Make a token, and print it. It cannot be shown again.

    \b
    Examples:
      moorage token create red-ci --role member --tenant red --expires-in 90d
      moorage token create oak --role agent --node oak
    """
    from moorage.model.principals import digest_of, new_secret
    from moorage_schemas.commands.tokens import ACCESS_POOL

    for flag, role in ("tenant", "member"), ("node", "agent"):
        if (fields[flag] is None) == (fields["role"] == role):
            raise click.UsageError(f"--{flag} and --role {role} go together.")
    secret = new_secret()
    fields |= {"digest": digest_of(secret.encode()), "topics": topics or None}
    answer = remote.send(type="token", pool=ACCESS_POOL, id=name, **fields)
    team = {"team": answer["team"]} if topics else {}
    if topics and not remote.as_json:
        click.echo(f"Next: moorage token acls {answer['team']} --user KAFKA_USER", err=True)
    remote.show({"id": name, "token": secret, **team} if remote.as_json else secret, "sentence")


@_of_all_pools
def list_tokens(remote: Remote) -> None:
    """List the tokens, without their secrets."""
    remote.show(list(remote.client.items("tokens")), "tokens")


@_of_all_pools
@click.argument("name")
def revoke(remote: Remote, name: str) -> None:
    """End a token at once, and the streams that were opened with it."""
    from moorage_schemas.commands.tokens import ACCESS_POOL

    remote.tell(f"Revoked {name}.", type="revoke_token", pool=ACCESS_POOL, id=name)


@_of_all_pools
def whoami(remote: Remote) -> None:
    """Show the name and the role of your token."""
    remote.show(remote.client.read("whoami"), "whoami")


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
@click.option("--name", metavar="HOST", help="With TLS, the name on the server's certificate.")
def link(url: str, name: str | None) -> None:
    """Print a link that signs a browser in to your own server's console, once.

    \b
    Example:
      xdg-open "$(moorage token link)"
    """
    import time

    from moorage.client import sign_in

    server = _own_server(url)
    own = urlsplit(server.url)
    # Without TLS to prove who answers, `localhost` could lead to another's listener.
    if name and own.scheme != "https":
        raise click.UsageError("--name is for a server with TLS.")
    if own.scheme == "https" and (name or urlsplit(url).hostname == "localhost"):
        server = server._replace(url=f"https://{name or 'localhost'}:{own.port}")
    click.echo(sign_in.link(server, time.time()))


token = click.Group(
    "token",
    [create, acls, show, link, revoke],
    help="Make, list and revoke the tokens of a server.",
)
token.add_command(list_tokens, "list")
