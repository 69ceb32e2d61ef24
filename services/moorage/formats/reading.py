"""What the readers of users' files share: opening one, and checking a command made from it."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import orjson

from moorage.model.plain_json import Json
from moorage.model.wire import Command, invalid_because
from moorage.request.intake import read_command


class InputError(ValueError):
    """Its text names the cause and, once they are known, the file and the place in it."""


class Unreadable(InputError):
    """A file that cannot be opened or read, whatever it holds."""


@contextmanager
def opened(path: str | Path) -> Iterator[BufferedIOBase]:
    """A file, unpacked if its name ends in .gz. Faults in reading it become an InputError."""
    try:
        with gzip.open(path) if str(path).lower().endswith(".gz") else open(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, ValueError) as error:
        fault = Unreadable if getattr(error, "errno", None) else InputError
        raise fault(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def checked_command(fields: Json) -> Command:
    """As the request service would read it. Raises InputError with the cause if it is not valid."""
    command = read_command(orjson.dumps(fields), ())
    if cause := invalid_because(command):
        raise InputError(cause)
    return command


def checked_body(fields: Json) -> str:
    """Its canonical body."""
    return checked_command(fields).body
