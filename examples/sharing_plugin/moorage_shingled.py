"""Share shingled disks, which are written in whole zones and suit one busy writer at most."""

ZONE_BYTES = 256 * 2**20
BUSY_VDISKS = 2000  # Counts come in thousandths.


def share(kind: str, resources: dict[str, int]) -> tuple[dict[str, int], bool]:
    """Charge whole zones of space, and give a busy claim the disk to itself."""
    zones = max(1, -(-resources.get("disk", 0) // ZONE_BYTES))
    return {"disk": zones * ZONE_BYTES}, resources.get("vdisks", 0) >= BUSY_VDISKS
