import json
import random

import pytest

from moorage_schemas.limits import MAX_AMOUNT, MIN_BYTES
from moorage_schemas.quantities import published, readable, stored


@pytest.mark.parametrize(
    ("name", "quantity", "amount"),
    [
        ("cpu", 2, 2000),
        ("cpu", 0.1, 100),
        ("cpu", 1.1, 1100),
        ("cpu", "250m", 250),
        ("cpu", " .5 ", 500),
        ("cpu", 1e-07, 1),
        ("cpu", "1.0001", 1001),
        ("cpu", -0.0, 0),
        ("memory", 0, 0),
        ("memory", "512Mi", 512 * 2**20),
        ("memory", "1.5 GiB", 3 * 2**29),
        ("memory", "2gi", 2**31),
        ("memory", "1G", 10**9),
        ("memory", "4 GB", 4 * 10**9),
        ("memory", "129e6", 129 * 10**6),
        ("memory", "0.1Gi", 107_374_183),
        ("memory", "1024Ki", 2**20),
        ("disk", "4Ti", 2**42),
        ("iops", "10k", 10**7),
        ("gpu", "500m", 500),
    ],
)
def test_amounts_are_exact_and_round_up(name, quantity, amount):
    assert stored(name, quantity) == amount


@pytest.mark.parametrize(
    ("name", "quantity", "cause"),
    [
        ("cpu", -1, "negative"),
        ("cpu", "-0.0001", "negative"),
        ("cpu", True, "must be a number"),
        ("cpu", None, "must be a number"),
        ("cpu", float("nan"), "not a quantity"),
        ("cpu", float("inf"), "not a quantity"),
        ("cpu", "", "not a quantity"),
        ("cpu", "1,5", "not a quantity"),
        ("cpu", "1e999999999", "not a quantity"),
        ("cpu", "9" * 5000, "too long"),
        ("cpu", 1e300, "over the limit"),
        ("cpu", "2Gi", 'wrong unit "Gi"'),
        ("cpu", "500M", 'wrong unit "M"'),
        ("memory", "4g", 'wrong unit "g"'),
        ("memory", "9 PB", "over the limit"),
        ("memory", 4096, 'did you mean "4096Mi"'),
        ("memory", "256m", 'did you mean "256Mi"'),
        ("memory", 0.5, 'did you mean "0.5Gi"'),
        ("disk", "0.5Mi", "under the least size"),
    ],
)
def test_slips_are_refused_with_their_cause(name, quantity, cause):
    with pytest.raises(ValueError, match=cause):
        stored(name, quantity)


@pytest.mark.parametrize("name", ["cpu", "memory"])
def test_a_published_amount_survives_json(name):
    chance = random.Random(1)
    small = [chance.randrange(MIN_BYTES, 2 ** chance.randint(21, 52)) for _ in range(2000)]
    for amount in [*small, *range(MAX_AMOUNT - 2000, MAX_AMOUNT + 1)]:
        assert stored(name, json.loads(json.dumps(published(name, amount)))) == amount


def test_whole_amounts_are_published_as_integers():
    amounts = [published("cpu", 2000), published("cpu", 250), published("disk", 2**30)]
    assert json.dumps(amounts) == "[2, 0.25, 1073741824]"


@pytest.mark.parametrize(
    ("name", "amount", "text"),
    [
        ("cpu", 0, "0"),
        ("cpu", 10_000, "10"),
        ("cpu", 250, "0.25"),
        ("cpu", -1500, "-1.5"),
        ("memory", 0, "0 B"),
        ("memory", 100 * 2**20, "100 MiB"),
        ("memory", 3 * 2**29, "1.5 GiB"),
        ("memory", -(2**30), "-1 GiB"),
        ("disk", 2**61, "2048 PiB"),
    ],
)
def test_amounts_read_well_in_sentences(name, amount, text):
    assert readable(name, amount) == text
