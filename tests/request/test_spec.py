"""How placement specs are read. What they then allow is in test_spec_placement.py."""

import subprocess
import sys

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.request.intake import read_command, read_in_full
from moorage_schemas import limits
from tests.support.harness import place, rule


def record(spec, **fields):
    command = {"type": "place_spec", "id": "app", "spec": spec, "resources": {"cpu": 1}}
    return orjson.dumps(command | fields)


def read(spec, **fields):
    return orjson.loads(read_command(record(spec, **fields), (0, 0)).body)


def requests(spec, **fields):
    return [(suffix, orjson.loads(body)) for suffix, body in read(spec, **fields)["items"]]


def apart(tag, scope="node", **fields):
    return rule("anti_affinity", tag, scope, **fields)


def near(tag, scope="node"):
    return rule("affinity", tag, scope)


def counted(tag, scope="node", **fields):
    return rule("cardinality", tag, scope, **fields)


def label(key, *values, side="in"):
    return {"kind": "label", "key": key, side: list(values)}


def either(*rules):
    return {"kind": "any", "of": list(rules)}


EXPRESSIONS = {
    "NOTIN, NODE, a": [apart("a")],
    "notin, node, a": [apart("a")],
    "IN, NODE, a": [near("a")],
    "In,Rack,a": [near("a", "rack")],
    "NOTIN, NODE, a, b, c": [apart("a"), apart("b"), apart("c")],
    "notin,node,a,b,1,2": [apart("a"), apart("b"), apart("1"), apart("2")],
    "notin,zone,a": [apart("a", "zone")],
    "notin,node,in,and": [apart("in"), apart("and")],
    "cardinality, NODE, a, 0, 1": [counted("a", max=1)],
    "cardinality,RACK,a,b,c,0,1": [counted(tag, "rack", max=1) for tag in "abc"],
    "cardinality,Aisle,a,0,1": [counted("a", "Aisle", max=1)],
    "cardinality,node,a,2,2147483647": [counted("a", min=2, max=limits.MAX_RULE_BOUND)],
    "cardinality,node,me,a,0,100": [counted("me", max=101), counted("a", max=100)],
    "cardinality,node,me,1,3": [counted("me", min=2, max=4)],
    "cardinality,node,all/me,0,3": [counted("me", max=4, tenants="all")],
    "cardinality,node,not-self/me,0,3": [counted("me", max=3, tenants="others")],
    "cardinality,node,app-id/app/me,0,3": [counted("me", max=4, tenants=["app"])],
    "cardinality,node,app-id/x/me,0,3": [counted("me", max=3, tenants=["x"])],
    "AND(notin,node,a)": [apart("a")],
    "And(NOTIN,NODE,a:NOTIN,NODE,b)": [apart("a"), apart("b")],
    "AND(NOTIN,NODE,a:cardinality,NODE,b,0,1)": [apart("a"), counted("b", max=1)],
    "AND(NOTIN,NODE,a:AND(IN,NODE,b:IN,NODE,c))": [apart("a"), near("b"), near("c")],
    "OR(NOTIN,NODE,a:NOTIN,NODE,b)": [either(apart("a"), apart("b"))],
    "OR(NOTIN,NODE,a:cardinality,NODE,b,0,1)": [either(apart("a"), counted("b", max=1))],
    "OR(IN,NODE,a:OR(IN,NODE,b:IN,NODE,c))": [either(near("a"), either(near("b"), near("c")))],
    "and(notin,node,a:or(in,node,b:in,node,c))": [apart("a"), either(near("b"), near("c"))],
    "OR(IN,NODE,a:IN,NODE,b,c)": [either(near("a"), {"kind": "all", "of": [near("b"), near("c")]})],
    "AND(java=8:notin,node,a)": [label("java", "8"), apart("a")],
    "OR(java=8:java=11)": [either(label("java", "8"), label("java", "11"))],
    "rm.yarn.io/ssd=true": [label("rm.yarn.io/ssd", "true")],
    "rm.yarn.io/os!=bsd": [label("rm.yarn.io/os", "bsd", side="not_in")],
    "notin,node,not-self/a,all/b": [apart("a", tenants="others"), apart("b", tenants="all")],
    "notin,node,ALL/a": [apart("a", tenants="all")],
    "notin,node,self//a/": [apart("a")],
    "notin,node,app-id/application_1_0001/a": [apart("a", tenants=["application_1_0001"])],
}


@pytest.mark.parametrize("source", ["me(3)", "me=3"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_becomes_an_ordinary_place(source, expression):
    rules = EXPRESSIONS[expression]
    same = place("app.me", count=3, min_count=1, tags=["me"], tenant="app", rules=rules)
    body = read_command(orjson.dumps(same), (0, 0)).body
    assert read(f"{source},{expression}") == {"items": [[".me", body]]}


@pytest.mark.parametrize(
    ("spec", "counts"),
    [
        ("c(3),NOTIN,NODE,c:b(5),IN,RACK,c:a(7),CARDINALITY,NODE,b,1,3", ".c 3 .b 5 .a 7"),
        ("zk=3,NOTIN,NODE,zk:db=5,IN,RACK,zk", ".zk 3 .db 5"),
        ("zk=3", ".zk 3"),
        ("a(3):b(2)", ".a 3 .b 2"),
        (" a ( 3 ) :\n b=2 : ", ".a 3 .b 2"),
        ("a(1):a(2):a(3)", ".a 1 .a.2 2 .a.3 3"),
        ("a(0):b(1)", ".b 1"),
        ("a(0)", ""),
        ("a(1),AND(x=1:y=2):b(1000),OR(x=1:AND(y=2:z=3)):c(3),x=1,2", ".a 1 .b 1000 .c 3"),
        ("a(1),os!=bsd:b(1),ssd=true", ".a 1 .b 1"),
    ],
)
def test_items_keep_their_order(spec, counts):
    assert " ".join(f"{end} {body.get('count', 1)}" for end, body in requests(spec)) == counts


@pytest.mark.parametrize(
    ("spec", "meant"),
    [
        ("rm.yarn.io/ssd=true", label("rm.yarn.io/ssd", "true")),
        ("java=1.7,1.8", label("java", "1.7", "1.8")),
        ("java=11,8", label("java", "11", "8")),
        ("java!=8", label("java", "8", side="not_in")),
    ],
)
def test_a_bare_attribute_is_one_untagged_request(spec, meant):
    assert requests(spec) == [("", {"resources": {"cpu": 1000}, "rules": [meant], "tenant": "app"})]


def test_the_tenant_is_the_id_unless_named():
    named = [{"id": "one"}, {"id": "two"}, {"id": "two", "tenant": "red"}]
    assert [requests("a(1)", **each)[0][1]["tenant"] for each in named] == ["one", "two", "red"]


# The caret stands just before the character that the error must point at.
FAULTS = {
    "^": "the spec ends",
    "a(^-1)": "a count must be a whole number from 0",
    "a=^-1": "a count must be",
    "A(^B)": "a count must be",
    "a(3^": 'expected ")"',
    "a^),b": 'found ")"',
    "word^": 'expected "(" or "="',
    "^),java=1.7,1.8": "expected a name",
    "a(1)^;b(1)": 'found ";b"',
    "NOTIN^,NODE,a": 'expected "(" or "="',
    "AND(a^=1:b=2)": 'expected ")"',
    "a(1),AND(^)": "expected a name",
    "a(1),^DELAYED_OR(x=1:y=2)": "expected AND or OR",
    "a(1),^XYZ, NODE, a": "expected IN, NOTIN or CARDINALITY",
    "zk=3,^NOTN,NODE,zk": 'did you mean "notin"?',
    "a(1),^notin": "too few parts",
    "a(1),^notin,node": "too few parts",
    "a(1),^cardinality,NODE,0,1": "CARDINALITY,SCOPE,TAG,MIN,MAX",
    "a(1),cardinality,node,a,^3,1": "MIN is above MAX",
    "a(1),cardinality,node,a,^-1,1": "MIN must be",
    "a(1),cardinality,node,a,0,^many": "MAX must be",
    "a(1),x=1,y^=2": 'found "="',
    "ssd=true,^gpu=true": "one key",
    "^ssd=true:a(1),notin,node,a": "the only item",
    "a(1),notin,node,^app-tag/web/b": "app-tag is not supported",
    "a(1),notin,node,^app-tag/b": "app-tag is not supported",
    "a(1),notin,node,^app-id/b": "app-id/TENANT/TAG",
    "a(1),notin,node,^nobody/b": "a target is",
    "a(1),notin,node,^all/x/b": "a target is",
    "a(1),notin,node,^/": "a target is",
    "a(1):a(1):^a.2(1)": "two items",
    "a(60000):^b(60000)": "limit of 100,000",
    "a(1):" * 1024 + "^a(1)": "limit of 1,024",
    "a(1),in,node,^" + "b" * 1025: "limit of 1,024 characters",
    "^" + "a" * 1024 + "(1)": "id is longer than the limit",
    "^a(1),in,node" + ",b" * 4097: "limit of 4,096",
    "a(1)," + "OR(" * 31 + "^" + "OR(" * 5000 + "x=1" + ")" * 5031: "limit of 31 levels",
}


@pytest.mark.parametrize("marked", FAULTS, ids=lambda marked: marked[:40])
def test_an_error_points_at_its_column(marked):
    detail = read(marked.replace("^", ""))["detail"]
    assert detail.startswith(f"spec, at column {marked.index('^') + 1}: ")
    assert FAULTS[marked] in detail


def test_the_deepest_spec_is_a_valid_place():
    levels = limits.MAX_SPEC_NESTING
    assert len(requests("a(1)," + "OR(x=1:" * levels + "in,node,b,c" + ")" * levels)) == 1


def test_a_spec_is_limited_as_written_and_as_expanded():
    assert "limit of 32,768" in read("a(1)".ljust(limits.MAX_SPEC_CHARACTERS + 1))["detail"]
    wide = {str(number).ljust(1000, "x"): 1 for number in range(60)}
    assert "limit of 4,194,304" in read("a(1):" * 1000, resources=wide)["detail"]


PIECES = [*"(),:=!/ a1", "a(1),", "b=2,", "OR(", "in,node,a", "cardinality,rack,a,", "\0", "é"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_refused_with_a_column(spec):
    assert read_command(record(spec), (0, 0)) == read_in_full(record(spec), (0, 0))
    body = read(spec)
    assert "items" in body or body["detail"].startswith("spec, at column ")


def test_the_parser_is_imported_only_for_a_spec():
    script = "import sys, moorage.request.intake; sys.exit('lark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
