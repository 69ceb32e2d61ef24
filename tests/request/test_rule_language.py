import orjson
import pytest

from moorage.request.intake import read_command
from moorage_schemas import limits
from tests.support.harness import place, rule

LEAF = rule("affinity", "t")


def body(command):
    return orjson.loads(read_command(orjson.dumps(command), (0, 0)).body)


def wrapped(levels):
    return {"kind": "any", "of": [wrapped(levels - 1)]} if levels else LEAF


def test_rules_have_one_spelling_at_every_level():
    written = {"kind": "spread", "tag": "t", "soft": False, "tenants": ["b", "a", "b"]}
    meant = rule("spread", "t", max_skew=1, tenants=["a", "b"])
    rules = [{"kind": "any", "soft": False, "of": [{"kind": "all", "soft": True, "of": [written]}]}]
    assert body(place("a", rules=rules))["rules"] == [
        {"kind": "any", "of": [{"kind": "all", "soft": True, "of": [meant]}]}
    ]


def test_nesting_is_allowed_up_to_its_limit():
    deepest = wrapped(limits.MAX_RULE_NESTING)
    assert body(place("a", rules=[deepest]))["rules"] == [deepest]
    too_deep = place("a", rules=[wrapped(limits.MAX_RULE_NESTING + 1)])
    assert body(too_deep) == {"detail": "rules is nested deeper than the limit of 32 levels"}


def test_rules_are_counted_over_all_levels():
    halves = [{"kind": "all", "of": [LEAF] * (limits.MAX_RULES // 2)}] * 2
    assert body(place("a", rules=halves))["rules"] == halves
    assert "limit of 4,096" in body(place("a", rules=[*halves, LEAF]))["detail"]


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        ("update", {"tags": [], "rules": [], "meta": {"a": 1}}, {"tags": [], "rules": []}),
        ("update", {"priority": 0, "evictable": False}, {"priority": 0, "evictable": False}),
        ("tenant", {"weight": 1}, {"weight": 1}),
        ("tenant", {"quota": {}}, {"quota": {}}),
        ("tenant", {"quota": {"cpu": "250m", "ecu": 2}}, {"quota": {"cpu": 250, "ecu": 2000}}),
        ("node", {"taints": ["b", "a", "b"]}, {"taints": ["a", "b"]}),
        ("node", {"taints": []}, {"taints": []}),
    ],
)
def test_a_change_carries_exactly_what_it_names(kind, written, meant):
    assert body({"type": kind, "id": "a"} | written) == meant
