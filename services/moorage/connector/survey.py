"""Reads the whole cluster. Each guest's configuration takes a call, so those are kept."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from moorage.connector.api import Api, Refusal, Trouble
from moorage.estates.proxmox_records import Cluster, Guest
from moorage.model.plain_json import Json

REREAD_AT_A_TIME = 20


class _Kept(NamedTuple):
    config: Json
    read_at: float
    outline: object


class Survey:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._kept: dict[str, _Kept] = {}

    def take(self, moving: Collection[str], now: float) -> Cluster:
        cluster = replace(self._api.cluster(), balances=self._api.balances())
        kept = self._kept = {sid: each for sid, each in self._kept.items() if sid in cluster.guests}
        seen = [g for g in cluster.guests.values() if cluster.is_visible(g) and not g.template]
        oldest = sorted((g.sid for g in seen if g.sid in kept), key=lambda sid: kept[sid].read_at)
        due, silent = {*moving, *oldest[:REREAD_AT_A_TIME]}, set()
        for guest in seen:
            is_same = guest.sid in kept and kept[guest.sid].outline == _outline(guest)
            if (is_same and guest.sid not in due) or guest.node in silent:
                continue
            try:
                kept[guest.sid] = _Kept(self._api.config(guest), now, _outline(guest))
            except Refusal:
                continue  # it has just moved, or been deleted
            except Trouble:
                silent.add(guest.node)
        return replace(cluster, configs={sid: each.config for sid, each in kept.items()})


def _outline(guest: Guest) -> object:
    """If this changes, its disks or devices may have too."""
    return guest.node, guest.is_running, guest.lock, guest.maxcpu, guest.maxmem
