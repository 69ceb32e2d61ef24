"""Other balancers by measured load, each over a range of its settings. Both weigh CPU alone."""

import logging
from itertools import product

import numpy as np

from benchmarks.use_traces import CORES, READING_SECONDS

ROUND_SECONDS, HOLD_ROUNDS = 10, 3
READINGS_AN_HOUR = 3600 // READING_SECONDS


def proxmox(day, threshold, margin):
    """Proxmox VE 9.2's rule, as published: once the imbalance has been over the threshold for three
    rounds, make the one move that lowers it most, if that is by the margin."""

    def imbalance(squares, loads):
        spread = np.sqrt(np.maximum(squares / len(loads) - loads.mean() ** 2, 0))
        return spread / loads.mean() / np.sqrt(len(loads) - 1)

    def balance(step, homes):
        cores = day.cores[step]
        for _ in range(READING_SECONDS // ROUND_SECONDS // HOLD_ROUNDS):
            loads = np.bincount(homes, cores, day.nodes)
            falls = 2 * cores * (loads[homes] - loads.min() - cores)
            before = imbalance(loads @ loads, loads)
            after = imbalance(loads @ loads - falls.max(), loads)
            if before < threshold or before - after < margin * before:
                return
            yield falls.argmax(), loads.argmin()

    return balance


def proxlb(day, balanciness, hours, larger_first):
    """ProxLB's own code, in its mode `used`. It sees each guest's mean of the last hour."""
    from proxlb.models.calculations import Calculations
    from proxlb.models.groups import Groups
    from proxlb.utils.proxlb_data import ProxLbData

    logging.disable(logging.WARNING)
    calm = {
        f"pressure_{kind}_percent": 0 for kind in ("some", "full", "some_spikes", "full_spikes")
    } | {"pressure_hot": False}

    def guest(vm, home, cores):
        size, lists = int(day.sizes[vm]), ("tags", "pools", "ha_rules", "node_relationships")
        return ProxLbData.Guest(
            name=str(vm), id=vm, node_current=str(home), node_target=str(home), type="vm",
            cpu=calm | {"total": size, "used": cores}, disk=calm | {"total": 0, "used": 0},
            memory=calm | {"total": 2 * size, "used": 2 * size}, affinity_groups=[],
            anti_affinity_groups=[], processed=False, pressure_hot=False, ignore=False,
            node_relationships_strict=False, **{name: [] for name in lists},
        )  # fmt: skip

    def metric(total, used):
        percents = {"used_percent": 100 * used / total, "free_percent": 100 - 100 * used / total}
        amounts = {"total": total, "used": used, "free": total - used}
        return calm | percents | amounts | {"assigned": 0, "assigned_percent": 0}

    def node(number, cores, gib):
        return ProxLbData.Node(
            name=str(number), pve_version="9.0", pressure_hot=False, maintenance=False,
            cpu=metric(CORES, cores), memory=metric(2048, gib), disk=metric(1, 0),
        )  # fmt: skip

    def balance(step, homes):
        if step % (hours * READINGS_AN_HOUR):
            return
        cores = day.cores[max(0, step + 1 - READINGS_AN_HOUR) : step + 1].mean(axis=0)
        used = (np.bincount(homes, each, day.nodes) for each in (cores, 2 * day.sizes))
        nodes = {str(n): node(n, *each) for n, each in enumerate(zip(*used, strict=True))}
        guests = {str(vm): guest(vm, home, cores[vm]) for vm, home in enumerate(homes)}
        balancing = ProxLbData.Meta.Balancing(
            method="cpu", balanciness=balanciness, balance_larger_guests_first=larger_first
        )
        data = ProxLbData.model_construct(
            meta=ProxLbData.Meta.model_construct(balancing=balancing), nodes=nodes, guests=guests,
            groups=Groups.get_groups(guests, nodes), ha_rules={}, pools={},
        )  # fmt: skip
        Calculations.set_node_assignments(data)
        Calculations.get_most_free_node(data)
        Calculations.get_balanciness(data)
        Calculations.relocate_guests(data)
        for each in guests.values():
            if each.node_target != each.node_current:
                yield each.id, int(each.node_target)

    return balance


def _grid(**values):
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


PEERS = {
    "Proxmox's rule": (
        proxmox,
        [
            {"threshold": 0.3, "margin": 0.1},
            *_grid(
                threshold=[0.01, 0.02, 0.025, 0.03, 0.035, 0.04, 0.05],
                margin=[0.05, 0.1, 0.125, 0.15, 0.2],
            ),
        ],
    ),
    "ProxLB": (
        proxlb,
        [
            {"balanciness": 10, "hours": 12, "larger_first": False},
            *_grid(balanciness=[10, 20, 30, 40], hours=[1, 4], larger_first=[False, True]),
        ],
    ),
}
"""The first of each one's settings are its defaults."""
