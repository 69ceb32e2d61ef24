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

REMEDY = (
    "run the agent as another user with a token of the role agent, or give it "
    "--option trust_work=yes if its program keeps work away from its user's files"
)


def require_no_escalation(setup: Setup, work: Json) -> None:
    for url, token in _tokens_in_reach(setup):
        try:
            with BlockingClient(url, pool=setup.pool, token=token, ca=setup.ca) as client:
                issued = client.read("tokens")
                if not _may_be_anothers(issued, setup.pool, work.get("tenant", "default")):
                    continue
                client.read("node", id=setup.node)
        except (Forbidden, NotFound):  # it is no admin's token, or a server of other nodes
            continue
        except MoorageError as error:
            raise Failure(f"cannot tell who may have placed it ({error}); {REMEDY}") from None
        raise Failure(f"it could read an admin's token, and others may place work; {REMEDY}")


def _tokens_in_reach(setup: Setup) -> Iterator[tuple[str, str]]:
    """Each with the address of its server."""
    servers = {server: server.url for server in own_servers()}
    if setup.url:
        with suppress(MoorageError):
            url = read_url(setup.url)
            if server := find_server(url.host, port_of(url)):
                servers[server] = setup.url  # which has the name on its certificate
        if token := os.environ.get("MOORAGE_TOKEN", "").strip():
            yield setup.url, token
    yield from ((address, server.secret) for server, address in servers.items())


def _may_be_anothers(issued: Json, pool: str, tenant: str) -> bool:
    """Work outlasts the token that placed it, and a revoked token leaves only a higher `seq`."""
    return issued["seq"] > len(issued["items"]) or any(
        each["role"] == "operator" or (each["role"], each["tenant"]) == ("member", tenant)
        for each in issued["items"]
        if each["pool"] in (None, pool)
    )
