"""`moorage prometheus`."""

from __future__ import annotations

import os
from typing import Any

import click

from moorage.cli.agent import until_signalled
from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import ca_option, given, url_option
from moorage.formats.words import counted, inert


@click.command(params=[url_option(), ca_option()])
@click.argument("address")
@click.option("--cpu", metavar="QUERY", help="Gives the cores that each member uses.")
@click.option("--memory", metavar="QUERY", help="Gives the bytes that each member uses.")
@click.option(
    "--id",
    "name",
    required=True,
    metavar="LABEL",
    help="The label that holds a member's id, or text such as '{namespace}/{pod}'.",
)
@click.option("--index", metavar="LABEL", help="The label that holds its index. Left out, 0.")
@click.option("--pool", default="default", envvar="MOORAGE_POOL", help="The pool.")
@click.option(
    "--every",
    type=click.FloatRange(min=0.1, max=3600),
    default=30,
    metavar="SECONDS",
    help="Seconds between reports (30).",
)
@click.option("--once", is_flag=True, help="Send one report, and exit.")
@click.option("--dry-run", is_flag=True, help="Print one report as JSON Lines, and send nothing.")
@click.option("--prometheus-ca", metavar="FILE", help="A PEM file of the authorities to trust.")
@click.option("--org-id", metavar="NAME", help="The X-Scope-OrgID that Mimir and Cortex ask for.")
def prometheus(cpu: str | None, memory: str | None, **arguments: Any) -> None:
    """Report what members use, from queries to the Prometheus at ADDRESS.

    Its credentials are read from MOORAGE_PROMETHEUS_TOKEN, or from MOORAGE_PROMETHEUS_USER and
    MOORAGE_PROMETHEUS_PASSWORD. The pool's token is read from MOORAGE_TOKEN.

    \b
    Example:
      moorage prometheus http://localhost:9090 --id name --dry-run \\
        --cpu 'sum by (name) (rate(container_cpu_usage_seconds_total[2m]))' \\
        --memory 'sum by (name) (container_memory_working_set_bytes)'
    """
    import asyncio

    from moorage.client import MoorageError
    from moorage.observe.logs import set_up_logging
    from moorage.prometheus.queries import QueryError

    if not (queries := given(cpu=cpu, memory=memory)):
        raise click.UsageError("Give --cpu, --memory or both.")
    set_up_logging()
    try:
        asyncio.run(until_signalled(_run(queries, **arguments)))
    except (QueryError, MoorageError) as error:
        give_up(str(error))
    except _NoMembers:
        give_up("No series is of a running member; check the queries and --id.", REFUSED)


class _NoMembers(Exception):
    pass


async def _run(
    queries: dict[str, str],
    address: str,
    name: str,
    index: str | None,
    url: str,
    ca: str | None,
    pool: str,
    every: float,
    once: bool,
    dry_run: bool,
    prometheus_ca: str | None,
    org_id: str | None,
) -> None:
    from contextlib import aclosing

    from moorage.client import Client
    from moorage.client.usage import usage_records
    from moorage.prometheus.matching import Naming
    from moorage.prometheus.queries import Prometheus
    from moorage.prometheus.shell import Adapter

    async with (
        aclosing(Prometheus(address, os.environ, prometheus_ca, org_id)) as source,
        Client(url, pool=pool, ca=ca) as client,
    ):
        adapter = Adapter(source, queries, Naming(name, index), client)
        if not (once or dry_run):
            return await adapter.run(every)
        members, notes = await adapter.read()
        for note in notes.values():
            click.echo(inert(note), err=True)
        if not members:
            raise _NoMembers
        if dry_run:
            for record in usage_records(pool, members):
                click.echo(record)
        else:
            await client.report_usage(members)
            click.echo(f"Reported {counted(len(members), 'member')}.")
