"""Which pools count against the limit on pools."""

from moorage.model.wire import Command
from moorage.placement.rejecting import RejectingPlacer

MAX_POOLS = 16_384
"""In use at once. On Kafka each partition takes an equal share."""

_NEEDS_NO_POOL = ("invalid", "remove_pool")


def one_too_many(command: Command, in_use: int, partitions: int = 1) -> RejectingPlacer | None:
    """For a command to a pool that holds nothing: what refuses it, if no more pools may be."""
    if in_use * partitions < MAX_POOLS or command.kind in _NEEDS_NO_POOL:
        return None
    where = "" if partitions == 1 else " on its partition"
    detail = (
        f"there is no pool {command.pool!r}, and the limit of {in_use:,} pools{where} is reached; "
        "remove_pool makes way for another"
    )
    return RejectingPlacer(command.pool, "refused", detail)
