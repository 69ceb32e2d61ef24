"""`moorage serve`."""

from functools import partial
from pathlib import Path

import click

from moorage.cli.remote import DEFAULT_HOST, DEFAULT_PORT
from moorage.cli.tls import checked_tls, tls_options


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int:
    from moorage.history.catalog import DEFAULT_SIZE_BYTES
    from moorage_schemas.quantities import stored

    try:
        if size := stored("memory", text) if text and text.strip() else DEFAULT_SIZE_BYTES:
            return size
    except ValueError as error:
        raise click.BadParameter(f"It {error}") from None
    raise click.BadParameter("It must be at least 1Mi.")


@click.command()
@click.option(
    "--data",
    type=click.Path(dir_okay=False, path_type=Path),
    default="moorage.db",
    show_default=True,
    help="The SQLite file that holds everything. It is created if need be.",
)
@click.option(
    "--host",
    default=DEFAULT_HOST,
    show_default=True,
    help="The address to listen on.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--token",
    envvar="MOORAGE_TOKEN",
    show_envvar=True,
    help="The admin's token. Left out, it makes one and keeps it.",
)
@click.option(
    "--confirm-moves",
    is_flag=True,
    help="For trials: count each move as done at once, with no executor.",
)
@click.option(
    "--history-size",
    envvar="MOORAGE_HISTORY_SIZE",
    show_envvar=True,
    callback=_size,
    metavar="SIZE",
    help="The most history that the data file keeps. Left out, 64Mi.",
)
@tls_options
def serve(
    data: Path,
    host: str,
    port: int,
    token: str | None,
    confirm_moves: bool,
    history_size: int,
    tls_cert: str | None,
    tls_key: str | None,
) -> None:
    """Run all of Moorage in one process, with no Kafka.

    It serves HTTP and the console, prints their URL, and stops on SIGTERM or Ctrl-C.

    \b
    Examples:
      moorage serve --confirm-moves
      moorage serve --host 0.0.0.0 --data site.db --tls-cert cert.pem --tls-key key.pem
    """
    from moorage.cli.listening import Door, run_app
    from moorage.embedded.data_file import Unusable
    from moorage.observe import set_up_logging
    from moorage.search.warming import warm_up
    from moorage.web.local import local_backend

    door = Door(host, port, token, str(data.resolve()), checked_tls(tls_cert, tls_key))
    set_up_logging()
    warm_up()
    try:
        run_app(partial(local_backend, data, confirm_moves, history_size), door)
    except Unusable as error:
        raise click.ClickException(str(error)) from None
