"""Export and restore on the SQLite file of `moorage serve`."""

from collections.abc import Mapping
from contextlib import closing
from math import inf
from pathlib import Path

from moorage.embedded.data_file import DataFile, Update, read_pools
from moorage.messaging.protocol import Halt
from moorage.model.rows import Rows
from moorage.recovery.archive import Archive, PoolCopy


def export(path: Path, with_history: bool = False) -> Archive:
    tables, histories = read_pools(path, with_history)
    return Archive({name: PoolCopy(tables[name], history=histories.get(name)) for name in tables})


def restore(path: Path, pools: Mapping[str, PoolCopy]) -> None:
    """History is cut to the server's own size once it runs."""
    with closing(DataFile(path, history_bytes=inf)) as file:
        if taken := sorted(pools.keys() & set(file.pools())):
            raise Halt(f"{path} already has pool {taken[0]!r}, and a restore overwrites nothing.")
        histories = {name: pool.history for name, pool in pools.items() if pool.history}
        file.restore({name: _update(pool) for name, pool in pools.items()}, histories)


def _update(pool: PoolCopy) -> Update:
    rows: Rows = {
        table: {key.decode(): row for key, row in stored.items()}
        for table, stored in pool.tables.items()
    }
    return Update(rows, pool.unpublished, pool.seq)
