"""Whatever fails, nothing is lost or doubled; and the simulation would notice if it were."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from moorage.messaging import chain, clock
from moorage.messaging.chain import standing
from moorage.messaging.leader_epochs import LeaderEpochs
from moorage.model import checker
from moorage.placement.partition import Proposer
from moorage.validation import service as validation
from moorage.validation.mirror import Mirror
from moorage.validation.publisher import Publisher
from tests.faults.servers import State
from tests.faults.worker import FAULTS
from tests.faults.world import MISHAPS, SERVICES, World
from tests.support.seeds import seeds

SEEDS_TO_NOTICE = 40


def test_no_fault_loses_or_doubles_anything():
    faults, events, commits = set(), Counter(), set()
    for seed in seeds(50):
        world = World(seed).run()
        faults |= {(fault, service) for _, fault, service, _ in world.history}
        for audit in world.audits.values():
            events += audit.kinds
        commits.update(*(state.commits for state in world.states))
        asked = [state.table(pool, "notes") for state in world.states for pool in state.pools()]
        assert all(int(each.get(b"asks", 0)) < 100 for each in asked), f"{seed} searches for ever"
    for_all = {(fault, service) for fault in FAULTS if fault != "skip" for service in SERVICES}
    assert faults == for_all | {("skip", "validation")} | {(each, "all") for each in MISHAPS}
    assert {"placed", "released", "retried", "planned", "move_started", "moved"} <= events.keys()
    assert {"shared, whole", "shared, up to a refusal", "shared, too late"} <= commits


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_replays_its_faults_and_every_record(seed):
    def trace(world):
        return world.history, {where: log.records for where, log in world.logs.items()}

    assert trace(World(seed).run()) == trace(World(seed).run())


def _first(failure):
    return _first(failure.exceptions[0]) if isinstance(failure, ExceptionGroup) else failure


def accept_any_epoch(monkeypatch):
    def by_number(link, committed):
        return standing(link._replace(epoch=committed.epoch), committed)

    monkeypatch.setattr(validation, "standing", by_number)
    monkeypatch.setattr(chain, "standing", by_number)


def commit_without_the_guard(monkeypatch):
    monkeypatch.setattr(State, "ends_at", lambda state, link: True)


def keep_no_outbox(monkeypatch):
    monkeypatch.setattr(State, "outbox", lambda state, after=0: [])


def forget_the_watermarks(monkeypatch):
    rewind = Proposer.rewind

    def forgetful(proposer, head, pools):
        return rewind(proposer, replace(head, watermarks={}), pools)

    monkeypatch.setattr(Proposer, "rewind", forgetful)


def pass_any_placement(monkeypatch):
    monkeypatch.setattr(checker, "objection", lambda *arguments, **options: None)


def ignore_leader_epochs(monkeypatch):
    monkeypatch.setattr(LeaderEpochs, "of", lambda epochs, offset: 0)


def never_publish_again(monkeypatch):
    async def nothing_lost(publisher, head, end):
        return head.published

    monkeypatch.setattr(Publisher, "_take_back", nothing_lost)


def trust_the_hosts_clock(monkeypatch):
    monkeypatch.setattr(clock, "elapsed", lambda then, now: now.walls[0] - then.walls[0])


def copy_only_what_this_worker_commits(monkeypatch):
    async def no_comparison(*arguments):
        pass

    monkeypatch.setattr(Mirror, "_compare", no_comparison)


@pytest.mark.parametrize(
    ("sabotage", "symptom"),
    [
        (accept_any_epoch, "answered out of turn"),
        (commit_without_the_guard, "answered (out of turn|twice)"),
        (keep_no_outbox, "a gap"),
        (forget_the_watermarks, "answered twice"),
        (pass_any_placement, "breaks"),
        (ignore_leader_epochs, "never done|out of turn"),
        (never_publish_again, "a gap|lost events"),
        (trust_the_hosts_clock, "time jumped"),
        (copy_only_what_this_worker_commits, "cannot be rebuilt|state topic differs"),
    ],
)
def test_a_broken_safeguard_is_noticed(sabotage, symptom, monkeypatch):
    sabotage(monkeypatch)
    for seed in range(SEEDS_TO_NOTICE):
        try:
            World(seed).run()
        except Exception as failure:
            if re.search(symptom, str(_first(failure))):
                return
    pytest.fail(f"no run showed {symptom!r}")
