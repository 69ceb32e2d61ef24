"""The `moorage` command. Each subcommand imports what it needs only when it runs."""

import click

from moorage.cli import apply, changes, nodes, pool, power, recovery, requests, tenants, top
from moorage.cli.agent import agent
from moorage.cli.audit import audit
from moorage.cli.connect import connect, disconnect
from moorage.cli.drain import drain
from moorage.cli.fence import fence
from moorage.cli.history import history
from moorage.cli.importing import import_
from moorage.cli.maintain import maintain
from moorage.cli.platforms import require_platform
from moorage.cli.prometheus import prometheus
from moorage.cli.run import run
from moorage.cli.schedule import generate, schedule
from moorage.cli.serve import serve
from moorage.cli.service import service
from moorage.cli.simulate import simulate
from moorage.cli.tokens import token, whoami


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="moorage")
@click.pass_context
def main(context: click.Context) -> None:
    """Decide where VMs and containers run.

    \b
    Examples:
      moorage audit examples/cluster
      moorage serve
      moorage node add oak cpu=16 memory=64Gi
      moorage place web cpu=2 memory=4Gi --count 3
      moorage why web

    \b
    Shell completion (or zsh_source, in ~/.zshrc):
      eval "$(_MOORAGE_COMPLETE=bash_source moorage)"
    """
    require_platform(context.invoked_subcommand)


for command in (
    *requests.COMMANDS,
    *changes.COMMANDS,
    *tenants.COMMANDS,
    *power.COMMANDS,
    *nodes.COMMANDS,
    *pool.COMMANDS,
    *top.COMMANDS,
    *recovery.COMMANDS,
    apply.apply,
    import_,
    audit,
    drain,
    history,
    token,
    whoami,
):
    main.add_command(command)
main.add_command(run)
main.add_command(simulate)
main.add_command(schedule)
main.add_command(generate)
main.add_command(serve)
main.add_command(service)
main.add_command(agent)
main.add_command(prometheus)
main.add_command(fence)
main.add_command(connect)
main.add_command(disconnect)
main.add_command(maintain)
