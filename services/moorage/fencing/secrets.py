"""Keeps credentials off the command lines of the tools that fence agents run.

The IPMI agents pass them to ipmitool, and the SNMP agents to Net-SNMP, where any user could read
them. So such an agent gets stand-ins, and `tool.sh` in place of its tool. The tool finds the real
values in its environment, or in a private file.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

STAND_IN = "kept-by-moorage"
SECRETS = ("password", "hexadecimal_kg", "community", "snmp_priv_passwd")
_SNMP_SETTINGS = {
    "community": "defCommunity",
    "password": "defAuthPassphrase",
    "snmp_priv_passwd": "defPrivPassphrase",
}
_SNMP_TOOLS = ("snmpget", "snmpset", "snmpwalk")
_HERE = Path(__file__).parent
_TOOL = "./tool.sh"
"""From its own folder, since the agents split a path at its spaces."""


class Call(NamedTuple):
    """How to run an agent."""

    options: dict[str, str]
    environment: dict[str, str]
    folder: Path | None = None


@contextmanager
def hidden(options: dict[str, str], metadata: str) -> Iterator[Call]:
    """`metadata` is the agent's description of its options, which names its tools."""
    if 'name="ipmitool_path"' in metadata:
        yield _for_ipmitool(options)
    elif 'name="snmpget_path"' in metadata:
        with TemporaryDirectory(prefix="moorage-fence-") as private:
            yield _for_snmp(options, Path(private))
    else:
        yield Call(options, {})


def _for_ipmitool(options: dict[str, str]) -> Call:
    key = os.fsdecode(bytes.fromhex(options.get("hexadecimal_kg", "")).rstrip(b"\0"))
    environment = {
        "FENCE_TOOL": options.get("ipmitool_path", "ipmitool"),
        "FENCE_FLAGS": "-E -K" if key else "-E",
        "IPMITOOL_PASSWORD": options.get("password", ""),
        "IPMI_KGKEY": key,
    }
    return _call(options | {"ipmitool_path": _TOOL}, environment)


def _for_snmp(options: dict[str, str], private: Path) -> Call:
    with (private / "snmp.conf").open("w", encoding="utf-8") as file:
        for name in _SNMP_SETTINGS.keys() & options.keys():
            escaped = options[name].replace("\\", "\\\\").replace('"', '\\"')
            print(f'{_SNMP_SETTINGS[name]} "{escaped}"', file=file)
    paths = {f"{n}_path": f"{_TOOL} {options.get(f'{n}_path', n)}" for n in _SNMP_TOOLS}
    folders = os.pathsep.join([os.environ.get("SNMPCONFPATH", "/etc/snmp"), str(private)])
    return _call(options | paths, {"FENCE_TOOL": "env", "FENCE_FLAGS": "", "SNMPCONFPATH": folders})


def _call(options: dict[str, str], environment: dict[str, str]) -> Call:
    stand_ins = {name: STAND_IN for name in SECRETS if name in options}
    return Call(options | stand_ins, environment | {"FENCE_STAND_IN": STAND_IN}, _HERE)
