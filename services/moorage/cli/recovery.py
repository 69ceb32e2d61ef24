"""`moorage export`, `restore`, `recover` and `doctor`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import click

from moorage.formats.words import counted, inert

if TYPE_CHECKING:
    from moorage.adapters.settings import Settings

T = TypeVar("T")

_data = click.option(
    "--data",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The SQLite file of `moorage serve`. Without it: MOORAGE_REDIS and MOORAGE_KAFKA.",
)
_pools = click.option("--pool", "pools", multiple=True, help="Only this pool. May be repeated.")


@contextmanager
def _explained() -> Iterator[None]:
    import sqlite3

    from moorage.adapters.ports import Stuck, Unavailable
    from moorage.embedded.data_file import Unusable
    from moorage.history.segments import Unreadable
    from moorage.messaging.protocol import Damaged, Halt

    try:
        yield
    except Stuck as error:
        raise click.ClickException(inert(f"Mend this first: {error}")) from None
    except Unreadable as error:
        raise click.ClickException(inert(f"{error} An export can do with --no-history.")) from None
    except Unavailable as error:
        raise click.ClickException(inert(f"Cannot reach {error}")) from None
    except (Halt, Damaged, Unusable, OSError, sqlite3.Error) as error:
        raise click.ClickException(inert(str(error))) from None


def _on_servers(work: Callable[[Settings], Coroutine[None, None, T]]) -> T:
    import asyncio

    from moorage.adapters.environment import BadSetting
    from moorage.adapters.settings import read_settings

    try:
        return asyncio.run(work(read_settings(os.environ)))
    except BadSetting as error:
        raise click.UsageError(str(error)) from None


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@_data
@_pools
@click.option("--history/--no-history", default=True, help="With the pools' history (the default).")
def export(file: str, data: Path | None, pools: tuple[str, ...], history: bool) -> None:
    """Write every pool to a new FILE, or to standard output."""
    from moorage.recovery import embedded, live
    from moorage.recovery.archive import write_archive

    if file != "-" and os.path.lexists(file):
        raise click.ClickException(inert(f"{file} exists, and an export overwrites nothing."))
    with _explained():
        if data:
            archive = embedded.export(data, history)
        else:
            archive = _on_servers(lambda settings: live.export(settings, history))
        archive = archive.only(pools) if pools else archive
        if file == "-":
            sys.stdout.buffer.writelines(write_archive(archive))
        else:
            with NamedTemporaryFile(dir=Path(file).parent, delete=False) as draft:
                try:
                    draft.writelines(write_archive(archive))
                    draft.flush()
                    os.fsync(draft.fileno())
                    os.replace(draft.name, file)
                finally:
                    Path(draft.name).unlink(missing_ok=True)
    click.echo(f"Exported {counted(len(archive.pools), 'pool')}.", err=True)


@click.command()
@click.argument("file", type=click.File("rb"))
@_data
@_pools
@click.option(
    "--tokens/--no-tokens",
    default=None,
    help="Whether the export's tokens work again. Required if it has any.",
)
@click.option(
    "--revoke", multiple=True, metavar="NAME", help="Leave this token out. May be repeated."
)
def restore(
    file: BinaryIO,
    data: Path | None,
    pools: tuple[str, ...],
    tokens: bool | None,
    revoke: tuple[str, ...],
) -> None:
    """Add the pools of an export to a store that lacks them."""
    from moorage.recovery import embedded, live
    from moorage.recovery.archive import read_archive
    from moorage.recovery.tokens import token_names, without_tokens

    with _explained():
        archive = read_archive(file, getattr(file, "name", "the input"))
        chosen = (archive.only(pools) if pools else archive).pools
        chosen = without_tokens(chosen, revoke)
        if (names := token_names(chosen)) and tokens is None:
            raise click.ClickException(
                inert(
                    f"The export has {counted(len(names), 'token')}, and cannot know of any "
                    f"revoked since: {', '.join(names)}. Give --no-tokens to let none in, or "
                    "--tokens, with --revoke NAME for each that must stay out."
                )
            )
        chosen = chosen if tokens else without_tokens(chosen, names)
        if data:
            embedded.restore(data, chosen)
        else:
            _on_servers(lambda settings: live.restore(settings, chosen))
    click.echo(f"Restored {counted(len(chosen), 'pool')}.")


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
def recover(file: BinaryIO | None) -> None:
    """Rebuild a lost, rolled-back or damaged Redis from the topics.

    Stop the services first. An export in FILE is needed only if moorage.state is lost too.
    """
    from moorage.recovery.archive import read_archive
    from moorage.recovery.recover import recover

    with _explained():
        archive = read_archive(file, getattr(file, "name", "the input")) if file else None
        for line in _on_servers(lambda settings: recover(settings, archive)):
            click.echo(line)
    click.echo("Redis agrees with the published events. Start the services.")


@click.command()
@_data
@click.option("--strict", is_flag=True, help="Count a warning as a fault.")
def doctor(data: Path | None, strict: bool) -> None:
    """Recount the stored state, and check the settings of Kafka and Redis.

    It changes nothing, and exits with status 1 if it finds a fault.
    """
    from moorage.recovery import embedded
    from moorage.recovery.doctor import examine
    from moorage.recovery.recount import recount

    with _explained():
        if data:
            pools = embedded.export(data).pools
            findings = [each for name, pool in pools.items() for each in recount(name, pool)]
        else:
            findings = _on_servers(examine)
    for level, text in findings:
        click.echo(f"{level:<8}{inert(text)}")
    levels = [level for level, _ in findings]
    faults, warnings = levels.count("fault"), levels.count("warning")
    click.echo(f"{counted(faults, 'fault')}, {counted(warnings, 'warning')}.")
    sys.exit(1 if faults or (strict and warnings) else 0)


COMMANDS = (export, restore, recover, doctor)
