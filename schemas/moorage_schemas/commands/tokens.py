"""Commands that make and revoke tokens. They never carry a token itself."""

from typing import Literal, Self

from pydantic import Field, model_validator

from moorage_schemas.commands.base import TYPE, BaseCommand
from moorage_schemas.fields import EntryError, Lifetime, Name, PlainName

ACCESS_POOL = "moorage.access"
"""It holds the tokens, and nothing else."""

Role = Literal["admin", "operator", "member", "viewer", "agent"]


class CreateToken(BaseCommand):
    """Let whoever has a secret act in a role."""

    type: Literal["token"] = Field(description=TYPE)
    id: PlainName = Field(description="Its name, which events give as `by`.")
    digest: str = Field(pattern="^[0-9a-f]{64}$", description="The secret's SHA-256, in hex.")
    role: Role = Field(description="What it may do.")
    tenant: Name | None = Field(default=None, description="Whose work a member's is.")
    node: Name | None = Field(default=None, description="The node of an agent.")
    for_pool: Name | None = Field(default=None, description="Its one pool. Left out, any.")
    expires_in: Lifetime | None = Field(
        default=None, description="Seconds for which it is good. Left out, until it is revoked."
    )
    topics: bool = Field(default=False, description="Whether it gets Kafka topics of its own.")

    @model_validator(mode="after")
    def _check_scope(self) -> Self:
        for field, role in ("tenant", "member"), ("node", "agent"):
            if getattr(self, field) is None and self.role == role:
                raise EntryError(field, f'is required for the role "{role}"')
            if getattr(self, field) is not None and self.role != role:
                raise EntryError(field, f'limits only the role "{role}", not "{self.role}"')
        return self


class RevokeToken(BaseCommand):
    """End a token, and the streams that were opened with it."""

    type: Literal["revoke_token"] = Field(description=TYPE)
    id: PlainName = Field(description="Its name.")
