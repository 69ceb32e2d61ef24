"""The kernels that pack the members of failed domains into the room of the other nodes.

A *loss* is a row: a stripe, then the domains that fail. Its *loads* are rows too: a slot, then what
the loss puts there. Members are known by their *shape*, a row of `demands` and of `traits`.
"""

from moorage.search.kernels.compiled import Ints, Mask, inner, kernel

MASK, SIZE, SEED, TALLY, ORDER, KEY = range(6)
"""The columns of `traits`. The last three are scratch."""
TRAITS = 6
DOMAIN, ROW, COUNT = range(3)
"""The columns of `places`: a slot's domain or -1 if it is closed, scratch, and its members."""
FIXED, USED, SHORT, PICKED = range(4)
"""The columns of `tallies`: a loss's fixed rows, all its rows, what is left out, and its picks."""
BEST_FIT_STEPS = 200_000
ONE = 1 << 20


@kernel
def pack(
    loss: int, losses: Ints, stripes: int, starts: Ints, slots: Ints, members: Ints,
    places: Ints, demands: Ints, traits: Ints, masks: Mask, room: Ints, largest: Ints,
    fixed: Ints, loads: Ints, tallies: Ints, peaks: Ints, is_clear: Mask, picks: Ints,
    first_try: int, tries: int,
) -> bool:  # fmt: skip
    """Whether all the members of a loss fit. Its tallies say where, or how much does not."""
    shapes, total = 0, 0
    for domain in losses[loss, 1:]:
        for slot in slots[starts[domain] : starts[domain + 1]]:
            for position in range(places[slot, COUNT]):
                shape = members[slot, position]
                if not traits[shape, TALLY]:
                    traits[shapes, ORDER] = shape
                    shapes += 1
                traits[shape, TALLY] += 1
            total += places[slot, COUNT]
    least = 1 << 62
    for attempt in range(first_try, first_try + tries):
        _sort(traits, shapes, attempt)
        is_best_fit = attempt % 4 != 0 and total * len(room) <= BEST_FIT_STEPS
        short = _attempt(
            losses[loss], stripes, shapes, places, demands, traits, masks, room, largest,
            fixed[loss], loads[loss], tallies[loss], picks, attempt, is_best_fit,
        )  # fmt: skip
        least = min(least, short)
        if not short:
            break
    for position in range(shapes):
        traits[traits[position, ORDER], TALLY] = 0
    tallies[loss, SHORT] = least
    if least:
        tallies[loss, USED] = 0
    for load in loads[loss, : tallies[loss, USED]]:
        is_clear[load[0]] = False
        for column in range(room.shape[1]):
            peaks[load[0], column] = max(peaks[load[0], column], load[1 + column])
    return not least


@kernel
def overloading(slot: int, room: Ints, loads: Ints, tallies: Ints, peaks: Ints, found: Ints) -> int:
    """List the losses that count on more of a slot than it has, and work its peak out anew."""
    count = 0
    peaks[slot, :] = 0
    for loss in range(len(loads)):
        for load in loads[loss, : tallies[loss, USED]]:
            if load[0] == slot:
                for column in range(room.shape[1]):
                    peaks[slot, column] = max(peaks[slot, column], load[1 + column])
                if not _fits(load, room):
                    found[count] = loss
                    count += 1
    return count


@inner
def _fits(load: Ints, room: Ints) -> bool:
    for column in range(room.shape[1]):  # noqa: SIM110 (Numba has no generator expressions)
        if load[1 + column] > max(room[load[0], column], 0):
            return False
    return True


@inner
def _noise(seed: int, attempt: int) -> int:
    mixed = (seed + attempt * 40_503) % 2_147_483_647 * 2_654_435_761 % 4_294_967_291
    return (mixed ^ (mixed >> 13)) * 48_271 % 2_147_483_647


@inner
def _sort(traits: Ints, shapes: int, attempt: int) -> None:
    """The largest first. From the third attempt on, only roughly so."""
    for position in range(shapes):
        shape = traits[position, ORDER]
        stretch = 256 + _noise(traits[shape, SEED], attempt) % 512 if attempt > 1 else 256
        key = traits[shape, KEY] = traits[shape, SIZE] * stretch * ONE + traits[shape, SEED] % ONE
        at = position
        while at and traits[traits[at - 1, ORDER], KEY] < key:
            traits[at, ORDER] = traits[at - 1, ORDER]
            at -= 1
        traits[at, ORDER] = shape


@inner
def _attempt(
    loss: Ints, stripes: int, shapes: int, places: Ints, demands: Ints, traits: Ints, masks: Mask,
    room: Ints, largest: Ints, fixed: Ints, loads: Ints, tally: Ints, picks: Ints, attempt: int,
    is_best_fit: bool,
) -> int:  # fmt: skip
    """Returns the size of what is left out.

    The first attempt takes the last slot that fits. Its answer stays the same as other slots fill
    up, so a loss need not be packed again until a slot that it counts on has changed.
    """
    short, rows, picked, width = 0, tally[FIXED], 0, room.shape[1]
    for row in range(rows):
        for column in range(1 + width):
            loads[row, column] = fixed[row, column]
        places[loads[row, 0], ROW] = row + 1
        short += not _fits(loads[row], room)
    for position in range(shapes):
        shape = traits[position, ORDER]
        left, demand, mask = traits[shape, TALLY], demands[shape], masks[traits[shape, MASK]]
        below = len(room)
        while left:
            jitter = attempt * ONE + position * 1024 + left if attempt > 3 else 0
            best = _choose(
                loss,
                stripes,
                below,
                demand,
                mask,
                places,
                room,
                largest,
                loads,
                is_best_fit,
                jitter,
            )
            if best < 0:
                short += left * max(traits[shape, SIZE], 1)
                break
            copies = 1
            if not is_best_fit:
                below, copies = best, min(_copies(best, demand, places, room, largest, loads), left)
            if not places[best, ROW]:
                loads[rows, :] = 0
                loads[rows, 0] = best
                rows = places[best, ROW] = rows + 1
            for column in range(width):
                loads[places[best, ROW] - 1, 1 + column] += copies * demand[column]
            if picked < len(picks):
                picks[picked, 0], picks[picked, 1], picks[picked, 2] = shape, best, copies
                picked += 1
            left -= copies
    for row in range(rows):
        places[loads[row, 0], ROW] = 0
    tally[USED], tally[PICKED] = rows, picked
    return short


@inner
def _choose(
    loss: Ints, stripes: int, below: int, demand: Ints, mask: Mask, places: Ints, room: Ints,
    largest: Ints, loads: Ints, is_best_fit: bool, jitter: int,
) -> int:  # fmt: skip
    """The last slot that fits, or the one with the least to spare; -1 if there is none."""
    best, least = -1, 0.0
    for slot in range(below - 1, -1, -1):
        if not (mask[slot] and _copies(slot, demand, places, room, largest, loads)):
            continue
        if not _survives(places[slot, DOMAIN], loss, stripes):
            continue
        if not is_best_fit:
            return slot
        slack = 0.0
        for column in range(len(demand)):
            if demand[column]:
                slack += _free(slot, column, places, room, loads) / demand[column]
        if jitter:
            slack *= 64 + _noise(slot, jitter) % 256
        if best < 0 or slack < least:
            best, least = slot, slack
    return best


@inner
def _copies(slot: int, demand: Ints, places: Ints, room: Ints, largest: Ints, loads: Ints) -> int:
    copies = ONE
    for column in range(len(demand)):
        if demand[column]:
            free = _free(slot, column, places, room, loads)
            if min(free, largest[slot, column]) < demand[column]:
                return 0
            copies = min(copies, free // demand[column])
    return copies


@inner
def _free(slot: int, column: int, places: Ints, room: Ints, loads: Ints) -> int:
    free: int = room[slot, column]
    if places[slot, ROW]:
        free -= loads[places[slot, ROW] - 1, 1 + column]
    return free


@inner
def _survives(domain: int, loss: Ints, stripes: int) -> bool:
    for failed in loss[1:]:
        if domain == failed:
            return False
    return domain >= 0 and domain % stripes == loss[0]
