"""What each role may send, and that nothing is gained sideways."""

import pytest

from moorage.model.commands import BODIES
from moorage.model.principals import NOBODY, Principal, header_of, principal_in
from moorage.placement import once
from moorage.placement.authorisation import RULES
from moorage_schemas.commands import COMMANDS
from moorage_schemas.commands.tokens import ACCESS_POOL
from tests.support.harness import Harness, adopt, node, place, release, rule
from tests.support.hosts import NAS, do, guest, host
from tests.support.state import picture

RED, BLUE = (Principal(f"{name}-ci", "member", name) for name in ("red", "blue"))
AGENT = Principal("a's", "agent", node="a")
ROLES = {
    "admin": Principal("root", "admin"),
    "operator": Principal("ops", "operator"),
    "viewer": Principal("wall", "viewer"),
    "member": RED,
    "other member": BLUE,
    "agent": AGENT,
    "other agent": Principal("c's", "agent", node="c"),
    "admin of another pool": Principal("far", "admin", pool="far"),
}
ADMIN, STAFF = {"admin"}, {"admin", "operator"}
OWNERS, AGENTS = {*STAFF, "member"}, {*STAFF, "agent"}
COPY = {"id": "web", "generation": 1}
SAMPLES = {
    "place": (place("new", tenant="red"), OWNERS),
    "place_spec": (do("place_spec", "s", spec="x(1)", resources={}, tenant="red"), OWNERS),
    "update": (do("update", "web", tags=["x"]), OWNERS),
    "resize": (do("resize", "web", resources={"cpu": 2}), OWNERS),
    "scale": (do("scale", "web", count=2), OWNERS),
    **{kind: (do(kind, "web"), OWNERS) for kind in ("release", "stop", "start")},
    "forget": (do("forget", "busy"), AGENTS),
    "move": (do("move", "web", to="b"), STAFF),
    **{
        kind: (do(kind, node="a"), STAFF)
        for kind in ("cordon", "uncordon", "remove_node", "drain", "node_down")
    },
    **{kind: (do(kind), STAFF) for kind in ("rebalance", "check_failover", "configure")},
    "schedule": (do("schedule", "batch", workloads=[1], steps=1, solver="mct"), STAFF),
    "check_fences": (do("check_fences"), STAFF),
    "prune": (do("prune", source="vmware", of="work", keep=[]), STAFF),
    "fence_failed": (do("fence_failed", node="a", detail=""), STAFF),
    "tenant": (do("tenant", "red", max_priority=9), ADMIN),
    "remove_pool": (do("remove_pool"), ADMIN),
    "token": (do("token", "t", digest="0" * 64, role="admin", pool=ACCESS_POOL), ADMIN),
    "revoke_token": (do("revoke_token", "t", pool=ACCESS_POOL), ADMIN),
    "node": (node("a", cpu=9), AGENTS),
    "adopt": (adopt("old", "a"), AGENTS),
    "heartbeat": (do("heartbeat", node="a", agent="one"), AGENTS),
    "report": (do("report", node="a", running=[]), AGENTS),
    "found": (do("found", "web", node="a"), AGENTS),
    "stopped": (do("stopped", "web", node="a"), AGENTS),
    "action_failed": (do("action_failed", "web", node="a", action="stop", detail=""), AGENTS),
    "start_failed": (do("start_failed", detail="", **COPY), AGENTS),
    "exited": (do("exited", **COPY), AGENTS),
    "observed": (do("observed", definition="<domain/>", **COPY), AGENTS),
    "usage": (do("usage", members=[], ref="r"), {*OWNERS, *AGENTS, "other member", "other agent"}),
    **{kind: (do(kind, move=1), AGENTS) for kind in ("move_done", "move_failed")},
}


def pool(*commands):
    """Red's `web` runs on a, and something else is moving from a to b."""
    harness = Harness(host("a", vms=NAS), place("web", tenant="red"), manual_moves=True)
    harness.send(adopt("busy", "a"), host("b", vms=NAS), node("c", cpu=0))
    harness.send(do("move", "busy", to="b"), *commands)
    return harness


def answer(harness, by, command):
    first = harness.send_as(by, command)[0]
    return first.get("reason", first["type"])


def test_every_command_has_a_rule_and_a_sample():
    assert RULES.keys() == BODIES.keys() - {"invalid"}
    assert SAMPLES.keys() == COMMANDS.keys()


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_command_is_forbidden_to_all_but_its_roles_and_then_changes_nothing(kind):
    command, allowed = SAMPLES[kind]
    for role, by in ROLES.items():
        harness = pool()
        before, events = picture(harness.state), harness.send_as(by, command)
        assert events[0].get("reason") != "invalid"
        assert (events[0].get("reason") != "forbidden") == (role in allowed), role
        assert events[0]["by"] == by.name
        assert role in allowed or (len(events), picture(harness.state)) == (1, before)


def test_a_members_work_is_its_tenants():
    harness = pool()
    spec = do("place_spec", "s", spec="x(1)", resources={})
    assert [event["tenant"] for event in harness.send_as(BLUE, place("new"), spec)] == ["blue"] * 2
    assert answer(harness, BLUE, place("new")) == "accepted"
    (conflict,) = harness.send_as(BLUE, place("web"))
    assert (conflict["reason"], "red" in str(conflict)) == ("conflict", False)


NESTED = {"kind": "any", "of": [rule("anti_affinity", "db", tenants=["blue"])]}
PRIVILEGES = [
    ({"priority": 5}, {"max_priority": 5}),
    ({"tolerates": ["gpu"]}, {"tolerates": ["gpu"]}),
    ({"rules": [rule("anti_affinity", "db", tenants="others")]}, {"rules_about_others": True}),
    ({"rules": [NESTED]}, {"rules_about_others": True}),
    ({"meta": guest("", "red-1", read_only=True)["meta"]}, {"storage": ["vms"]}),
    ({"meta": {"kernel": {"pool": "vms", "volume": "red-1"}}}, {"storage": ["vms/red-*"]}),
    ({"meta": {"networks": [{"network": "lan"}]}}, {"networks": ["lan"]}),
]


@pytest.mark.parametrize(("fields", "terms"), PRIVILEGES)
def test_what_needs_terms_is_not_had_by_placing_updating_or_scaling(fields, terms):
    harness = pool(place("granted", tenant="red", **fields))
    attempts = [place("new", **fields), do("scale", "granted", count=2)]
    attempts += [] if "tolerates" in fields else [do("update", "web", **fields)]
    assert {answer(harness, RED, each) for each in attempts} == {"forbidden"}
    assert answer(harness, RED, do("update", "granted", tags=["x"])) == "accepted"
    harness.send(do("tenant", "red", **terms))
    assert "forbidden" not in {answer(harness, RED, each) for each in attempts}


def test_work_of_a_higher_priority_may_shrink_but_not_grow():
    harness = pool(place("vip", {"cpu": 2}, tenant="red", priority=9))
    sizes = (do("resize", "vip", resources={"cpu": cpu}) for cpu in (3, 1))
    assert [answer(harness, RED, each) for each in sizes] == ["forbidden", "resized"]


def test_work_with_a_privilege_is_not_the_tenants_to_make_into_something_else():
    harness = pool(place("vip", tenant="red", tolerates=["secure"], evictable=True))
    changes = {"evictable": False}, {"meta": {"command": "x"}}, {"rules": []}, {"movable": True}
    answers = [answer(harness, RED, do("update", "vip", **each)) for each in changes]
    assert answers == [*["forbidden"] * 3, "accepted"]


def test_a_pattern_of_volumes_cannot_be_climbed_out_of():
    harness = pool(do("tenant", "red", storage=["vms/red-*"]))
    assert answer(harness, RED, guest("x", "red-/../blue")) == "forbidden"


@pytest.mark.parametrize("fields", [{"tolerates": ["secure"]}, {"meta": {"command": "x"}}])
def test_an_agent_cannot_adopt_its_way_onto_other_nodes(fields):
    assert answer(pool(), AGENT, adopt("x", "a", **fields)) == "forbidden"


def test_a_name_that_passes_to_another_tenant_inherits_no_keys():
    harness = pool()
    for tenant in "red", "blue":
        assert answer(harness, Principal("ci", "member", tenant), place("x", once="1")) == "placed"
        harness.send(release("x"))


def test_the_volume_of_another_tenant_is_closed_even_while_that_is_stopped():
    terms = (do("tenant", name, storage=["vms"]) for name in ("red", "blue"))
    harness = pool(*terms, guest("db", "db", tenant="red"), do("stop", "db"), do("stopped", "db"))
    harness.send(guest("reader", "iso", read_only=True, tenant="red"))
    assert answer(harness, BLUE, guest("thief", "db", read_only=True)) == "forbidden"
    assert answer(harness, BLUE, place("squatter", tags=["volume vms/db"])) == "forbidden"
    assert answer(harness, BLUE, guest("mine", "iso", read_only=True)) == "placed"


def test_a_tenant_has_only_so_many_members_whatever_they_do():
    harness = pool(do("tenant", "red", max_members=4))
    harness.send_as(RED, place("big", {"cpu": 99}, count=2), place("off"), do("stop", "off"))
    assert answer(harness, RED, place("more")) == "forbidden"
    assert answer(harness, RED, do("scale", "web", count=2)) == "forbidden"
    harness.send_as(RED, do("scale", "big", count=1))
    assert answer(harness, RED, place("more")) == "placed"
    harness.send(*map(release, list(harness.state.requests)))
    assert not harness.state.members_of


def test_a_member_cannot_use_up_the_pools():
    assert answer(pool(), RED, place("x", pool="mine")) == "forbidden"


def test_an_agent_cannot_undo_what_an_operator_has_said_of_its_node():
    harness = pool(do("node", "a", taints=["x"], labels={"zone": "1"}), do("node_down", node="a"))
    harness.send_as(AGENT, do("node", "a", taints=[], labels={"zone": "2"}))
    fields = harness.state.nodes["a"].fields
    assert (fields["taints"], fields["labels"], fields["down"]) == (["x"], {"zone": "1"}, True)


def test_an_agent_cannot_free_or_define_what_is_on_another_node():
    harness = pool(guest("db", "db", rules=[{"kind": "label", "key": "node", "in": ["b"]}]))
    harness.send(do("stop", "db"))
    assert answer(harness, AGENT, do("observed", "db", node="a", definition="x")) == "forbidden"
    failure = do("action_failed", "db", node="a", action="stop", detail="")
    assert answer(harness, AGENT, failure) == "forbidden"
    assert answer(harness, AGENT, do("forget", "web")) == "forbidden"
    harness.send_as(AGENT, do("stopped", "db"))
    assert harness.state.tables.stopping


def test_a_key_belongs_to_its_sender_who_pushes_out_only_its_own(monkeypatch):
    monkeypatch.setattr(once, "KEYS_OF_A_SENDER", 3)
    harness = pool()
    assert answer(harness, RED, place("r", once="0")) == "placed"
    for number in range(9):
        assert answer(harness, BLUE, place(f"b{number}", {"cpu": 0}, once=str(number))) == "placed"
    harness.send(release("r"), release("b8"), release("b0"))
    assert answer(harness, RED, place("r", once="0")) == "accepted"
    assert answer(harness, BLUE, place("b8", {"cpu": 0}, once="8")) == "accepted"
    assert answer(harness, BLUE, place("b0", {"cpu": 0}, once="0")) == "placed"


def test_tokens_and_all_else_keep_to_their_own_pools():
    harness = pool()
    stray = SAMPLES["token"][0] | {"pool": "default"}
    events = harness.send(stray, node("a", cpu=1) | {"pool": ACCESS_POOL})
    assert [event["reason"] for event in events] == ["refused"] * 2


@pytest.mark.parametrize("header", [b"", None, b"{}", b'{"name": "x", "role": "god"}', b"\xff"])
def test_a_header_that_cannot_be_read_gives_no_rights(header):
    name, sound = header_of(RED)
    assert (principal_in([(name, sound)]), principal_in([("other", b"")])) == (RED, None)
    assert principal_in([(name, header)]) == NOBODY
    assert answer(pool(), NOBODY, place("x")) == "forbidden"


@pytest.mark.parametrize("is_restored", [True, False])
def test_an_agent_that_claims_a_restore_gains_a_tenant_but_no_priority_or_toleration(is_restored):
    own = [rule("anti_affinity", "db"), {"kind": "label", "key": "node", "not_in": ["c"]}]
    rules = [*own, rule("anti_affinity", "x", tenants="all")]
    asked = {"tags": ["db"], "rules": rules, "priority": 9, "tolerates": ["gpu", "secret"]}
    asked["evictable"] = True
    red = {"type": "tenant", "id": "red", "max_priority": 2, "tolerates": ["gpu"]}
    [placed] = Harness(host("a", vms=NAS)).send(place("vm", tenant="red", **asked))
    harness = Harness(host("a", vms=NAS), red)
    harness.send({"type": "heartbeat", "node": "a", "agent": "x", "rolled_back": is_restored})
    again = adopt("vm", "a", tenant="red", recovered=True, **placed["terms"])
    [adopted] = harness.send_as(AGENT, again)
    assert adopted["terms"] == {"tags": ["db"], "rules": own}
    assert adopted["tenant"] == ("red" if is_restored else "default")
    assert answer(harness, AGENT, again | {"id": "other", "meta": {"a": 1}}) == "forbidden"
    harness.send(host("a", vms=NAS) | {"taints": ["gpu"]})
    humble = {"priority": -1, "evictable": True, "tolerates": ["gpu"]}
    [adopted] = harness.send_as(AGENT, adopt("low", "a", recovered=True, **humble))
    assert adopted["terms"] == humble
