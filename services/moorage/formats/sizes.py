"""Sizes in a sheet that could be a thousand times more than they seem."""

import re

from moorage.formats.tables import EITHER_WAY
from moorage_schemas.quantities import readable

LEAST_FOR_WORK = 128 << 20
LEAST_FOR_A_NODE = 1 << 30

UNITS = {"b": "B", "bytes": "B"} | {
    (prefix + written).lower(): prefix + meant
    for prefix in "KMGTP"
    for written, meant in (("", ""), ("B", "B"), ("i", "i"), ("iB", "iB"), ("o", "B"), ("io", "iB"))
}
"""By how a heading spells them. The French write Go."""

_SCALES = {"Gi": 1 << 30, "Mi": 1 << 20, "Ki": 1 << 10}
_LIKELY_MOST = {"memory": 4 << 40, "disk": 1 << 50}


def unit_meant(heading: str, unit: str) -> str:
    """PowerShell's GB is 2**30 bytes, and a heading such as MemoryGB is written in its style."""
    is_powershell = re.fullmatch(r"[A-Z][A-Za-z]*[a-z][KMGTP]B", heading.strip())
    return f"{unit[0]}ib" if is_powershell and unit in UNITS else unit


def may_be_grouped(number: str, unit: str, decimal_mark: str | None) -> bool:
    """Whether the point in such as 4.096 may part thousands, whatever the other cells suggest."""
    if decimal_mark == "," or not EITHER_WAY.fullmatch(number):
        return False
    if int(re.sub(r"\D", "", number)) % 128 == 0:  # as the sizes of memory are
        return True
    return decimal_mark is None and unit[:1] in ("K", "M")


def ask_for_unit(resource: str, column: str, value: float, most: float) -> str:
    """Offers the units under which the column's largest size is a likely one."""
    likely = [
        unit
        for unit, scale in _SCALES.items()
        if LEAST_FOR_WORK <= most * scale <= _LIKELY_MOST[resource]
    ] or ["Gi" if most < 1 else "Ki"]
    choices = [
        f"{resource}={column}:{unit} for {readable(resource, round(value * _SCALES[unit]))}"
        for unit in likely
    ] + [f"{resource}={column}:B for bytes"] * (value >= _SCALES["Mi"])
    return f"{value:.15g} has no unit; map it as {', or as '.join(choices)}"
