"""The kernels that fit claims to a node's devices. The same ones judge a node and grant it."""

import numpy as np

from moorage.search.kernels.compiled import Ints, inner, kernel

# A device's fields; what it has free of each resource follows. Kind 0 is no device.
KIND, FREE_SEATS, DEVICE_FIELDS = range(3)
# Two more fields at the end of each row of the workspace, the working copy of a node's devices.
# Below those rows, it lists what is taken: the device, the option, then the amounts by field.
ROOM, TAKE = -2, -1
TAKEN_DEVICE, TAKEN_OPTION = 0, 1

# An option in a query: these, its kinds, then pairs of a field and an amount.
NEXT_CLAIM, RANK, SPAN, TIGHT, SEATS_TAKEN, UNIT, KINDS, AMOUNTS, OPTION_TERMS = range(9)
ONE, FEWEST, MOST = range(3)


@inner
def _measure(workspace: Ints, count: int, query: Ints, at: int) -> int:
    """Note how much of the option's first resource each device could give. Returns the sum."""
    pairs = at + OPTION_TERMS + query[at + KINDS]
    whole, unit, total = query[pairs + 1], query[at + UNIT], 0
    for device in range(count):
        room = 0
        if workspace[device, FREE_SEATS] >= query[at + SEATS_TAKEN]:
            for kind in range(at + OPTION_TERMS, pairs):
                if workspace[device, KIND] == query[kind]:
                    room = whole
        for pair in range(pairs, pairs + 2 * query[at + AMOUNTS], 2):
            free, amount = workspace[device, query[pair]], query[pair + 1]
            if room and free < amount:
                part = free if pair == pairs else np.int64(free / amount * whole + 1e-6)
                room = 0 if query[at + SPAN] == ONE else max(min(room, part - part % unit), 0)
        workspace[device, ROOM], workspace[device, TAKE] = room, 0
        total += room
    return total


@inner
def _divide(workspace: Ints, count: int, query: Ints, at: int) -> None:
    pairs = at + OPTION_TERMS + query[at + KINDS]
    field, left, unit = query[pairs], query[pairs + 1], query[at + UNIT]
    sign = -1 if query[at + TIGHT] else 1
    while left:
        best, rank, able = -1, (0, 0, 0), 0
        for device in range(count):
            room = workspace[device, ROOM] - workspace[device, TAKE]
            if room > 0:
                able += 1
                level = -workspace[device, TAKE] if query[at + SPAN] == MOST else min(room, left)
                if best < 0 or (1, level, sign * workspace[device, field]) > rank:
                    best, rank = device, (1, level, sign * workspace[device, field])
        # Half of an even share at a time keeps them level, and ends in few rounds.
        share = max(left // (2 * able * unit), 1) * unit if query[at + SPAN] == MOST else left
        take = min(share, left, workspace[best, ROOM] - workspace[best, TAKE])
        workspace[best, TAKE] += take
        left -= take


@inner
def _take(workspace: Ints, count: int, query: Ints, at: int, listed: int) -> int:
    """Charge the devices, the other resources in proportion. Below zero if rounding overfills."""
    pairs = at + OPTION_TERMS + query[at + KINDS]
    whole, before = query[pairs + 1], 0
    for device in range(count):
        if workspace[device, TAKE]:
            after = before + workspace[device, TAKE]
            workspace[listed, :] = 0
            workspace[listed, TAKEN_DEVICE], workspace[listed, TAKEN_OPTION] = device, at
            workspace[device, FREE_SEATS] -= query[at + SEATS_TAKEN]
            for pair in range(pairs, pairs + 2 * query[at + AMOUNTS], 2):
                field, amount = query[pair], query[pair + 1]
                part = after - before
                if pair != pairs:
                    upto = amount if after == whole else np.int64(after / whole * amount + 0.5)
                    part = upto - np.int64(before / whole * amount + 0.5)
                workspace[listed, field] = part
                workspace[device, field] -= part
                if part and workspace[device, field] < 0:
                    return -1
            before, listed = after, listed + 1
    return listed


@inner
def load(workspace: Ints, devices: Ints, node: int) -> int:
    """Copy a node's devices to the workspace. Returns how many it has."""
    count = 0
    while count < devices.shape[1] and devices[node, count, KIND]:
        for field in range(devices.shape[2]):
            workspace[count, field] = devices[node, count, field]
        count += 1
    return count


@inner
def fit(workspace: Ints, count: int, query: Ints, at: int, end: int) -> int:
    """Take the claims off the workspace. Returns the sum of their options' ranks, or -1."""
    ranks, listed = 0, count
    while at < end:
        pairs = at + OPTION_TERMS + query[at + KINDS]
        if _measure(workspace, count, query, at) >= query[pairs + 1]:
            _divide(workspace, count, query, at)
            listed = _take(workspace, count, query, at, listed)
            if listed < 0:
                return -1
            ranks += query[at + RANK]
            at = query[at + NEXT_CLAIM]
        elif pairs + 2 * query[at + AMOUNTS] == query[at + NEXT_CLAIM]:
            return -1
        else:
            at = pairs + 2 * query[at + AMOUNTS]
    workspace[listed, TAKEN_DEVICE] = -1
    return ranks


@kernel
def grant(workspace: Ints, devices: Ints, node: int, query: Ints, at: int, end: int) -> int:
    """Fit the claims on one node. Returns how many rows list what is taken, or -1."""
    count = load(workspace, devices, node)
    if fit(workspace, count, query, at, end) < 0:
        return -1
    listed = count
    while workspace[listed, TAKEN_DEVICE] >= 0:
        listed += 1
    return listed - count
