"""`moorage token acls`."""

from __future__ import annotations

import shlex
from functools import partial

import click

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import Remote, remote_command


@partial(remote_command, has_pool=False)
@click.argument("name")
@click.option(
    "--user", required=True, help="The team's user in Kafka: a login, or a certificate's."
)
def acls(remote: Remote, name: str, user: str) -> None:
    """Print the commands that open a token's Kafka topics to a user.

    NAME is a token that was made with --topics. Its team's id serves too, and needs no server.
    The commands read MOORAGE_KAFKA, and a Kafka admin's login from admin.properties.

    \b
    Example:
      moorage token acls red-ci --user red | sh
    """
    from moorage.model.teams import Team, is_team_id

    user = user.removeprefix("User:")
    if user.strip() in ("", "*") or not user.isprintable():
        raise click.BadParameter("must name one Kafka user.", param_hint="--user")
    team = Team(name)
    if not is_team_id(name):
        tokens = remote.client.items("tokens")
        if (token := next((each for each in tokens if each["id"] == name), None)) is None:
            give_up(f"There is no token {name!r}.", REFUSED)
        if not token["team"]:
            give_up(f"The token {name!r} has no topics; make one with --topics.", REFUSED)
        team = Team(token["team"])
    if remote.as_json:
        rules = [each._asdict() for each in team.acls]
        return remote.show({"team": team.id, "principal": f"User:{user}", "acls": rules}, "")
    click.echo(f"# The team's address is kafka://SERVERS/{team.id}")
    for operation, resource, pattern, is_prefix in team.acls:
        words = ["--allow-principal", f"User:{user}", "--operation", operation]
        words += [f"--{resource}", pattern] + ["--resource-pattern-type", "prefixed"] * is_prefix
        click.echo(
            'kafka-acls.sh --bootstrap-server "$MOORAGE_KAFKA" --command-config admin.properties '
            f"--add {shlex.join(words)}"
        )
    return None
