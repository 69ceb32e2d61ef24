"""Sizing and failures, above all for work that a command file adopts."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from moorage.cli.main import main


def node(name, cpu=8, **more):
    return {"type": "node", "id": name, "capacity": {"cpu": cpu}} | more


def adopt(name, on, cpu=2, **more):
    return {"type": "adopt", "id": name, "node": on, "resources": {"cpu": cpu}} | more


def zoned(count):
    """All of the east comes first, and each node has a label of its own."""
    zones = ["east"] * (count // 2) + ["west"] * (count // 2)
    return [node(f"n{n}", labels={"zone": z, "rack": f"r{n}"}) for n, z in enumerate(zones)]


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(commands, flags, status=0):
        Path("pool.jsonl").write_text("\n".join(map(json.dumps, commands)))
        words = ["simulate", "pool.jsonl", "--policy=pack", "--jobs=1", "--json", *flags.split()]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status:
            return result.stderr
        answer = json.loads(result.stdout)
        (variant,) = answer.pop("variants")
        medians = {name: v["median"] for name, v in variant.items() if isinstance(v, dict)}
        return answer | medians | {"nodes": answer.get("fewest_nodes", {}).get("pack")}

    return run


ESTATE = [*zoned(8), *(adopt(f"vm{n}", f"n{n % 8}") for n in range(12))]


@pytest.mark.parametrize("limit", ["--max-blocked 0", "--max-blocked 50%", "--max-moves 0"])
def test_the_work_of_removed_nodes_must_all_find_a_place(simulate, limit):
    found = simulate(ESTATE, limit)
    assert (found["nodes"], found["arrivals"], found["never_placed"]) == (3, 12, 0)
    assert found["placed_anew"] > 0


def test_nodes_that_are_listed_with_their_work_all_count(simulate):
    commands = [each for n in range(6) for each in (node(f"n{n}"), adopt(f"vm{n}", f"n{n}", 4))]
    assert simulate(commands, "--max-blocked 0")["nodes"] == 3


def test_an_overfilled_node_is_not_enough(simulate):
    commands = [node("a"), *(adopt(f"vm{n}", "a", 4) for n in range(6))]
    assert simulate(commands, "--max-blocked 0")["nodes"] == 3
    assert simulate(commands, "")["placed_anew"] == 0


def test_a_closed_node_is_neither_counted_nor_copied(simulate):
    commands = [node("shut", closed=True, source="pve"), node("a", source="pve")]
    commands += [adopt(f"vm{n}", "shut", 8) for n in range(3)]
    commands += [{"type": "prune", "source": "pve", "of": "nodes", "keep": ["a", "shut"]}]
    found = simulate(commands, "--max-blocked 0")
    assert (found["nodes"], found["placed_anew"], found["refused"]) == (3, 3, 0)


def test_work_that_cannot_move_keeps_its_node(simulate):
    commands = [*zoned(4), adopt("a", "n1", movable=False), adopt("b", "n3", movable=False)]
    assert simulate(commands, "--max-blocked 0")["nodes"] == 2


def test_displaced_work_keeps_its_rules_cores_and_devices(simulate):
    apart = {"tags": ["db"], "rules": [{"kind": "anti_affinity", "tag": "db"}]}
    gpu = [{"id": "g0", "kind": "gpu", "capacity": {"share": 1}}]
    held = {"cores": [0], "devices": [{"id": "g0", "resources": {"share": 1}}]}
    nodes = [node(f"n{n}", devices=gpu) for n in range(5)]
    for needs in apart, held:
        work = [adopt(f"vm{n}", f"n{n}", 1, **needs) for n in (2, 3, 4)]
        assert simulate(nodes + work, "--max-blocked 0")["nodes"] == 3


def test_stopped_work_that_starts_later_counts(simulate):
    work = [adopt("a", "n2", 8), adopt("b", "n3", 8, stopped=True)]
    start = {"type": "start", "id": "b", "at": 60}
    found = simulate([*zoned(4), *work, start], "--max-blocked 0")
    assert (found["nodes"], found["refused"]) == (2, 0)


def test_a_resize_that_finds_no_room_counts(simulate):
    grow = {"type": "resize", "id": "a", "resources": {"cpu": 8}, "at": 60}
    commands = [*zoned(4), adopt("a", "n0", 4), adopt("b", "n1", 4), grow]
    assert simulate(commands, "--max-blocked 0")["nodes"] == 2


def test_a_node_that_the_file_takes_down_is_not_sized_away(simulate):
    found = simulate([*ESTATE, {"type": "node_down", "node": "n7", "at": 60}], "--max-blocked 0")
    assert (found["nodes"], found["never_restarted"]) == (4, 0)


def test_other_nodes_take_the_adopted_work(simulate):
    found = simulate(ESTATE, "--nodes 2xcpu=8")
    assert (found["placed_anew"], found["never_placed"]) == (12, 4)


def test_work_on_a_node_that_fails_at_the_start_is_lost(simulate):
    found = simulate(ESTATE, "--fail zone=east,n4,n5")
    assert (found["lost"], found["never_restarted"]) == (10, 4)
    assert "10 members went down with the failed nodes, and 4 never restarted" in found["answer"]


@pytest.mark.parametrize("given", [2, 20])
def test_the_answer_survives_the_loss_of_a_zone(simulate, given):
    work = [{"type": "place", "id": f"vm{n}", "resources": {"cpu": 8}} for n in range(4)]
    found = simulate(zoned(given) + work, "--max-blocked 0 --fail zone=west@60")
    mix = {kind["labels"]["zone"]: kind for kind in found["node_mix"]["pack"]}
    assert [(mix[z]["nodes"], mix[z]["failing"]) for z in ("east", "west")] == [(4, 0), (3, 3)]
    assert found["answer"].startswith(
        "7 nodes are enough under pack for no request blocked, even after losing zone=west. "
        "The mix is 4 \u00d7 cpu=8, zone=east; 3 \u00d7 cpu=8, zone=west (3 failing)."
    )


@pytest.mark.parametrize("later", [[], [{"type": "release", "id": "vm4", "at": 600}]])
def test_a_share_of_blocked_requests_does_not_excuse_work_lost_for_good(simulate, later):
    found = simulate(ESTATE + later, "--max-blocked 50% --fail zone=west@60")
    assert (found["nodes"], found["never_restarted"]) == (5, 0)


def test_stopped_work_survives_its_zone_but_work_that_cannot_move_does_not(simulate, monkeypatch):
    monkeypatch.setattr("moorage.simulation.sizing._most", lambda given: 16)
    flags = "--max-blocked 0 --fail zone=west@60"
    assert simulate([*zoned(2), adopt("a", "n1", stopped=True)], flags)["nodes"] == 2
    assert "not movable" in simulate([*zoned(2), adopt("a", "n1", movable=False)], flags, 2)


def test_a_node_that_joins_later_fails_with_its_zone(simulate):
    later = node("late", labels={"zone": "west"}, at=10)
    place = {"type": "place", "id": "b", "resources": {"cpu": 8}, "at": 20}
    work = [adopt("a", "n0", 8), adopt("c", "n1", 8), later, place]
    found = simulate(zoned(2) + work, "--fail zone=west@60")
    assert found["lost"] == 2
    assert "adds 1 node later" in found["simulated"]["Nodes"]


def test_what_no_number_of_nodes_mends_is_named(simulate, monkeypatch):
    monkeypatch.setattr("moorage.simulation.sizing._most", lambda given: 16)
    huge = {"type": "place", "id": "huge", "resources": {"cpu": 9}}
    assert "'huge' is blocked: needs 9 cpu" in simulate([node("a"), huge], "--max-moves 0", 2)
    assert "every node" in simulate(ESTATE, "--max-moves 0 --fail zone=east,zone=west", 2)


def test_one_pool_of_several_can_be_chosen(simulate):
    commands = [*ESTATE, node("t", pool="test"), adopt("only", "t", pool="test")]
    assert "--pool, such as 'default' or 'test'" in simulate(commands, "", 2)
    assert simulate(commands, "--pool test")["arrivals"] == 1


def test_rejected_commands_are_counted(simulate):
    found = simulate([*ESTATE, {"type": "scale", "id": "nobody", "count": 2}], "")
    assert "rejected 1 command" in found["answer"]


QUOTA = {"type": "tenant", "id": "red", "quota": {"cpu": 4}}


@pytest.mark.parametrize(
    "terms", [[QUOTA], [QUOTA | {"id": "all"}, {"type": "tenant", "id": "red", "parent": "all"}]]
)
def test_no_quota_holds_back_work_that_already_runs(simulate, terms):
    work = [adopt(f"vm{n}", f"n{n % 8}", tenant="red") for n in range(12)]
    assert simulate([*zoned(8), *terms, *work], "--max-blocked 0")["nodes"] == 3
    assert simulate([*zoned(8), *terms, *work], "--nodes 3xcpu=8")["never_placed"] == 0


def test_the_quota_still_holds_back_new_work_before_and_after_an_adoption(simulate):
    new = {"type": "place", "tenant": "red", "resources": {"cpu": 5}}
    commands = [node("a"), QUOTA, new | {"id": "before"}, adopt("vm", "a", 6, tenant="red", at=5)]
    found = simulate([*commands, new | {"id": "after", "at": 9}], "--nodes 3xcpu=8")
    assert (found["placed_anew"], found["never_placed"], found["refused"]) == (1, 2, 0)
