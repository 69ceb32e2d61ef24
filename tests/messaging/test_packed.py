"""What is packed reads back as a plain dict would."""

from random import Random

import pytest

from moorage.model import packed
from moorage.model.packed import PackedDict, PackedRows, drain
from tests.support.seeds import seeds


def test_packed_rows_are_read_across_their_chunks():
    rows = PackedRows()
    rows.add([b"a", b"1", b"b", b""])
    rows.add([b"c", b"3"])
    assert (len(rows), rows.get(b"c", b"0"), rows.get(b"d", b"0")) == (3, b"3", b"0")
    assert dict(drain(rows)) == {b"a": b"1", b"b": b"", b"c": b"3"}
    assert not rows


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("writes", [(8, 8), (8, 500), (500, 8), (500, 500)])
def test_two_packed_dicts_are_read_key_beside_key(monkeypatch, seed, writes):
    monkeypatch.setattr(packed, "MOST_UNPACKED", 10)
    random, tables, expected = Random(seed), (PackedDict(), PackedDict()), ({}, {})
    for table, plain, count in zip(tables, expected, writes, strict=True):
        for _ in range(count):
            key, value = f"k{random.randrange(60)}", random.choice([None, 0, -(2**63), b"row"])
            table.put(key, value)
            plain[key] = value
    found = [
        (key, (left.get(key), right.get(key)))
        for left, right in tables[0].beside(tables[1])
        for key in left | right
    ]
    pairs = {key: (expected[0].get(key), expected[1].get(key)) for key in expected[0] | expected[1]}
    assert sorted(found) == sorted(each for each in pairs.items() if each[1] != (None, None))
