"""`moorage tenants` and `tenant`."""

from typing import Any

import click

from moorage.cli.remote import Remote, amounts_in, ids_of, remote_command
from moorage.cli.rule_flags import repeated

_LISTS = {"storage": "storage", "networks": "network", "tolerates": "tolerate"}
"""By field, its flag."""
_AMOUNTS = ("quota", "guarantee")


@remote_command
def tenants(remote: Remote) -> None:
    """List the tenants with their shares and terms.

    \b
    Example:
      moorage tenants
    """
    remote.show(list(remote.client.items("tenants")), "tenants")


@remote_command
@click.argument("name", metavar="TENANT", shell_complete=ids_of("tenants"))
@click.option("--weight", type=float, help="Its part in fair shares.")
@repeated("--quota", "RESOURCE=AMOUNT,...", "The most that it may hold.")
@repeated("--guarantee", "RESOURCE=AMOUNT,...", "What it lends while idle, and wins back.")
@click.option("--parent", metavar="TENANT", help="The tenant that it is part of.")
@click.option("--max-priority", type=int, help="The highest priority that its members may give.")
@click.option("--max-members", type=int, help="The most members that they may ask for.")
@repeated("--storage", "POOL[/PATTERN]", "Volumes that they may use.")
@repeated("--network", "NAME", "A network that they may join.")
@repeated("--tolerate", "TAINT", "A taint that they may tolerate.")
@click.option(
    "--rules-about-others/--no-rules-about-others",
    default=None,
    help="Whether their rules may count other tenants' work.",
)
def tenant(remote: Remote, name: str, **flags: Any) -> None:
    """Set a tenant's terms. Those that are not named stay.

    A flag replaces all that the term had, and an empty value, as in --quota '', clears it.

    \b
    Examples:
      moorage tenant red --quota cpu=64,memory=256Gi --weight 2
      moorage tenant red --storage 'vms/red-*' --network lan --max-priority 5
    """
    terms = {field: amounts_in(words) for field in _AMOUNTS if (words := flags.pop(field))}
    lists = {field: words for field, flag in _LISTS.items() if (words := flags.pop(flag))}
    fields = terms | {field: [*filter(None, words)] for field, words in lists.items()}
    if not (fields := fields | {field: each for field, each in flags.items() if each is not None}):
        raise click.UsageError("Name a term to set, such as --quota cpu=64.")
    answer = remote.send_whole({"type": "tenant", "id": name, **fields})
    remote.show(answer if remote.as_json else f"Set the terms of {name}.", "sentence")


COMMANDS = tenants, tenant
