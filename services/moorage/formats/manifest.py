"""The commands in a file of JSON Lines, YAML or CSV, each checked and with its line."""

from collections.abc import Iterable, Iterator, Mapping
from io import BufferedIOBase

import orjson

from moorage.formats.command_file import layout_advice, read_batches
from moorage.formats.inventory import read_inventory
from moorage.formats.reading import checked_body
from moorage.formats.tables import NO_HINTS, Hints
from moorage.formats.yaml_file import MAX_YAML_BYTES, read_yaml
from moorage.model.plain_json import Json
from moorage.model.wire import invalid_because
from moorage.request.intake import read_command


def read_manifest(
    file: BufferedIOBase, form: str, columns: Mapping[str, str], hints: Hints = NO_HINTS
) -> list[tuple[int, Json]]:
    """Raises ValueError, which names the first line at fault."""
    if form == "csv":
        return list(_checked(read_inventory(file, columns, hints)))
    if form == "yaml":
        return list(_checked(read_yaml(file.read(MAX_YAML_BYTES + 1))))
    return list(_json_lines(file))


def _checked(commands: Iterable[tuple[int, Json]]) -> Iterator[tuple[int, Json]]:
    for line, command in commands:
        try:
            checked_body(command)
        except (ValueError, orjson.JSONEncodeError) as error:
            raise ValueError(f"line {line}: {error}") from None
        yield line, command


def _json_lines(file: BufferedIOBase) -> Iterator[tuple[int, Json]]:
    for batch in read_batches(file):
        if batch.cut:
            raise ValueError(f"line {batch.first}: it is too long to be a command")
        for number, line in enumerate(batch.lines, batch.first):
            if line.strip():
                if cause := invalid_because(read_command(line, ())):
                    causes = cause, layout_advice(line)
                    raise ValueError(f"line {number}: {'. '.join(filter(None, causes))}")
                yield number, orjson.loads(line.decode("utf-8-sig"))
