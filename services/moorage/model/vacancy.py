"""Whether a pool holds anything. One that does not is not listed, counted or kept in memory."""

from moorage.model.cluster_state import Books
from moorage.model.rows import Tables, take_changed_rows
from moorage.model.wire import encode

_FEW_ROWS = 200
_LEFT_BEHIND = ("once", "arrivals", "learned", "notes")
"""Even a preview or a refused request writes to these."""


def is_vacant(books: Books) -> bool:
    if books.nodes or books.requests:
        return False
    return not any(
        rows for table, rows in books.tables.by_name.items() if table not in _LEFT_BEHIND
    )


def is_quick_to_load(books: Books) -> bool:
    """Of a vacant pool. Any other stays in memory, or each command would load it again."""
    return sum(map(len, books.tables.by_name.values())) <= _FEW_ROWS


def rows_of_vacant(books: Books) -> Tables:
    """All that is needed to load it again."""
    counters = take_changed_rows(books)["pool"]
    tables = {
        table: {key.encode(): encode(value) for key, value in rows.items()}
        for table in _LEFT_BEHIND
        if (rows := books.tables.by_name[table])
    }
    return tables | {"pool": {name.encode(): row for name, row in counters.items() if row}}
