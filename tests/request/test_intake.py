import json
import random
from codecs import BOM_UTF8
from collections import Counter

import pytest
from msgspec.structs import astuple

from moorage.request import intake
from moorage.request.intake import read_command, read_in_full
from moorage_schemas import limits
from moorage_schemas.commands import COMMANDS

ORIGIN = (3, 17)
DISK = {"id": "d", "kind": "hdd", "capacity": {"vdisks": 2}}
CLAIM = {"kind": "hdd", "resources": {"vdisks": 1}}


def read(command, key=None):
    record = json.dumps(command).encode() if isinstance(command, dict) else command
    return astuple(read_command(record, ORIGIN, key))[:-1]  # none has a sender


def place(**fields):
    return {"type": "place", "id": "a", "resources": {"cpu": 1}} | fields


def ruled(kind, **fields):
    return place(rules=[{"kind": kind, **fields}])


def claiming(**fields):
    return place(devices=[CLAIM | fields])


def node(**fields):
    return {"type": "node", "id": "n"} | fields


def nested(levels):
    return {"a": nested(levels - 1)} if levels > 1 else {}


def body(command):
    kind, _, _, text, *_ = read(command)
    assert kind != "invalid", text
    return json.loads(text)


def test_the_head_travels_beside_the_body():
    command = place(id="ns/ü: 1", pool="p", ref="r", once="k", at=5, meta={"b": 1, "a": [2]})
    text, meta = '{"resources":{"cpu":1000}}', '{"a":[2],"b":1}'
    assert read(command) == ("place", "p", "ns/ü: 1", text, meta, "r", "k", 5.0, ORIGIN)


def test_a_command_about_a_node_has_no_id():
    command = read({"type": "cordon", "node": "n"})
    assert command == ("cordon", "default", "", '{"node":"n"}', None, None, None, None, ORIGIN)


def test_equal_content_gives_equal_text():
    plain = place(resources={"cpu": 0.5, "memory": "1Gi"}, tags=["a", "b"], count=2)
    wordy = place(resources={"memory": 2**30, "cpu": "500m"}, tags=["b", "a", "b"], count=2)
    wordy |= {"min_count": 2, "wait": True, "tenant": "default", "rules": [], "meta": None}
    assert read(plain) == read(wordy)


def test_what_differs_from_a_default_is_kept():
    fields = {"count": 3, "min_count": 1, "wait": False, "tenant": "t", "resources": {"gpu": 0}}
    assert body(place(**fields)) == fields
    assert body({"type": "release", "id": "a", "index": 0}) == {"index": 0}


@pytest.mark.parametrize("movable", [True, False])
def test_movable_is_kept_whenever_it_is_given(movable):
    assert body(place(movable=movable))["movable"] is movable


def test_commands_about_moves_leave_out_their_defaults():
    assert body({"type": "move", "id": "a", "index": 0, "to": "n"}) == {"to": "n"}
    assert body({"type": "rebalance", "goal": "balance", "max_moves": 0}) == {"max_moves": 0}
    assert body({"type": "check_failover", "scope": "node"}) == {}
    assert body({"type": "node_down", "node": ["b", "a", "b"]}) == {"node": ["a", "b"]}


def test_an_update_holds_exactly_what_it_names():
    assert body({"type": "node", "id": "n", "labels": {}}) == {"labels": {}}
    assert body({"type": "node", "id": "n", "capacity": {"cpu": 2}}) == {"capacity": {"cpu": 2000}}
    settings = {"policy": "adaptive", "perfect_fit": False}
    assert body({"type": "configure", **settings, "enforce": None}) == settings


def test_rules_have_one_spelling():
    rules = [
        {"kind": "cardinality", "tag": "t", "min": 0, "max": 0, "tenants": ["y", "x", "y"]},
        {"kind": "cardinality", "tag": "t", "scope": "zone", "min": 2, "max": None},
        {"kind": "affinity", "tag": "t", "tenants": "others"},
        {"kind": "label", "key": "node", "not_in": ["b", "", "b"]},
    ]
    assert body(place(rules=rules))["rules"] == [
        {"kind": "cardinality", "tag": "t", "scope": "node", "max": 0, "tenants": ["x", "y"]},
        {"kind": "cardinality", "tag": "t", "scope": "zone", "min": 2},
        {"kind": "affinity", "tag": "t", "scope": "node", "tenants": "others"},
        {"kind": "label", "key": "node", "not_in": ["", "b"]},
    ]


def test_soft_is_kept_only_when_true():
    rule = {"kind": "label", "key": "k", "in": ["v"]}
    rules = [rule | {"soft": False}, rule | {"soft": True}]
    assert body(place(rules=rules))["rules"] == [rule, rules[1]]


def test_a_claim_keeps_its_order_of_kinds_and_its_first_resource():
    wordy = {"kind": ["ssd", "hdd", "ssd"], "resources": {"vdisks": 2, "disk": "1Gi"}}
    claims = [
        CLAIM | {"span": "one", "exclusive": False},
        wordy | {"span": "most", "exclusive": True},
    ]
    assert body({"type": "place", "id": "a", "devices": claims}) == {
        "resources": {},
        "devices": [
            {"kind": ["hdd"], "resources": {"vdisks": 1000}, "first": "vdisks"},
            {
                "kind": ["ssd", "hdd"],
                "resources": {"vdisks": 2000, "disk": 2**30},
                "first": "vdisks",
                "span": "most",
                "exclusive": True,
            },
        ],
    }


def test_a_nodes_devices_are_stored_and_its_ratios_stay_numbers():
    ratios = {"overcommit": {"cpu": 1.5}, "core_speed": 3}
    stored = DISK | {"capacity": {"vdisks": 2000}}
    assert body(node(devices=[DISK], **ratios)) == ratios | {"devices": [stored]}
    assert body(node(devices=[], overcommit={})) == {"devices": [], "overcommit": {}}


def test_adopted_work_names_its_cores_and_devices():
    held = {"id": "d", "resources": {"gpu": 0.5}, "exclusive": False}
    adopted = body(place(type="adopt", node="n", cores=[3, 0], devices=[held]))
    assert adopted["cores"] == [0, 3]
    assert adopted["devices"] == [{"id": "d", "resources": {"gpu": 500}}]


def test_settings_about_resources_have_one_spelling():
    written = {"default_resources": {"vdisks": 1}, "unscheduled_resources": ["b", "a", "b"]}
    stored = {"default_resources": {"vdisks": 1000}, "unscheduled_resources": ["a", "b"]}
    assert body({"type": "configure", "sharing": {}, **written}) == stored | {"sharing": {}}


def test_a_byte_order_mark_and_a_windows_line_end_change_nothing():
    assert read(BOM_UTF8 + json.dumps(place()).encode() + b"\r\n") == read(place())


def test_a_command_at_the_limits_is_read():
    name = "é" * limits.MAX_NAME_CHARACTERS
    assert body(place(id=name, meta=nested(limits.MAX_NESTING)))
    assert body(place(count=limits.MAX_COUNT))["count"] == limits.MAX_COUNT


REFUSALS = [
    (None, "the record is empty"),
    (b"place a", "the record is not JSON"),
    (b'{"type": "\xff"}', "the record is not JSON"),
    (b'{"type": "place", "id": "a", "resources": {"cpu": NaN}}', "the record is not JSON"),
    (b"[" * 100_000, "the record is not JSON"),
    (b"[]", "a command is one JSON object, not a list"),
    (b" " * 10**7, "the record takes 10,000,000 bytes; the limit is 524,288"),
    ({}, "type is required (known: action_failed, adopt, "),
    ({"Type": "place"}, 'type is required (found "Type")'),
    ({"type": []}, "type must be text, not a list"),
    ({"type": "plaec"}, 'type "plaec" is unknown; did you mean "place"?'),
    ({"type": "plan"}, 'type "plan" is unknown'),
    ({"type": "node_down", "node": []}, "node must not be empty"),
    ({"type": "node_down", "node": {}}, "node must be text, not an object"),
    ({"type": "node_down", "node": ["a", 1]}, "node[1] must be text, not 1"),
    ({"type": "move", "id": "a"}, "to is required"),
    ({"type": "move_done", "move": 0}, "move must be at least 1, not 0"),
    ({"type": "rebalance", "goal": "balanse"}, 'did you mean "balance"?'),
    ({"type": "rebalance", "max_moves": -1}, "max_moves must be at least 0"),
    ({"type": "configure", "max_moving": 0}, "max_moving must be at least 1"),
    ({"type": "configure", "unevenness_cost": -1}, "unevenness_cost must be at least 0"),
    ({"type": "release"}, "id is required"),
    ({"type": "cordon", "id": "n"}, 'id is not a field of "cordon"'),
    ({"type": "release", "id": "a", "meta": {}}, 'meta is not a field of "release"'),
    ({"type": "release", "id": "a", "index": -1}, "index must be at least 0, not -1"),
    ({"type": "node", "id": "n", "labels": {"node": "x"}}, "labels.node is reserved"),
    ({"type": "node", "id": "n", "labels": {"a/b": 1}}, 'labels["a/b"] must be text, not 1'),
    ({"type": "configure", "move_cost": "Size"}, 'not "Size"; did you mean "size"?'),
    (place(tgas=["web"]), 'tgas is not a field of "place"; did you mean "tags"?'),
    (place(tolerates="gpu"), 'tolerates must be a list, not "gpu"'),
    (place(priority=-(10**9) - 1), "priority must be at least -1,000,000,000"),
    (place(expires_in=0), "expires_in must be above 0"),
    ({"type": "tenant", "id": "t", "weight": 0}, "weight must be at least 1e-12, not 0"),
    ({"type": "tenant", "id": "t", "quota": {"cpu": -1}}, "quota.cpu must not be negative"),
    ({"type": "configure", "patience": -1}, "patience must be at least 0"),
    (place(id=""), "id must not be empty"),
    (place(id=7), "id must be text, not 7"),
    (place(id="x" * 1025), "id is longer than the limit of 1,024 characters"),
    (place(at=-1), "at must be at least 0, not -1"),
    (place(at=1.7e12), "at must be at most 100,000,000,000"),
    (place(count="3"), 'count must be a whole number, not "3"'),
    (place(count=True), "count must be a whole number, not true"),
    (place(count=100_001), "count must be at most 100,000, not 100001"),
    (place(wait=1), "wait must be true or false, not 1"),
    (place(count=2, min_count=3), "min_count is 3, which is above the count of 2"),
    (place(tags="web"), 'tags must be a list, not "web"'),
    (place(tags=["a", ""]), "tags[1] must not be empty"),
    (place(tags=["a"] * 257), "tags has more entries than the limit of 256"),
    (place(resources={"cpu": -1}), "resources.cpu must not be negative"),
    (
        place(resources={"CPU": 1}),
        'resources.CPU would be a resource of its own; did you mean "cpu"',
    ),
    (place(resources={"disk ": "1G"}), 'did you mean "disk"'),
    (place(resources={"": 1}), "a name in resources must not be empty"),
    ({"type": "place", "id": "a", "cores": 0}, "resources is required"),
    ({"type": "resize", "id": "a"}, "resources is required"),
    (place(resources={"a\n": 1}), "a name in resources must not hold a control character"),
    (place(cores=4097), "cores must be at most 4,096"),
    (place(io="hevy"), 'did you mean "heavy"?'),
    (place(devices=["ssd"]), 'devices[0] must be an object, not "ssd"'),
    (claiming(kind=[]), "devices[0].kind must not be empty"),
    (claiming(kind="a\0"), "devices[0].kind must not hold a control character"),
    (claiming(span="fewst"), 'devices[0].span must be "one", "fewest" or "most", not "fewst"'),
    (claiming(spam="one"), 'devices[0].spam is not a field of a claim; did you mean "span"?'),
    (claiming(resources={}), "devices[0].resources must start with a resource that is above"),
    (claiming(resources={"a": 0, "b": 1}), "must start with a resource that is above zero"),
    (node(capacity={"ecu": 1}), 'capacity.ecu belongs only in the "resources" of a request'),
    (node(overcommit={"ecu": 2}), '"core_speed"'),
    (node(overcommit={"cpu": 0}), "overcommit.cpu must be above 0, not 0"),
    (node(overcommit={"cpu": 101}), "overcommit.cpu must be at most 100"),
    (node(overcommit={"CPU": 2}), 'did you mean "cpu"?'),
    (node(core_speed=0), "core_speed must be at least 0.01, not 0"),
    (node(devices=[DISK, DISK]), 'devices has the id "d" twice, at [0] and [1]'),
    (node(devices=[DISK | {"id": "\x1f"}]), "devices[0].id must not hold a control character"),
    (place(type="adopt", node="n", cores=[1, 1]), "cores has the core 1 twice"),
    (place(meta=[]), "meta must be an object, not a list"),
    (place(meta=nested(33)), "meta is nested deeper than the limit of 32 levels"),
    (place(meta={"a": "x" * 20_000}), "meta takes 20,008 bytes; the limit is 16,384"),
    (place(rules=["apart"]), 'rules[0] must be an object, not "apart"'),
    (place(rules=[{"tag": "t"}]), "rules[0].kind is required"),
    (ruled("anti-affinity"), 'rules[0].kind "anti-affinity" is unknown; did you mean "anti_aff'),
    (ruled("any", of=[]), "rules[0].of must not be empty"),
    (ruled("all", of=[{"kind": "spread"}]), "rules[0].of[0].tag is required"),
    (ruled("spread", tag="t", max_skew=0), "rules[0].max_skew must be at least 1"),
    (ruled("affinity"), "rules[0].tag is required"),
    (ruled("affinity", tag="t", soft=1), "rules[0].soft must be true or false"),
    (ruled("affinity", tag="t", tenants="other"), 'did you mean "others"?'),
    (ruled("affinity", tag="t", tenants=[1]), "rules[0].tenants[0] must be text"),
    (ruled("cardinality", tag="t"), 'rules[0] needs "min", "max" or both'),
    (ruled("cardinality", tag="t", min=2, max=1), "rules[0] has a min of 2, which is above"),
    (ruled("label", key="k"), 'rules[0] needs exactly one of "in" and "not_in"'),
    (ruled("label", key="k", not_in=[], **{"in": ["a"]}), "needs exactly one"),
    (ruled("label", key="k", **{"in": []}), "rules[0].in must not be empty"),
    (ruled("label", key="k", in_=["a"]), "rules[0].in_ is not a field"),
    (ruled("label", key="k", label="a"), "rules[0].label is not a field"),
    (place(a=1, b=1, c=1, d=1, e=1), "and 2 more"),
]


@pytest.mark.parametrize(("command", "detail"), REFUSALS, ids=[detail for _, detail in REFUSALS])
def test_a_refusal_names_the_place_and_the_cause(command, detail):
    kind, _, _, text, *_ = read(command)
    assert kind == "invalid"
    assert detail in json.loads(text)["detail"]


@pytest.mark.parametrize("fault", [{"count": 0}, {"tenant": "x" * limits.MAX_RECORD_BYTES}])
def test_a_refusal_keeps_its_address_but_not_its_once(fault):
    kind, pool, name, _, *rest = read(place(pool="p", ref="r", once="k", at=2, **fault), b"other")
    assert (kind, pool, name, *rest) == ("invalid", "p", "a", None, "r", None, 2.0, ORIGIN)


@pytest.mark.parametrize(
    ("key", "pool"), [(b"blue", "blue"), (None, "default"), (b"", "default"), (b"\xff", "default")]
)
def test_an_unreadable_pool_falls_back_on_the_key(key, pool):
    assert read(b"{", key)[1] == read(place(pool=7), key)[1] == pool


@pytest.mark.parametrize("field", ["type", "id", "meta", "resources", "rules", "other"])
@pytest.mark.parametrize("wrapping", ["@", '{"cpu": @}', '[{"kind": @}]'])
def test_deep_nesting_is_refused_wherever_it_is(field, wrapping):
    deep = wrapping.replace("@", "[" * 1000 + "]" * 1000)
    record = json.dumps(place(**{field: "@"})).replace('"@"', deep)
    assert read(record.encode())[0] == "invalid"


def test_the_cache_stays_within_its_bytes(monkeypatch):
    cache = intake.BodyCache()
    monkeypatch.setattr(intake, "_bodies", cache)
    monkeypatch.setattr(intake, "CACHE_BYTES", 10_000)
    for number in range(200):
        tag = f"{number:500}"
        assert body(place(tags=[tag]))["tags"] == [tag]
        assert 0 < sum(len(shape) + len(text) for shape, (_, text, _) in cache.items()) < 10_000


GOOD = {
    "members": [[], [{"id": "a", "cpu": 0.5}, {"id": "b", "index": 1, "memory": "3Gi"}]],
    "etc": [[[1, None], [0.5, 2]], [[3]], [[1], [2, 3]]],
    "ready": [{"a": 1}, [0, 2.5]],
    "pool": ["p", "default"],
    "id": ["a", "b", "-"],
    "ref": ["r", ""],
    "once": ["k"],
    "at": [0, 1.5],
    "meta": [{}, {"b": 1, "a": None}],
    "node": ["n"],
    "resources": [{}, {"cpu": 1}, {"cpu": "1", "memory": "1Gi"}],
    "capacity": [{"cpu": 1.0}],
    "labels": [{}, {"zone": "a"}],
    "tags": [[], ["b", "a"]],
    "rules": [
        [{"kind": "cardinality", "tag": "t", "max": 1, "tenants": "all"}],
        [{"kind": "label", "key": "k", "in": ["v"]}],
        [{"kind": "any", "of": [{"kind": "all", "of": [{"kind": "spread", "tag": "t"}]}]}],
    ],
    "tenant": ["t"],
    "count": [1, 2],
    "min_count": [1, 2],
    "wait": [True, False],
    "index": [0, 1],
    "policy": ["pack"],
    "perfect_fit": [True],
    "enforce": ["validator"],
    "movable": [True, False],
    "to": ["n"],
    "move": [1, 2],
    "goal": ["balance", "repair"],
    "max_moves": [0, 5],
    "dry_run": [True, False],
    "scope": ["node", "zone"],
    "max_moving": [1],
    "overcommit": [{"cpu": 2}],
    "core_speed": [1, 2.5],
    "io": ["heavy"],
    "cores": [[], [], 2, [1, 0]],
    "devices": [[], [], [DISK], [CLAIM], [{"id": "d", "resources": {"gpu": 1}}]],
    "default_resources": [{"vdisks": 1}],
    "unscheduled_resources": [["iops"]],
    "sharing": [{"hdd": "spindle"}],
    "unevenness_cost": [0, 2.5],
    "spec": ["a(2),notin,node,a", "a=1:b=2,cardinality,rack,app-id/a/b,0,1"],
    "taints": [[], ["b", "a"]],
    "tolerates": [[], ["a"]],
    "priority": [0, -1],
    "evictable": [True, False],
    "expires_in": [1, 2.5],
    "weight": [1, 0.5],
    "quota": [{}, {"cpu": 1}],
    "patience": [0, 30],
    "agent": ["a"],
    "source": ["s"],
    "of": ["nodes"],
    "digest": ["0" * 64],
    "role": ["viewer", "operator"],
    "topics": [True, False],
    "generation": [1, 7],
    "detail": ["why"],
    "action": ["stop"],
    "status": [0, -9],
    "running": [[], [{"id": "a", "generation": 1}]],
    "keep": [True, False, ["a"], []],
}
ODD = [None, True, 0, 1, 1.0, -1, 2**63, 1e308, "", "1", "[key]", [], [[]], {}, {"": {}}, {"a": 1}]


def spoilt(value, chance):
    if isinstance(value, dict) and value and chance.random() < 0.7:
        name = chance.choice([*value, *value, chance.choice([*GOOD, "[key]", "kind", "word"])])
        return value | {name: spoilt(value.get(name), chance)}
    if isinstance(value, list) and value and chance.random() < 0.7:
        return [spoilt(value[0], chance), *value[1:]]
    return chance.choice(ODD)


def test_the_short_cut_always_agrees_with_the_full_model():
    chance, kinds = random.Random(2), Counter()
    for _ in range(20_000):
        kind = chance.choice(
            ["place", "adopt", "schedule", "schedule", "token", "prune", *COMMANDS]
        )
        command = {"type": kind} | {
            name: chance.choice(GOOD[name])
            for name, field in COMMANDS[kind].model_fields.items()
            if name in GOOD and chance.random() < (0.95 if field.is_required() else 0.4)
        }
        record = json.dumps(spoilt(command, chance) if chance.random() < 0.6 else command).encode()
        in_full = astuple(read_in_full(record, ORIGIN, b"key"))[:-1]
        assert read(record, b"key") == read(record, b"key") == in_full, record
        assert "is not valid (" not in in_full[3], "a fault has no sentence of its own"
        kinds[in_full[0]] += 1
    assert min(kinds[kind] for kind in ["invalid", *COMMANDS]) > 100
