"""The nodes' devices as one array: by slot, device and field."""

from __future__ import annotations

from collections import Counter

import numpy as np

from moorage.model.entities import Node
from moorage.model.equipment import SEAT, device_key
from moorage.model.nodes import Device
from moorage.search.kernels.compiled import Ints, Mask, grown
from moorage.search.kernels.devices import DEVICE_FIELDS, FREE_SEATS, KIND
from moorage_schemas.limits import MAX_CLAIMS

ABSENT = DEVICE_FIELDS
"""The field of any resource that no device has."""


class DeviceTable:
    def __init__(self) -> None:
        self.values: Ints = np.zeros((0, 0, ABSENT + 1), np.int64)
        self.fields: dict[str, int] = {}
        self.kinds: dict[str, int] = {}
        self.capacity: Counter[tuple[str, str]] = Counter()
        """By kind and resource."""
        self.count: Counter[str] = Counter()
        self._places: dict[int, list[tuple[str, int, int]]] = {}
        self._listed: dict[int, list[Device]] = {}
        self.reshape(0, 0)

    def field(self, resource: str) -> int:
        return self.fields.get(resource, ABSENT)

    def reshape(self, slots: int, devices: int) -> None:
        self.values = grown(self.values, (slots, devices, ABSENT + 1 + len(self.fields)))
        _, most, fields = self.values.shape
        self.workspace: Ints = np.zeros((most * (MAX_CLAIMS + 1) + 1, fields + 2), np.int64)
        self._cells = self.values.data

    def clear(self, slot: int) -> None:
        if self._places.pop(slot, None):
            self.values[slot] = 0
            self._count(self._listed.pop(slot), -1)

    def describe(self, node: Node) -> None:
        devices = self._listed[node.slot] = node.fields["devices"]
        places = self._places[node.slot] = []
        for position, device in enumerate(devices):
            places.append((device_key(device["id"], SEAT), position, FREE_SEATS))
            for name in device["capacity"]:
                field = self.fields.setdefault(name, ABSENT + 1 + len(self.fields))
                places.append((device_key(device["id"], name), position, field))
        if len(devices) > self.values.shape[1] or ABSENT + len(self.fields) >= self.values.shape[2]:
            self.reshape(0, len(devices))
        for position, device in enumerate(devices):
            kind = self.kinds.setdefault(device["kind"], len(self.kinds) + 1)
            self._cells[node.slot, position, KIND] = kind
        self._count(devices, 1)

    def write(self, node: Node) -> None:
        cells, slot, free = self._cells, node.slot, node.free
        for key, position, field in self._places[slot]:
            cells[slot, position, field] = free[key]

    def with_kind(self, kinds: tuple[str, ...]) -> Mask:
        codes = [self.kinds.get(kind, -1) for kind in kinds]
        found: Mask = np.isin(self.values[:, :, KIND], codes).any(axis=1)  # type: ignore[assignment]
        return found

    def free(self, kinds: tuple[str, ...], resource: str) -> Ints:
        """By slot and device, what is free of a resource on these kinds."""
        usable = np.isin(self.values[:, :, KIND], [self.kinds.get(kind, -1) for kind in kinds])
        usable &= self.values[:, :, FREE_SEATS] > 0
        free: Ints = np.maximum(self.values[:, :, self.field(resource)], 0) * usable
        return free

    def _count(self, devices: list[Device], step: int) -> None:
        for device in devices:
            self.count[device["kind"]] += step
            for name, amount in device["capacity"].items():
                self.capacity[device["kind"], name] += step * amount
