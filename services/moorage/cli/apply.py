"""`moorage apply FILE...`."""

from __future__ import annotations

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.importing import file_options, print_commands, read_files, tell_of
from moorage.cli.remote import Remote, plain, remote_command
from moorage.formats.words import counted, inert

if TYPE_CHECKING:
    from moorage.estates.sources import Flags, Sourced
    from moorage.model.plain_json import Json

LINES_SHOWN = 10


@remote_command
@file_options
@click.option("--dry-run", is_flag=True, help="Print the commands as JSON Lines, and send none.")
@click.option("--force", is_flag=True, help="Even if it overfills nodes or empties a pool.")
def apply(remote: Remote, files: tuple[str, ...], flags: Flags, dry_run: bool, force: bool) -> None:
    """Send files of commands, inventories or exports.

    FILE is JSON Lines, YAML, a table of nodes and running work, or an export of RVTools, Proxmox
    or Kubernetes; - is standard input. If any line is invalid, nothing is sent.

    \b
    Examples:
      moorage apply examples/first.jsonl
      moorage apply examples/inventory.csv --dry-run
      moorage apply examples/rvtools
    """
    from moorage.cli import apply_checks

    client = remote.client
    is_told = click.get_current_context().get_parameter_source("pool") != ParameterSource.DEFAULT
    pool = client.pool if is_told else None
    sources = read_files(files, flags, pool, "Nothing was sent.")
    tell_of(sources.estate)
    if dry_run:
        return print_commands(each.command for each in sources.commands())
    if client.reads_state and not force and (harms := list(apply_checks.harms(client, sources))):
        _list(harms)
        give_up("Nothing was sent. If that is meant, apply it again with --force.", REFUSED)
    sent = list(sources.commands())
    answers = [plain(answer) for answer in client.send_many(each.command for each in sent)]
    answered = list(zip(sent, answers, strict=True))
    if remote.as_json:
        for each, answer in answered:
            remote.show(answer | ({"line": each.line} if each.line else {}), "event")
    else:
        _list_rejections(answered)
        _sum_up(answered)
    if client.reads_state and (broken := apply_checks.violations(remote, answered)):
        click.echo(f"{counted(len(broken), 'violation')}:", err=True)
        _list([f"  {event['pool']}: {event['detail']}" for event in broken])
    if any(answer["type"] == "rejected" for answer in answers):
        sys.exit(REFUSED)
    names = [each.name for each in sources.estate.pools]
    if names and client.pool not in names and not remote.as_json:
        click.echo(inert(f"See a pool with: moorage status --pool {shlex.quote(names[0])}"))
    return None


def _list_rejections(answered: Sequence[tuple[Sourced, Json]]) -> None:
    """All those of lines that someone wrote. An export may have thousands with one cause."""
    of_exports = []
    for each, answer in answered:
        if answer["type"] == "rejected":
            line = f"{each.place}: rejected: {answer['detail']}"
            if each.line:
                click.echo(inert(line), err=True)
            else:
                of_exports.append(line)
    _list(of_exports)


def _sum_up(answered: Sequence[tuple[Sourced, Json]]) -> None:
    kinds = Counter(
        # The answer to an `adopt` that replaces a record is the end of the old one.
        "changed" if answer["type"] == "forgotten" and "source" in each.command else answer["type"]
        for each, answer in answered
    )
    tally = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    click.echo(f"Sent {counted(len(answered), 'command')}{': ' * bool(tally)}{tally}.")
    for field, noun, what in (
        ("forgotten", "workload", "forgotten"),
        ("removed", "node", "removed"),
        ("cordoned", "node", "cordoned, as other work remains there"),
    ):
        if count := sum(answer.get(field, 0) for _, answer in answered):
            click.echo(f"No longer in the export: {counted(count, noun)}, {what}.")


def _list(lines: Sequence[str]) -> None:
    for line in lines[:LINES_SHOWN]:
        click.echo(inert(line), err=True)
    if len(lines) > LINES_SHOWN:
        click.echo(f"  and {len(lines) - LINES_SHOWN:,} more", err=True)
