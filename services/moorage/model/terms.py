"""The fields of a request, apart from its name, tags and rules."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from sys import intern
from typing import Annotated, Literal

import orjson
from msgspec import Meta, Struct, field
from msgspec.json import Decoder

from moorage.model.equipment import Amounts, Claim, read_claim
from moorage.model.facts import WorkFacts
from moorage.model.plain_json import Json
from moorage_schemas.limits import MAX_ANNOUNCED_BYTES
from moorage_schemas.quantities import published

IO_VDISKS = {"light": 1000, "medium": 2000, "heavy": 4000}
CORE_BYTES = 5


class Terms(Struct, dict=True):
    """Many specs share one, so what follows from the fields is worked out once."""

    resources: dict[str, Annotated[int, Meta(ge=0)]]
    tenant: str = "default"
    count: int = 1
    min_count: int | None = None
    priority: int = 0
    evictable: bool = False
    movable: bool | None = None
    tolerates: frozenset[str] = frozenset()
    wait: bool = True
    expires_in: float | None = None
    cores: int = 0
    io: Literal["light", "medium", "heavy"] | None = None
    devices: list[Json] = field(default_factory=list)
    unscheduled: tuple[str, ...] = ()
    """The resources that the pool did not charge for when the request came."""
    on_exit: Literal["release", "stop", "restart"] | None = None
    max_moving: int | None = None
    facts: WorkFacts | None = None
    together: bool = False
    runs_for: float | None = None
    cannot_migrate: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        facts = self.facts
        is_portable = self._is_portable()
        self.is_movable = is_portable and not self.cannot_migrate
        self.starts_anywhere = is_portable and not (facts and facts.starts_only_here)
        """Whether a member that has run may start on another node."""
        self.fewest = min(self.min_count or self.count, self.count)
        """The fewest members that may start together."""
        self.published: dict[str, int | float] = {}
        """Its resources in the units of events."""
        asked = {"vdisks": IO_VDISKS[self.io]} | self.resources if self.io else self.resources
        charged: dict[str, int] = {}
        for name, amount in asked.items():
            name = intern(name)  # as nodes do, so that a look-up ends without comparing text
            self.published[name] = published(name, amount)
            if amount and name not in self.unscheduled:
                charged[name] = amount
        self.ecu = charged.pop("ecu", 0)
        self.amounts: Amounts = tuple(charged.items())
        """What a member is charged on any node, before `ecu`, cores and devices."""
        self.claims: list[Claim] = list(map(read_claim, self.devices))
        self.usage = self._usage()
        """What a member counts towards its tenant's share and quota."""
        self.size = self._size()
        """The room that it asks for, as far as the policy learns it."""

    def _is_portable(self) -> bool:
        """Unless it says otherwise, work with a disk is not: its data would stay behind."""
        if self.facts and self.facts.tie:
            return False
        if self.movable is None:
            return not (self.resources.get("disk") or self.devices)
        return self.movable

    def _usage(self) -> Amounts:
        if not (self.ecu or self.cores or self.claims):
            return self.amounts
        total = Counter(dict(self.amounts)) + Counter(ecu=self.ecu, cpu=1000 * self.cores)
        for claim in self.claims:
            total.update(dict(claim.options[0].amounts))
        return tuple(total.items())

    def _size(self) -> str:
        if not self.devices:
            return size_of(self.resources)
        claim = self.devices[0]
        first = claim["first"]
        device = claim["kind"][0], first, claim["resources"][first], "span" in claim
        return orjson.dumps({"resources": self.resources, "device": device}).decode()

    def announced_bytes(self, request_id: str, meta: str | None) -> int:
        """Roughly, what the events that place all its members repeat in all."""
        repeated = request_id, self.tenant, self.published, self.devices
        cores = CORE_BYTES * self.cores
        return self.count * (len(orjson.dumps(repeated)) + len((meta or "").encode()) + cores)


read_terms = lru_cache(maxsize=1024)(Decoder(Terms).decode)


@lru_cache(maxsize=16)  # one process may hold several copies of a pool, which read it in turn
def read_spec(text: str) -> tuple[Terms, Sequence[str], Sequence[Json]]:
    """Its terms, its tags and its rules."""
    if '"tags"' not in text and '"rules"' not in text:
        return read_terms(text), (), ()
    fields: Json = orjson.loads(text)
    tags, rules = tuple(fields.pop("tags", ())), tuple(fields.pop("rules", ()))
    return read_terms(text_of(fields) if tags or rules else text), tags, rules


def too_much_to_announce(size_bytes: int) -> str:
    return (
        f"its members' events would take {size_bytes >> 20:,} MiB; the limit is "
        f"{MAX_ANNOUNCED_BYTES >> 20} MiB, so ask for fewer members at a time or a smaller meta"
    )


def size_of(resources: dict[str, int]) -> str:
    return orjson.dumps({"resources": resources}).decode()


def text_of(fields: Json) -> str:
    """The canonical text of a spec or of a command's body."""
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS).decode()
