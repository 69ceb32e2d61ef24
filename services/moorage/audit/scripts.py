"""Writes a plan's moves in the language of the system that runs the pool."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, assert_never

from moorage.audit.findings import Move, PoolAudit
from moorage.formats.words import counted, inert

Goal = Literal["balance", "repair", "switch-off", "largest"]

_POWERCLI = """\
# Run it in PowerCLI, after Connect-VIServer. Where DRS is fully automated, it may undo the moves.
$ErrorActionPreference = 'Stop'

# -Name would take [, ], * and ? for wildcards, and names may repeat.
function Select-Only($Found, $What) {
    $count = @($Found).Count
    if ($count -ne 1) { throw "Found $count of $What. Export and audit again." }
    $Found
}
function Find-Host($Name) {
    Select-Only @(Get-VMHost | Where-Object { $_.Name.Equals($Name) }) "the host $Name"
}
function Find-VM($Name, $On, $Id) {
    $there = Get-VM -Location (Find-Host $On) | Where-Object {
        if ($Id) { $_.Id -eq "VirtualMachine-$Id" }
        else { $_.Name.Equals($Name) -and $_.PowerState -eq 'PoweredOn' }
    }
    Select-Only @($there | Where-Object { $_ }) "the VM $Name on $On"
}
"""
_PROXMOX = """\
# Run it as root on any node of the cluster.
set -euo pipefail

# A guest is migrated from the node that it runs on.
on() {
    local node=$1
    shift
    if [ "$node" = "$(hostname -s)" ]; then "$@"; else ssh -n "root@$node" "${*@Q}"; fi
}
# For a guest under HA the command only asks, and the next move may need the room.
arrived() {
    for _ in {1..3600}; do
        [ -e "/etc/pve/nodes/$1/$2" ] && return
        sleep 1
    done
    echo "$2 has not reached $1." >&2
    return 1
}
"""
_VM_ID = re.compile(r"vm-\d+")
_POWERSHELL_QUOTES = re.compile("['\u2018\u2019\u201a\u201b]")


class Script(NamedTuple):
    text: str
    moves: int
    encoding: str = "utf-8"


def script(pools: Sequence[PoolAudit], goal: Goal) -> Script:
    """Raises ValueError if no one script could carry out the plans."""
    plans = [(pool, _moves(pool, goal)) for pool in pools]
    busy = [(p, moves) for p, moves in plans if moves or _to_switch_off(p, goal)] or plans[:1]
    system, count = busy[0][0].system, sum(len(moves) for _, moves in busy)
    if len(busy) > 1 and (
        system in ("proxmox", "kubernetes") or {p.system for p, _ in busy} != {system}
    ):
        names = ", ".join(pool.pool for pool, _ in busy)
        raise ValueError(f"these are not run from one place, so choose one with --cluster: {names}")
    if system == "kubernetes" and goal != "switch-off":
        raise ValueError(
            "Kubernetes moves no pod to a chosen node; only --goal switch-off has a plan"
        )
    lines = [] if system == "vmware" else ["#!/usr/bin/env bash"]
    lines.append(f"# From moorage audit: {counted(count, 'move')} for the goal {goal}, in order.")
    lines.append({"vmware": _POWERCLI, "proxmox": _PROXMOX}.get(system or "", "set -eu\n"))
    for pool, moves in busy:
        lines.append(_comment(pool.pool))
        lines += _lines(pool, moves, _to_switch_off(pool, goal))
        lines += (
            _comment(f"Now {name} can be switched off.") for name in _to_switch_off(pool, goal)
        )
    # Without a mark, Windows PowerShell reads a file in the system's code page.
    return Script("\n".join(lines) + "\n", count, "utf-8-sig" if system == "vmware" else "utf-8")


def _moves(pool: PoolAudit, goal: Goal) -> list[Move]:
    match goal:
        case "balance":
            return pool.balance.moves
        case "repair":
            return pool.rules.repair.moves
        case "switch-off":
            return pool.switch_off.moves
        case "largest":
            return next((e.after_moves.moves for e in pool.largest if e.after_moves), [])
        case _:
            assert_never(goal)


def _to_switch_off(pool: PoolAudit, goal: Goal) -> list[str]:
    return pool.switch_off.nodes if goal == "switch-off" else []


def _lines(pool: PoolAudit, moves: list[Move], emptied: list[str]) -> Iterator[str]:
    if pool.system == "kubernetes":
        yield "# Kubernetes chooses where the pods go, and may not pack them as tightly."
        yield from (f"kubectl cordon -- {sh_quoted(name)}" for name in emptied)
        yield from (f"kubectl drain --ignore-daemonsets -- {sh_quoted(name)}" for name in emptied)
        return
    for move in moves:
        if pool.system and move.origin:
            yield (_powercli if pool.system == "vmware" else _proxmox)(move)
        elif pool.system:
            raise ValueError(f"the plan moves {move.name}, which is not in the export")
        else:
            options = f"--pool={sh_quoted(pool.pool)} --index={move.index} --wait"
            yield f"moorage move {options} -- {sh_quoted(move.id)} {sh_quoted(move.to)}"


def _powercli(move: Move) -> str:
    assert move.origin
    words = [move.origin.name, move.source]
    if move.origin.id and _VM_ID.fullmatch(move.origin.id):
        words.append(move.origin.id)
    vm, to = " ".join(map(powershell_quoted, words)), powershell_quoted(move.to)
    return f"Move-VM -VM (Find-VM {vm}) -Destination (Find-Host {to}) -Confirm:$false"


def _proxmox(move: Move) -> str:
    assert move.origin
    vmid, to = move.origin.id or "", sh_quoted(move.to)
    wait = f"arrived {to} {sh_quoted(f'qemu-server/{vmid}.conf')}  {_comment(move.origin.name)}"
    if move.is_brought_along:
        return f"{wait}, which HA brings along"
    flags = "--online" + " --with-local-disks" * move.is_replicated
    return f"on {sh_quoted(move.source)} qm migrate {sh_quoted(vmid)} {to} {flags}; {wait}"


def sh_quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def powershell_quoted(word: str) -> str:
    """Curly quotes end a string as straight ones do, and each is escaped by doubling."""
    return "'" + _POWERSHELL_QUOTES.sub(r"\g<0>\g<0>", word) + "'"


def _comment(words: str) -> str:
    return f"# {inert(words)}"
