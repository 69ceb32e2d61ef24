"""A small set keeps the order of a dict, as it grows and shrinks."""

from random import Random

import pytest

from moorage.model.few import LONGEST_TUPLE, few, minus, plus
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(3))
def test_it_holds_what_a_list_would_and_becomes_a_dict_when_long(seed):
    random, things = Random(seed), [object() for _ in range(3 * LONGEST_TUPLE)]
    items, expected = (), []
    for thing in random.choices(things, k=300):
        if thing in expected:
            items = minus(items, thing)
            expected.remove(thing)
        else:
            items = plus(items, thing)
            expected.append(thing)
        assert [*items] == [*few(expected)] == expected
        assert len(items) <= LONGEST_TUPLE or isinstance(items, dict)
