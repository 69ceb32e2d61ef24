"""Overcommitted pools, and reports of what their members use."""

from tests.support.harness import Harness, adopt, node


def host(name, cpu=8, memory="64Gi", **labels):
    return node(name, labels, cpu=cpu, memory=memory) | {"overcommit": {"cpu": 8, "memory": 2}}


def vm(name, on, cpu=4, memory="4Gi", **fields):
    return adopt(name, on, {"cpu": cpu, "memory": memory}, **fields)


def usage(at=None, **cores):
    members = [{"id": name, "cpu": used} for name, used in cores.items()]
    return {"type": "usage", "members": members} | ({} if at is None else {"at": at})


def reports(times, **cores):
    return [usage(at, **cores) for at in times]


def minutes(first, last, every=5):
    return range(60 * first, 60 * last + 1, 60 * every)


HOT = {"a1": 3.8, "a2": 3.6, "a3": 3.0, "b1": 0.2, "b2": 0.2, "b3": 0.2}
"""Node a is asked for 10.4 of its 8 cores, and b for 0.6."""


def evenly_booked(*more, **options):
    members = (vm(name, name[0]) for name in HOT)
    return Harness(host("a"), host("b"), *members, *more, **options)


def moves(events):
    return [(e["id"], e["from"], e["to"]) for e in events if e["type"] == "move_started"]
