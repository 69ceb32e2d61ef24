"""How a server that made its own token lets in the user who started it, and nobody else.

The lasting token stays in the user's configuration folder. Clients send a secret that is good for
one run of the server, and only while that server holds the lock on its record. So whoever takes
over its port learns nothing.
"""

import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple
from urllib.parse import quote

import orjson

from moorage.client.errors import MoorageError

_REACHED_AT = {"localhost": ("127.0.0.1", "::1"), "0.0.0.0": ("127.0.0.1",), "::": ("::1",)}


class LocalServer(NamedTuple):
    address: str
    """The IP address at which it is reached."""
    url: str
    secret: str
    token_file: str


def nearest(host: str) -> str:
    """The address at which this machine reaches a server that listens on that one."""
    return _REACHED_AT.get(host, (host,))[0]


def kept_token(store: str) -> tuple[str, Path]:
    """The token of the servers of that store, made at first use, and its file. Raises OSError."""
    path = _private_folder("tokens") / sha256(os.fsencode(store)).hexdigest()[:16]
    with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(f"{secrets.token_urlsafe(32)}\n")
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)  # of two that start together, the first wins
    with path.open(errors="replace") as file:
        if not _is_private(file):
            raise OSError(f"others may have read {path}; delete it, and a new one is made")
        if not (token := file.read().strip()):
            raise OSError(f"{path} is empty; delete it, and a new one is made")
    return token, path


@contextmanager
def announced(server: LocalServer, port: int) -> Iterator[None]:
    """Enter it once the port is ours, and leave it before that is given up. Raises OSError."""
    import fcntl

    folder = _private_folder("servers")
    for path in folder.glob(f"{_this_host()}+*"):  # those of servers that were killed
        with suppress(OSError), path.open() as file:
            if not _is_held(file) and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                path.unlink()
    record = _record(server.address, port)
    with NamedTemporaryFile(dir=folder, delete=False) as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        draft.write(orjson.dumps(server._asdict()))
        draft.flush()
        os.replace(draft.name, record)
        try:
            yield
        finally:
            record.unlink(missing_ok=True)


def find_server(host: str, port: int) -> LocalServer | None:
    """The one that this user runs there now."""
    for address in () if sys.platform == "win32" else _REACHED_AT.get(host, (host,)):
        with suppress(OSError):
            if server := _running(_record(address, port)):
                return server
    return None


def own_servers() -> list[LocalServer]:
    """All that this user runs on this machine now."""
    with suppress(OSError):
        return [*filter(None, map(_running, _folder("servers").glob(f"{_this_host()}+*")))]
    return []


def _running(record: Path) -> LocalServer | None:
    with suppress(OSError, ValueError, TypeError), record.open("rb") as file:
        if _is_private(file) and _is_held(file):
            return LocalServer(**orjson.loads(file.read()))
    return None


def require_server(host: str, port: int) -> LocalServer:
    if (server := find_server(host, port)) is None:
        raise MoorageError(
            f"You run no server on port {port} of {host} that made its own token; "
            "start `moorage serve`, or name it with --url."
        )
    return server


def _folder(name: str) -> Path:
    given = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    try:
        return (given if given.is_absolute() else Path.home() / ".config") / "moorage" / name
    except RuntimeError:
        raise OSError("this user has no home folder") from None


def _private_folder(name: str) -> Path:
    folder = _folder(name)
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    return folder


def _this_host() -> str:
    """A home folder may be shared by machines, each with a loopback of its own."""
    return quote(socket.gethostname(), safe="")


def _record(address: str, port: int) -> Path:
    return _folder("servers") / f"{_this_host()}+{quote(address, safe='')}+{port}"


def _is_private(file: IO[str] | IO[bytes]) -> bool:
    about = os.fstat(file.fileno())
    return about.st_uid == os.geteuid() and not about.st_mode & 0o077


def _is_held(file: IO[str] | IO[bytes]) -> bool:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
