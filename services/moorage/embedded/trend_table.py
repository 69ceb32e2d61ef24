"""Trends in the data file."""

import sqlite3
from collections.abc import Mapping

from moorage.history import trends


class TrendTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            "CREATE TABLE IF NOT EXISTS trends"
            " (pool TEXT, span TEXT, slot INTEGER, step BLOB, PRIMARY KEY (pool, span, slot))"
        )

    def record(self, samples: Mapping[str, trends.Sample]) -> None:
        with self._db:
            for pool, sample in samples.items():
                for name, span in trends.SPANS.items():
                    key = pool, name, span.slot_of(sample.at)
                    query = "SELECT max(step) FROM trends WHERE pool = ? AND span = ? AND slot = ?"
                    step = trends.taken_in(self._db.execute(query, key).fetchone()[0], span, sample)
                    self._db.execute("REPLACE INTO trends VALUES (?, ?, ?, ?)", (*key, step))

    def steps(self, pool: str, span: trends.SpanName) -> list[bytes]:
        query = "SELECT step FROM trends WHERE pool = ? AND span = ?"
        return [step for (step,) in self._db.execute(query, (pool, span))]

    def drop_removed_pools(self) -> None:
        with self._db:
            self._db.execute(
                "DELETE FROM trends WHERE pool IN ("
                " SELECT pool FROM (SELECT DISTINCT pool FROM trends) AS known WHERE NOT EXISTS"
                " (SELECT 1 FROM books WHERE books.pool = known.pool AND name = 'nodes'))"
            )
