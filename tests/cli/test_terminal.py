"""Events about moves, as a person reads them."""

import re

from moorage.cli.event_lines import event_line
from tests.support.harness import Harness, adopt, node


def said(command):
    pool = Harness(
        node("oak", cpu=8),
        node("ash", cpu=8),
        adopt("web", "oak", {"cpu": 3}),
        adopt("db", "oak", {"cpu": 3}, movable=False),
    )
    return [re.sub(" +", " ", event_line(event).plain) for event in pool.send(command)]


def test_a_move_names_both_nodes_its_number_and_its_cause():
    assert said({"type": "move", "id": "web", "to": "ash"}) == [
        "move_started web[0] from oak to ash (move 1, move)",
        "moved web[0] from oak to ash (move 1)",
    ]


def test_a_dry_run_gives_its_figures_and_moves():
    assert said({"type": "rebalance", "dry_run": True})[-1] == (
        "planned balance (dry run): 1 move, about 1 s; "
        "unevenness 0.375 to 0.000, nodes in use 1 to 2, "
        "violations 0 to 0; web[0] to ash"
    )


def test_a_failover_check_names_what_is_stuck():
    assert said({"type": "check_failover"})[-1] == (
        "failover_checked 2 domains at scope node: without oak, db[0] could not restart"
    )
