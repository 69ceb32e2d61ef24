"""A workload drawn at random: Poisson arrivals of weighted sizes."""

import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from io import BufferedIOBase
from itertools import accumulate, chain
from random import Random
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from moorage.embedded.engine import Pool
from moorage.formats.reading import checked_body, checked_command
from moorage.formats.sheets import TIME_UNITS, split_unit
from moorage.formats.text import decode
from moorage.model.wire import Command
from moorage.simulation.workload import Life, Workload, in_time_order
from moorage_schemas.fields import DEFAULT_POOL, Lifetime, Strict
from moorage_schemas.limits import MAX_AT_SECONDS

MAX_REQUESTS = 100_000_000
MAX_FILE_BYTES = 16 * 2**20


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    number, unit = split_unit(value.strip())
    if unit.lower() not in TIME_UNITS or "," in number:
        raise ValueError('must be seconds, or a time such as "90s", "20min", "1.5h" or "7d"')
    return float(number) * TIME_UNITS[unit.lower()]


def _per_second(value: object) -> object:
    if not isinstance(value, str):
        return value
    number, _, unit = map(str.strip, value.lower().partition("/"))
    if unit not in TIME_UNITS:
        raise ValueError('must be arrivals a second, or a rate such as "30/min" or "200/h"')
    return float(number) / TIME_UNITS[unit]


Span = Annotated[Lifetime, BeforeValidator(_seconds)]
Positive = Annotated[float, Field(gt=0, le=1e12, allow_inf_nan=False)]


class Size(Strict):
    resources: dict[str, Any]
    weight: Positive = 1
    lifetime: Span | None = None
    count: int = 1
    tags: list[str] = Field(default_factory=list)
    rules: list[dict[str, Any]] = Field(default_factory=list)
    tenant: str = "default"
    priority: int = 0
    evictable: bool = False
    min_count: int | None = None
    together: bool = False
    runs_for: Span | None = None


class Recipe(Strict):
    version: Literal[1] = 1
    rate: Annotated[Positive, BeforeValidator(_per_second)]
    duration: Span | None = None
    count: Annotated[int, Field(ge=1)] | None = None
    lifetime: Span | None = None
    lifetime_shape: Literal["exponential", "lognormal", "fixed"] = "exponential"
    sizes: Annotated[list[Size], Field(min_length=1)]
    tenants: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if (self.duration is None) == (self.count is None):
            raise ValueError("give either a duration or a count")
        requests = self.count or self.rate * (self.duration or 0)
        if requests > MAX_REQUESTS or requests / self.rate > MAX_AT_SECONDS:
            raise ValueError(
                f"it passes the limit of {MAX_REQUESTS:,} requests or {MAX_AT_SECONDS:,} seconds"
            )
        return self


class Distribution(Workload):
    varies = lifetimes = True

    def __init__(self, recipe: Recipe, wait: bool) -> None:
        super().__init__()
        self.recipe = recipe
        self.bodies: list[str] = []
        for n, size in enumerate(recipe.sizes):
            fields = size.model_dump(exclude={"weight", "lifetime"})
            try:
                self.bodies += [checked_body({"type": "place", "id": "-", "wait": wait} | fields)]
            except (ValueError, TypeError) as error:
                raise ValueError(f"sizes.{n + 1}: {error}") from None
        self.terms: list[Command] = []
        pool = Pool(DEFAULT_POOL)
        for name, fields in recipe.tenants.items():
            try:
                self.terms += [checked_command(fields | {"type": "tenant", "id": name, "at": 0})]
                answer = orjson.loads(pool.handle(self.terms[-1])[0])
                if answer["type"] == "rejected":
                    raise ValueError(answer["detail"])
            except (ValueError, TypeError) as error:
                raise ValueError(f"tenants.{name}: {error}") from None

    def commands(self, seed: int) -> Iterable[Command]:
        return chain(self.terms, in_time_order(self._lives(Random(seed))))

    def weights(self) -> Mapping[str, float]:
        weights = dict.fromkeys(self.bodies, 0.0)
        for body, size in zip(self.bodies, self.recipe.sizes, strict=True):
            weights[body] += size.weight
        return weights

    def _lives(self, random: Random) -> Iterator[Life]:
        recipe, at, number = self.recipe, 0.0, 0
        means = [size.lifetime or recipe.lifetime for size in recipe.sizes]
        kinds = list(zip(self.bodies, means, strict=True))
        totals = list(accumulate(size.weight for size in recipe.sizes))
        share_of_mean = {
            "exponential": random.expovariate,
            "lognormal": lambda sigma: random.lognormvariate(-(sigma**2) / 2, sigma),
            "fixed": float,
        }[recipe.lifetime_shape]
        while number < (recipe.count or math.inf) and at < (recipe.duration or math.inf):
            number += 1
            [(body, mean)] = random.choices(kinds, cum_weights=totals)
            end = at + mean * share_of_mean(1) if mean else None
            yield at, end, f"request-{number}", body, number
            at += random.expovariate(recipe.rate)


def read_distribution(file: BufferedIOBase, wait: bool) -> Distribution:
    if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        return Distribution(Recipe.model_validate(tomllib.loads(decode(data))), wait)
    except ValidationError as error:
        faults = [
            ".".join(str(step + 1 if isinstance(step, int) else step) for step in fault["loc"])
            + ": " * bool(fault["loc"])
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()[:3]
        ]
        raise ValueError("; ".join(faults)) from None
