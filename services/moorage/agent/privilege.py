"""Keeps the `exec` driver from handing an admin's token to someone who has a lesser one.

Work that runs as the agent's user can read all that the user can: the token of a server that the
user runs, that server's data, and the agent's own environment. Nothing can hide those from it, so
such work is not started.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from moorage.agent.ports import Failure, Json, Setup
from moorage.client import BlockingClient, Forbidden, MoorageError, NotFound
from moorage.client.http import read_url
from moorage.client.local_servers import find_server, own_servers
from moorage.client.owner import port_of

KAFKA_LOGINS = ("MOORAGE_KAFKA_PASSWORD", "MOORAGE_KAFKA_CERT")
REMEDY = (
    "run the agent as another user with a token of the role agent, or give it "
    "--option trust_work=yes if its program keeps work away from its user's files"
)


def require_no_admin_login(setup: Setup) -> None:
    """Kafka cannot be asked which tokens there are, so any work may be that of a lesser one."""
    logins = [name for name in KAFKA_LOGINS if os.environ.get(name)]
    if logins and not setup.has_own_topics:
        raise Failure(
            f"work could read this agent's Kafka login, and act as an admin; unset {logins[0]}, "
            "or give the agent topics of its own (`moorage token create --topics`) and a Kafka "
            "user that may use only those, or --option trust_work=yes if only admins place work"
        )


def require_no_escalation(setup: Setup, work: Json) -> None:
    for url, token in _tokens_in_reach(setup):
        try:
            with BlockingClient(url, pool=setup.pool, token=token, ca=setup.ca) as client:
                issued = client.read("tokens")
                if not (who := _lesser_placer(issued, setup.pool, work.get("tenant", "default"))):
                    continue
                client.read("node", id=setup.node)
        except (Forbidden, NotFound):  # it is no admin's token, or a server of other nodes
            continue
        except MoorageError as error:
            raise Failure(f"cannot tell who may have placed it ({error}); {REMEDY}") from None
        raise Failure(f"it could read an admin's token, and {who} may have placed it; {REMEDY}")


def _tokens_in_reach(setup: Setup) -> Iterator[tuple[str, str]]:
    """Each with the address of its server."""
    servers = {server: server.url for server in own_servers()}
    if setup.url:
        server = None
        with suppress(MoorageError):
            url = read_url(setup.url)
            if server := find_server(url.host, port_of(url)):
                servers[server] = setup.url  # which has the name on its certificate
        if token := os.environ.get("MOORAGE_TOKEN", "").strip():
            yield setup.url, token
        elif not server:  # only that server can have let the agent in, and its files are still here
            raise Failure("cannot tell who may have placed it, since the server has stopped")
    yield from ((address, server.secret) for server, address in servers.items())


def _lesser_placer(issued: Json, pool: str, tenant: str) -> str | None:
    for each in issued["items"]:
        may_place = each["role"] == "operator" or (each["role"], each["tenant"]) == (
            "member",
            tenant,
        )
        if may_place and each["pool"] in (None, pool):
            return f"the {each['role']} token {each['id']!r}"
    # Work outlasts the token that placed it.
    return "an operator or member token that has ended" if issued["ended"] else None
