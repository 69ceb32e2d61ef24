"""`moorage history`."""

from itertools import islice

import click

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import Remote, given, ids_of, remote_command

PAGE = 1000


@remote_command
@click.argument("name", metavar="[ID]", required=False, shell_complete=ids_of("requests"))
@click.option("--node", shell_complete=ids_of("nodes"), help="Only events about this node.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the latest N events.")
def history(remote: Remote, name: str | None, node: str | None, last: int | None) -> None:
    """Show when and why a request, a node or the whole pool changed, even once it is gone.

    \b
    Examples:
      moorage history db
      moorage history --node oak --last 20
    """
    reached = remote.client.read("status")["seq"]
    if not reached:
        give_up(f"The pool {remote.client.pool!r} has had no events; check --pool.", REFUSED)
    query = given(id=name, node=node, order="newest" if last else None)
    page = remote.client.read("history", **query, limit=min(last or PAGE, PAGE))
    items = page["items"]
    if page["next"] and len(items) != last:
        rest = remote.client.items("history", **query, after=page["next"])
        items += islice(rest, last - len(items) if last else None)
    remote.show(items[::-1] if last else items, "history")
    if (seq := page["whole_after"]) and not (len(items) == last and items[-1]["seq"] > seq):
        from moorage.cli.event_lines import moment

        until = moment(page["whole_since"]) if page["whole_since"] else f"event {seq:,}"
        click.echo(f"Some events up to {until} are no longer kept.", err=True)
    if page["seq"] < reached:
        click.echo(f"History has yet to take in events after {page['seq']:,}.", err=True)
