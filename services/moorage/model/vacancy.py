"""Whether a pool holds anything. One that does not is not listed, counted or kept in memory."""

from moorage.model.changes import Emit
from moorage.model.cluster_state import ClusterState
from moorage.model.rows import StoredRows, take_changed_rows
from moorage.model.wire import Decision, encode

_FEW_ROWS = 200
_LEFT_BEHIND = ("once", "arrivals", "learned", "notes")
"""Even a preview or a refused request writes to these."""


def is_vacant(state: ClusterState) -> bool:
    if state.nodes or state.requests:
        return False
    return not any(
        rows for table, rows in state.tables.by_name.items() if table not in _LEFT_BEHIND
    )


def is_stray(decision: Decision) -> bool:
    """Whether it only answers a lesser token. In a pool that has had no event, that answer takes no
    `seq`, or any token could fill the store with made-up names."""
    is_lesser = decision.by is not None and decision.by.role != "admin"
    return is_lesser and all(type(change) is Emit for change in decision.changes)


def needs_no_rows(state: ClusterState) -> bool:
    return not state.seq and is_vacant(state)


def is_quick_to_load(state: ClusterState) -> bool:
    """Of a vacant pool. Any other stays in memory, or each command would load it again."""
    return sum(map(len, state.tables.by_name.values())) <= _FEW_ROWS


def rows_of_vacant(state: ClusterState) -> StoredRows:
    """All that is needed to load it again."""
    counters = take_changed_rows(state)["pool"]
    tables = {
        table: {key.encode(): encode(value) for key, value in rows.items()}
        for table in _LEFT_BEHIND
        if (rows := state.tables.by_name[table])
    }
    return tables | {"pool": {name.encode(): row for name, row in counters.items() if row}}
