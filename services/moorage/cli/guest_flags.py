"""The flags that write a request's `meta`: a guest's disks and networks, and anything else."""

from collections.abc import Mapping
from typing import Any

import click

from moorage.cli.remote import pairs
from moorage.cli.rule_flags import Function, json_object, repeated
from moorage.model.plain_json import Json


def guest_flags(function: Function) -> Function:
    for option in (
        click.option("--meta", metavar="JSON", help="An object for the driver or the executor."),
        repeated("--network", "NAME[,mac=MAC]", "A network to connect a guest to."),
        repeated("--disk", "POOL/VOLUME[,ro][,format=F]", "A guest's disk. The first boots."),
    ):
        function = option(function)
    return function


def meta_in(flags: Mapping[str, Any], kept: Json | None = None) -> Json | None:
    """`kept` is what stays unless --meta replaces it. None if no flag is about it."""
    lists = {"disks": [*map(_disk, flags["disk"])], "networks": [*map(_network, flags["network"])]}
    lists = {name: items for name, items in lists.items() if items}
    if flags["meta"] is None:
        return (kept or {}) | lists if lists else None
    meta = json_object(flags["meta"], "--meta")
    for name in lists.keys() & meta.keys():
        raise click.UsageError(f"Give {name} in --meta or by --{name[:-1]}, and not both.")
    return meta | lists


def _disk(word: str) -> Json:
    path, *options = word.split(",")
    pool, _, volume = path.partition("/")
    if not pool or not volume:
        raise click.UsageError(f"--disk {word!r} is not POOL/VOLUME, such as vms/db.qcow2.")
    read_only = {"read_only": True} if "ro" in options else {}
    others = [each for each in options if each != "ro"]
    return {"pool": pool, "volume": volume} | read_only | _options(others, "--disk", "format=raw")


def _network(word: str) -> Json:
    name, *options = word.split(",")
    if not name:
        raise click.UsageError(f"--network {word!r} names no network, such as default.")
    return {"network": name} | _options(options, "--network", "mac=52:54:00:12:34:56")


def _options(words: list[str], flag: str, example: str) -> dict[str, str]:
    found = pairs(words, example)
    for name in found.keys() - {example.partition("=")[0]}:
        raise click.UsageError(f"{flag} has no option {name!r}; it takes {example}.")
    return found
