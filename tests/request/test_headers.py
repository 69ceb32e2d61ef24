"""A header's name may be any bytes, as far as a broker is concerned."""

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatch

from moorage.adapters.kafka_headers import take_any_header_name
from tests.support.records import MARK, BatchWithBadNames


def batch(first, names, codec):
    builder = BatchWithBadNames(2, codec, False, -1, -1, -1, 2**20)
    for n, name in enumerate(names):
        builder.append(n, 0, None, b"%d" % (first + n) * 100, [(name, b"\xff")])
    return first.to_bytes(8) + builder.build()[8:]


@pytest.mark.parametrize("codec", [DefaultRecordBatch.CODEC_NONE, DefaultRecordBatch.CODEC_GZIP])
def test_every_record_is_read_once_around_a_name_that_is_not_utf_8(codec, monkeypatch):
    monkeypatch.setattr(fetcher, "MemoryRecords", fetcher.MemoryRecords)  # to put it back
    take_any_header_name()
    data = batch(0, "a", codec) + batch(1, ["b", MARK, "é"], codec) + batch(4, [MARK], codec)
    fetched = fetcher.MemoryRecords(data + data[:20])  # a fetch may end in a part of a batch
    where, isolation = TopicPartition("t", 0), fetcher.READ_COMMITTED
    records = fetcher.PartitionRecords(where, fetched, [], 0, None, None, True, isolation)
    assert [(each.offset, each.value, each.headers) for each in records] == [
        (n, b"%d" % n * 100, ((name, b"\xff"),))
        for n, name in enumerate(["a", "b", "caf\ufffd", "é", "caf\ufffd"])
    ]
