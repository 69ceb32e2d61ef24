"""The fencer's file: for each node, the fence agents that cut its power, and their options."""

from __future__ import annotations

import os
import re
import shutil
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SYSTEM_PROGRAMS = "/usr/sbin"
"""Debian puts the agents here, which is not on an ordinary user's PATH."""
_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_NOT_OPTIONS = ("action", "option", "help", "version")
"""These would make an agent do something other than what it is asked."""
_HARMLESS = re.compile(r"ip|ipaddr|ipport|port|plug|type|status_file|.*_(timeout|wait)")
"""Any other option may be a credential."""
_SHORTEST_SECRET = 2
_OLD_NAMES = {"passwd": "password", "passwd_script": "password_script"}
_KG_KEY = re.compile(r"(?:(?!00)[0-9a-f]{2})*(?:00)*", re.IGNORECASE)
"""The environment, by which it reaches ipmitool, cannot hold a zero byte."""
_LEAVE_POWER_ON = {
    f"fence_{name}"
    for names in (
        ("scsi", "mpath"),  # storage reservations
        ("brocade", "cisco_mds", "sanbox2", "ifmib", "aws_vpc_net"),  # ports and networks
        ("compute", "evacuate", "heuristics_ping"),  # companions of another agent
    )
    for name in names
}
"""Their `off` succeeds while the host's guests run on, so that they would then run twice."""


@dataclass(frozen=True)
class Device:
    """One power switch of a node."""

    program: str
    options: dict[str, str] = field(repr=False)

    @property
    def name(self) -> str:
        return os.path.basename(self.program)

    def redacted(self, text: str) -> str:
        others = (value for name, value in self.options.items() if not _HARMLESS.fullmatch(name))
        secrets = (value for value in others if len(value) >= _SHORTEST_SECRET)
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def read_devices(path: Path) -> dict[str, list[Device]]:
    """By node. Raises OSError, or ValueError with a message that shows no value."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            raise ValueError("other users may read or change it; use chmod 600")
        try:
            content = tomllib.load(file)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            place = re.search(r"\(at [^()]*\)$", str(error))
            raise ValueError(f"it is not TOML {place[0] if place else 'in UTF-8'}") from None
    if unknown := content.keys() - {"defaults", "nodes"}:
        raise ValueError(f"{min(unknown)!r} is unknown; it has [defaults] and [nodes.NAME]")
    defaults = _table(content.get("defaults", {}), "defaults")
    if not (nodes := _table(content.get("nodes", {}), "nodes")):
        raise ValueError("it names no node; add a table [nodes.NAME] for each")
    found: dict[str, list[Device]] = {}
    owners: dict[object, str] = {}
    for node, given in nodes.items():
        where, tables = f"nodes.{node}", given if isinstance(given, list) and given else [given]
        found[node] = [_device(defaults | _table(each, where), where) for each in tables]
        for device in found[node]:
            key = device.program, *sorted(device.options.items())
            if (owner := owners.setdefault(key, node)) != node:
                raise ValueError(f"{where} is the same as nodes.{owner}; give each its own address")
    return found


def _table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a table")
    return value


def _device(fields: dict[str, Any], where: str) -> Device:
    if not isinstance(agent := fields.pop("agent", None), str):
        raise ValueError(f'{where} needs an agent, such as agent = "fence_ipmilan"')
    _require_power_switch(agent, where)
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), SYSTEM_PROGRAMS])
    if (program := shutil.which(agent, path=search)) is None:
        raise ValueError(f"{where}: the program {agent!r} is not installed (Debian: fence-agents)")
    _require_power_switch(os.path.realpath(program), where)
    options = {}
    for name, value in sorted(fields.items()):
        if not _NAME.fullmatch(name) or name in _NOT_OPTIONS:
            raise ValueError(f"{where}: {name!r} cannot be given to a fence agent")
        text = str(int(value) if isinstance(value, bool) else value)
        if not isinstance(value, str | int | float) or not text.isprintable():
            raise ValueError(f"{where}: {name} must be a number, true, false or one line of text")
        name = name.replace("-", "_")
        options[_OLD_NAMES.get(name, name)] = text
    if not _KG_KEY.fullmatch(options.get("hexadecimal_kg", "")):
        raise ValueError(
            f"{where}: hexadecimal_kg must be pairs of digits, with 00 only at its end"
        )
    if os.path.basename(program) == "fence_vmware":
        raise ValueError(f"{where}: fence_vmware shows its password to all; use fence_vmware_rest")
    return Device(program, options)


def _require_power_switch(program: str, where: str) -> None:
    if (name := os.path.basename(program)) in _LEAVE_POWER_ON:
        raise ValueError(
            f"{where}: {name} leaves the host's power on, so its work would run twice; "
            "use an agent for its BMC or PDU, such as fence_ipmilan"
        )
