"""The flags with which a server speaks HTTPS."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import click

_Function = Callable[..., None]


class Tls(NamedTuple):
    cert: str
    key: str | None


def tls_options(function: _Function) -> _Function:
    for name, text in (
        ("key", "Its key, with no passphrase, unless that file has it too."),
        ("cert", "Serve HTTPS with this PEM certificate and its chain."),
    ):
        variable = f"MOORAGE_TLS_{name.upper()}"
        option = click.option(
            f"--tls-{name}", metavar="FILE", envvar=variable, show_envvar=True, help=text
        )
        function = option(function)
    return function


def checked_tls(cert: str | None, key: str | None) -> Tls | None:
    """Loads them once, so that a fault is one sentence before anything starts."""
    import ssl

    if not cert:
        if key:
            raise click.UsageError("--tls-key needs --tls-cert.")
        return None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key or None, _no_passphrase)
    except ssl.SSLError:
        raise click.UsageError(
            "--tls-cert and --tls-key are not a PEM certificate and the key that belongs to it."
        ) from None
    except OSError as error:
        raise click.UsageError(f"Cannot read --tls-cert or --tls-key: {error.strerror}.") from None
    return Tls(cert, key or None)


def _no_passphrase() -> NoReturn:
    raise click.UsageError("The key of --tls-key has a passphrase; give one without.")
