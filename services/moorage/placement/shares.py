"""How much of the pool each tenant has."""

from moorage.search.columns import Columns


def dominant_share(columns: Columns, tenant: str) -> float:
    """The largest share that a tenant has of any one resource."""
    columns.sync()
    capacity = columns.capacity
    usage: dict[str, int] = columns.books.usage.get(tenant) or {}
    return max([used / capacity[name] for name, used in usage.items() if capacity[name]], default=0)
