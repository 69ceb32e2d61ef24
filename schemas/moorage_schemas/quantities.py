"""Quantities as people write them, and the exact integers that they are stored as.

Memory and disk are stored in bytes, everything else in thousandths of a unit.
"""

import re
from functools import lru_cache

from moorage_schemas.limits import MAX_AMOUNT, MAX_QUANTITY_CHARACTERS, MIN_BYTES

BYTE_RESOURCES = frozenset({"memory", "disk"})

_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?=\.?\d)(?P<whole>\d*)(?:\.(?P<part>\d*))?(?:[eE](?P<power>[+-]?\d{1,3}))?"
    r"\s*(?P<unit>[A-Za-z]*)",
    re.ASCII,
)
_PLAIN_CORES = MAX_AMOUNT // 1000
_KINDS = str, int, float
_PREFIXES = "KMGTP"
# Thousandths in each unit. Case matters in one letter alone: "m" is not "M".
_THOUSANDTHS = {"": 1000, "m": 1, "k": 10**6, "B": 1000} | {
    unit: 1000 * base**power
    for power, prefix in enumerate(_PREFIXES, start=1)
    for ending, base in (("", 1000), ("B", 1000), ("I", 1024), ("IB", 1024))
    for unit in [prefix + ending]
}


def stored(name: str, quantity: object) -> int:
    """The bytes or thousandths in a quantity, rounded up. Raises ValueError with the cause."""
    return _stored(name, quantity if type(quantity) in _KINDS else _text(quantity))


@lru_cache(maxsize=8192, typed=True)
def _stored(name: str, quantity: object) -> int:
    return _parse(name, _text(quantity), MIN_BYTES)


def measured(name: str, quantity: object) -> int:
    """The same for what is used, which may be any small amount. Few of these come twice."""
    if type(quantity) is float and name == "cpu" and 0 <= quantity <= _PLAIN_CORES:
        return round(quantity * 1000)
    if type(quantity) is int and name == "memory" and 0 <= quantity <= MAX_AMOUNT:
        return quantity
    return _parse(name, _text(quantity), 0)


def _text(quantity: object) -> str:
    if isinstance(quantity, bool) or not isinstance(quantity, _KINDS):
        raise ValueError('must be a number, or text such as "250m" or "2Gi"')
    # A float's shortest text is the decimal that was meant: 0.1 is exactly a tenth.
    text = str(quantity)
    if len(text) > MAX_QUANTITY_CHARACTERS:
        raise ValueError(
            f"is too long: a quantity has at most {MAX_QUANTITY_CHARACTERS} characters"
        )
    return text.strip()


def published(name: str, amount: int) -> int | float:
    """The number that events carry for a stored amount: bytes, or else units."""
    if name in BYTE_RESOURCES:
        return amount
    return amount / 1000 if amount % 1000 else amount // 1000


def readable(name: str, amount: int) -> str:
    """A stored amount for a sentence: "2", "0.25", "1.5 GiB". Bytes are rounded to two places."""
    if name not in BYTE_RESOURCES:
        units, thousandths = divmod(abs(amount), 1000)
        return "-" * (amount < 0) + _trimmed(f"{units}.{thousandths:03}")
    power = min(max(abs(amount).bit_length() - 1, 0) // 10, len(_PREFIXES))
    unit = f"{_PREFIXES[power - 1]}iB" if power else "B"
    return f"{_trimmed(f'{amount / 1024**power:.2f}')} {unit}"


def _trimmed(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".")


def _parse(name: str, text: str, least_bytes: int) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f'is "{text}", which is not a quantity; {_advice(name)}')
    sign, whole, part, exponent, unit = match.groups("")
    scale = _THOUSANDTHS.get(unit.upper() if len(unit) > 1 else unit)
    if scale is None or (name == "cpu" and unit not in ("", "m")):
        raise ValueError(f'has the wrong unit "{unit}"; {_advice(name)}')
    digits = int(whole + part) * scale
    if sign == "-" and digits:
        raise ValueError(f"must not be negative, but is {text}")
    in_bytes = name in BYTE_RESOURCES
    power = int(exponent or 0) - len(part) - (3 if in_bytes else 0)
    amount: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    if amount > MAX_AMOUNT:
        most = f"{published(name, MAX_AMOUNT):,}{' bytes' if in_bytes else ''}"
        raise ValueError(f"is {text}, which is over the limit of {most}")
    if in_bytes and 0 < amount < least_bytes:
        if scale >= _THOUSANDTHS["M"]:
            raise ValueError(f"is {text}, which is under the least size, 1 MiB")
        number = text.removesuffix(unit).strip()
        meant = f'"{number}Mi" or "{number}Gi"' if float(number) >= 1 else f'"{number}Gi"'
        raise ValueError(
            f"is {text}, which is under 1 MiB and looks like a forgotten unit; "
            f"did you mean {meant}?"
        )
    return amount


def _advice(name: str) -> str:
    if name in BYTE_RESOURCES:
        return 'write bytes, or a size such as "512Mi", "2Gi" or "4 GB"'
    return f'write {"cores" if name == "cpu" else "a count"} such as 2, 0.25 or "250m"'
