"""What users may send and what placement reads must name the same things."""

import pytest
from msgspec.structs import fields

from moorage.model.commands import BODIES
from moorage.model.nodes import NodeFields
from moorage.model.settings import Settings
from moorage.model.tables import TenantTerms
from moorage.model.terms import Terms
from moorage.request.canonical import HEAD
from moorage_schemas.commands import COMMANDS


def sent(kind):
    return COMMANDS[kind].model_fields.keys() - HEAD


def declared(record):
    return {field.name for field in fields(record)}


def test_every_command_has_a_body():
    assert BODIES.keys() - COMMANDS.keys() == {"invalid", "plan", "solved", "forecasts"}
    assert COMMANDS.keys() <= BODIES.keys()


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_body_has_its_commands_fields_with_their_defaults(kind):
    if declared(BODIES[kind]) not in ({"fields"}, {"text"}, {"items"}):
        assert declared(BODIES[kind]) == sent(kind)
        for field in fields(BODIES[kind]):
            public = COMMANDS[kind].model_fields[field.name]
            assert field.required == public.is_required()
            assert field.required or field.default == public.default


def test_every_field_that_is_stored_is_declared():
    assert declared(Settings) == sent("configure")
    assert declared(TenantTerms) == sent("tenant")
    assert declared(Terms) | {"tags", "rules"} >= sent("place") | sent("update")
    not_kept = {"keep", "source", "closed", "closed_because"}
    assert NodeFields.__annotations__.keys() >= sent("node") - not_kept
