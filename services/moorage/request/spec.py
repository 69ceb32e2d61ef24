"""What a YARN placement spec means, as ordinary `place` commands."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lark import Token
from pydantic import ValidationError

from moorage.model.plain_json import Json
from moorage.request.faults import explain, hint, shown
from moorage.request.spec_syntax import SpecError, Syntax, branches, parse_items, words
from moorage_schemas import limits
from moorage_schemas.commands import Place

_INTEGER = re.compile(r"[+-]?[0-9]+")
_OPERATORS = {"in": "affinity", "notin": "anti_affinity", "cardinality": "cardinality"}
_YARN_SCOPES = ("node", "rack")
_NAMESPACES: dict[str, Json] = {
    "self": {},
    "not-self": {"tenants": "others"},
    "all": {"tenants": "all"},
}


def places(command: Json) -> Iterator[tuple[str, Json]]:
    """For each item with members: what it adds to the command's id, and its `place`."""
    items = parse_items(command["spec"])
    if len(items) > limits.MAX_SPEC_ITEMS:
        extra = words(items[limits.MAX_SPEC_ITEMS])[0]
        raise SpecError(extra, f"there are more items than the limit of {limits.MAX_SPEC_ITEMS:,}")
    tenant = command.get("tenant") or command["id"]
    repeats: Counter[str] = Counter()
    suffixes: set[str] = set()
    members = 0
    fields: Json
    for item in items:
        name = words(item)[0]
        if _is_attribute(item):
            suffix, count, fields = "", 1, {"rules": [_bare_attribute(item, len(items))]}
        else:
            repeats[name] += 1
            suffix = f".{name}" + (f".{repeats[name]}" if repeats[name] > 1 else "")
            count = _number(words(item)[-1], "a count")
            source = _Source(str(name), tenant)
            rules = [rule for part in branches(item) for rule in source.rules(part)]
            fields = {"tags": [source.tag], "rules": rules}
        if suffix in suffixes:
            raise SpecError(name, f"two items would both have an id ending in {shown(suffix)}")
        suffixes.add(suffix)
        members += count
        if members > limits.MAX_COUNT:
            raise SpecError(name, f"the counts add up past the limit of {limits.MAX_COUNT:,}")
        if count:
            place = fields | {"type": "place", "id": command["id"] + suffix, "tenant": tenant}
            place |= {"resources": command["resources"], "count": count, "min_count": 1}
            try:
                Place.model_validate(place)
            except ValidationError as error:
                raise SpecError(name, f"this item's {explain(error, place)}") from None
            yield suffix, place


def _is_attribute(item: Syntax) -> bool:
    """Tell a test such as `java=8,11` from the older spelling of an item, `zk=3,IN,NODE,zk`."""
    if item.data == "counted":
        return False
    _, sign, value = words(item)
    if sign != "=" or not _INTEGER.fullmatch(value):
        return True
    rest = [
        word.lower() for part in branches(item) if part.data == "listing" for word in words(part)
    ]
    # A scope in second place gives away a misspelt operator, which must not pass as a value.
    scoped = len(rest) > 1 and rest[1] in _YARN_SCOPES
    return bool(rest) and rest[0] not in _OPERATORS and not scoped


def _bare_attribute(item: Syntax, items: int) -> Json:
    key, sign, *values = words(item)
    if items > 1:
        raise SpecError(key, "an attribute test with no TAG(COUNT) must be the only item")
    for part in branches(item):
        if part.data != "listing":
            raise SpecError(words(part)[0], "an attribute test has one key, and then only values")
        values += words(part)
    return _label(key, sign, *values)


def _label(key: Token, sign: Token, *values: Token) -> Json:
    side = "in" if sign == "=" else "not_in"
    return {"kind": "label", "key": str(key), side: list(map(str, values))}


def _number(word: Token, what: str) -> int:
    if not _INTEGER.fullmatch(word) or int(word) < 0:
        raise SpecError(word, f"{what} must be a whole number from 0, not {shown(str(word))}")
    return int(word)


def _target(word: Token) -> Json:
    """The `tag` and `tenants` of a rule, from `[NAMESPACE/]TAG`."""
    *namespace, tag = [segment for segment in word.split("/") if segment] or [""]
    prefix = namespace[0].lower() if namespace else "self"
    if prefix == "app-tag":
        raise SpecError(word, "app-tag is not supported; name a tenant as app-id/TENANT/TAG")
    if prefix == "app-id" and len(namespace) == 2:
        return {"tag": tag, "tenants": [namespace[1]]}
    if prefix in _NAMESPACES and len(namespace) < 2 and tag:
        return {"tag": tag} | _NAMESPACES[prefix]
    forms = "TAG, self/TAG, not-self/TAG, all/TAG or app-id/TENANT/TAG"
    raise SpecError(word, f"a target is {forms}, not {shown(str(word))}")


@dataclass(frozen=True)
class _Source:
    """The members of one item, whose rules are being read."""

    tag: str
    tenant: str

    def rules(self, expression: Syntax, depth: int = 0) -> list[Json]:
        """The rules that must all hold."""
        if expression.data == "attribute":
            return [_label(*words(expression))]
        if expression.data == "listing":
            return self._tag_rules(*words(expression))
        (name,) = words(expression)
        if name.lower() not in ("and", "or"):
            raise SpecError(name, f"expected AND or OR, but found {shown(str(name))}")
        if depth == limits.MAX_SPEC_NESTING:
            raise SpecError(name, f"it is nested deeper than the limit of {depth} levels")
        parts = [self.rules(part, depth + 1) for part in branches(expression)]
        if name.lower() == "and" or len(parts) == 1:
            return [rule for part in parts for rule in part]
        choices = [part[0] if len(part) == 1 else {"kind": "all", "of": part} for part in parts]
        return [{"kind": "any", "of": choices}]

    def _tag_rules(self, operator: Token, *operands: Token) -> list[Json]:
        kind = _OPERATORS.get(operator.lower())
        if kind is None:
            cause = f"expected IN, NOTIN or CARDINALITY, but found {shown(str(operator))}"
            raise SpecError(operator, cause + hint(operator, _OPERATORS))
        bounded = kind == "cardinality"
        if len(operands) < (4 if bounded else 2):
            form = f"{operator.upper()},SCOPE,TAG{',MIN,MAX' * bounded}"
            raise SpecError(operator, f"too few parts; write {form}")
        scope, *targets = operands[:-2] if bounded else operands
        key = scope.lower() if scope.lower() in _YARN_SCOPES else str(scope)
        rules = [{"kind": kind, "scope": key} | _target(target) for target in targets]
        return [rule | self._bounds(rule, operands[-2:]) for rule in rules] if bounded else rules

    def _bounds(self, rule: Json, written: Sequence[Token]) -> Json:
        least, most = _number(written[0], "MIN"), _number(written[1], "MAX")
        if least > most:
            raise SpecError(written[0], "MIN is above MAX")
        # YARN counts without the newcomer, and a cardinality rule with it.
        counted = rule.get("tenants", "all") in ("all", [self.tenant])
        itself = int(counted and rule["tag"] == self.tag)
        # Java's largest int is how YARN says "no limit".
        return {"min": least and least + itself, "max": min(most + itself, limits.MAX_RULE_BOUND)}
