"""A team is a token that has a pair of Kafka topics. These are their names and their ACLs."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import NamedTuple

from msgspec import json

from moorage.model.principals import Principal

TEAM_PREFIX = "moorage.team."
"""Within the `moorage.*` that the services may use."""
TEAM_PARTITION = -1
"""In a `rejected` on the events topic, this stands for the requests topic of a team."""
_ID = re.compile(r"[a-z0-9-]{1,40}-[0-9a-f]{16}")


class Acl(NamedTuple):
    operation: str
    resource: str
    name: str
    is_prefix: bool = False


class Team(NamedTuple):
    id: str
    """It has no dot, so no team's prefix covers another's names."""

    @property
    def requests(self) -> str:
        return f"{TEAM_PREFIX}{self.id}.requests"

    @property
    def events(self) -> str:
        return f"{TEAM_PREFIX}{self.id}.events"

    @property
    def group(self) -> str:
        """Where the gateway keeps its offsets. It is one of the services' `moorage-*`."""
        return f"moorage-team-{self.id}"

    @property
    def acls(self) -> list[Acl]:
        return [
            Acl("Write", "topic", self.requests),
            Acl("Read", "topic", self.events),
            Acl("Read", "group", f"{TEAM_PREFIX}{self.id}.", is_prefix=True),
        ]


def new_team_id(principal: Principal, digest: str, created: float) -> str:
    """A token that is made again gets other topics, which no earlier record or ACL is about."""
    words = "-".join(re.findall("[a-z0-9]+", principal.name.lower()))[:40].rstrip("-")
    return f"{words or 'team'}-{sha256(json.encode([principal, digest, created])).hexdigest()[:16]}"


def is_team_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))
