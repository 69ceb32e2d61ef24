"""What the commands that talk to a server share: options, output and errors."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.exits import (
    CLOSED_PIPE,
    COULD_NOT_RUN,
    INTERRUPTED,
    NOT_YET,
    REFUSED,
    discard_output,
    give_up,
)
from moorage.formats.words import inert

if TYPE_CHECKING:
    from moorage.client import BlockingClient
    from moorage.client.resizing import Resizing
    from moorage.client.starting import Starting
    from moorage.model.plain_json import Json
    from moorage_schemas.events import AnyEvent

# Importing the client for its default would slow --help.
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 7420
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
POLL_SECONDS = 0.25
COMPLETED_IDS = 1000
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
EXIT_STATUS = """\b
Exit status: 0 done, 1 refused or unknown, 2 could not run, 3 still waiting.
The token is read from MOORAGE_TOKEN. A server that you started needs none."""

timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Stop waiting after this long. The command stays in force. Implies --wait.",
)


class Remote:
    def __init__(
        self, client: BlockingClient, as_json: bool, connect: Callable[[str], BlockingClient]
    ) -> None:
        self.client, self.as_json = client, as_json
        self.connect = connect
        """Gives a client of the same server for another pool."""

    def show(self, answer: Any, view: str) -> None:
        """Print an answer as JSON, or through the function of that name in `display`."""
        if self.as_json:
            import orjson

            click.echo(orjson.dumps(answer))
        else:
            from moorage.cli import display, layout

            layout.show(getattr(display, view)(answer))

    def send(self, **fields: Any) -> Json:
        """The answer to a command, less its fields that are None. A rejection ends the program."""
        return self.send_whole(given(**fields))

    def send_whole(self, command: Json, if_rejected: int = REFUSED) -> Json:
        answer = plain(self.client.send(command))
        if answer["type"] == "rejected":
            if self.as_json:
                self.show(answer, "event")
            give_up(f"Rejected ({answer['reason']}): {answer['detail']}", if_rejected)
        return answer

    def send_before_poll(self, seconds: float, **fields: Any) -> Json:
        """Kafka has no state to poll, so there the answer is shown, and ends the program."""
        if seconds and not self.client.reads_state:
            give_up("To wait for this, use the http:// address of `moorage service web`.")
        answer = self.send(**fields)
        if not self.client.reads_state:
            self.show(answer, "event")
            sys.exit(NOT_YET if answer["type"] == "pending" else 0)
        return answer

    def tell(self, done: str, **fields: Any) -> None:
        answer = self.send(**fields)
        self.show(answer if self.as_json else done, "sentence")

    def events(self, after: int | None, seconds: float = inf) -> Iterator[Json]:
        return map(plain, self.client.events(after, None if seconds == inf else seconds))

    def follow(self, course: Resizing | Starting, seconds: float, to_the_end: bool = False) -> None:
        """Give it events until it is settled or, with `to_the_end`, refused."""
        events = self.events(course.seq, seconds)
        while not (course.refusal if to_the_end else course.is_settled):
            if (event := next(events, None)) is None:
                return
            course.follow(event)

    def find(self, name: str) -> Json | None:
        """A request, unless it is gone."""
        from moorage.client import NotFound

        try:
            return self.client.read("request", id=name)
        except NotFound:
            return None

    def poll(self, view: str, name: str, done: Callable[[Json], bool], seconds: float) -> Json:
        """A request or a node, once `done` holds of it or the time is up."""
        deadline = time.monotonic() + seconds
        while not done(state := self.client.read(view, id=name)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return state


def remote_command(function: Callable[..., None], has_pool: bool = True) -> click.Command:
    """A command whose function takes a Remote first."""

    @functools.wraps(function)
    def connected(
        url: str, ca: str | None, as_json: bool, pool: str = "default", **arguments: Any
    ) -> None:
        from moorage.client import Forbidden, MoorageError, NotFound

        try:
            with _connect(url, pool, ca) as client:
                function(
                    Remote(client, as_json, lambda other: _connect(url, other, ca)), **arguments
                )
        except MoorageError as error:
            give_up(
                str(error), REFUSED if isinstance(error, NotFound | Forbidden) else COULD_NOT_RUN
            )
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            discard_output()
            sys.exit(CLOSED_PIPE)
        except click.ClickException:
            raise
        except Exception as error:
            give_up(f"Cannot finish: {error!r}.")

    command = click.command(epilog=EXIT_STATUS)(connected)
    pools = [_option("pool", "default", "The pool")] if has_pool else []
    command.params += [url_option(), *pools, ca_option()]
    command.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
    return command


def url_option() -> click.Option:
    return _option("url", DEFAULT_URL, "The server")


def ca_option() -> click.Option:
    text = "For https, a PEM file of the authorities to trust. Left out, MOORAGE_CA."
    return click.Option(["--ca"], metavar="FILE", envvar="MOORAGE_CA", help=text)


def _option(name: str, default: str, what: str) -> click.Option:
    variable = f"MOORAGE_{name.upper()}"
    text = f"{what}. Left out, {variable} or else {default}."
    return click.Option([f"--{name}"], default=default, envvar=variable, help=text)


def ids_of(view: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion for the ids of `nodes` or `requests`."""

    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        try:
            with _connect(*(context.params[name] for name in ("url", "pool", "ca"))) as client:
                page = client.read(view, limit=COMPLETED_IDS)
        except Exception:  # nothing may be printed into a half-typed line
            return []
        ids = (item["id"] for item in page["items"])
        # A shell would act on other characters once they are on its line.
        return [name for name in ids if name.startswith(start) and _is_one_word(name)]

    return complete


def pairs(words: Iterable[str], example: str) -> dict[str, str]:
    """Words such as cpu=2, as a mapping."""
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not name or not equals:
            raise click.UsageError(f"{word!r} is not NAME=VALUE, such as {example}.")
        if name in found:
            raise click.UsageError(f"{name!r} is given twice.")
        found[name] = value
    return found


def seconds_in(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """A flag's seconds, or its minutes, hours or days."""
    if text is None:
        return None
    number, unit = (text[:-1], text[-1]) if text[-1:] in _SECONDS else (text, "s")
    with suppress(ValueError):
        if 0 < (seconds := float(number) * _SECONDS[unit]) < inf:
            return seconds
    raise click.BadParameter(f"{text!r} is not a time, such as 90, 15m, 12h or 30d.")


def amounts_in(words: Iterable[str]) -> dict[str, str]:
    return pairs((part for word in words for part in word.split(",") if part), "cpu=2 memory=4Gi")


def checked_id(_: click.Context, __: click.Parameter, name: str) -> str:
    if name and name.startswith(("cpu=", "memory=")):
        raise click.UsageError(f"Give an id before {inert(name)}.")
    return name


def patience(wait: bool, timeout: float | None, otherwise: float = 0) -> float:
    return timeout if timeout is not None else inf if wait else otherwise


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, (), [], {})}


def plain(event: AnyEvent) -> Json:
    return event.model_dump(exclude_unset=True)


def _connect(url: str, pool: str, ca: str | None) -> BlockingClient:
    from moorage.client import BlockingClient

    return BlockingClient(url, pool=pool, ca=ca)


def _is_one_word(name: str) -> bool:
    return all(char.isalnum() or char in "._-/@+" for char in name)
