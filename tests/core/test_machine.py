"""Every command, in any order and across restarts, judged by the naive model."""

import sys

import orjson
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.support.harness import configure, release
from tests.support.naive_sharing import NaiveSharingPool
from tests.support.seeds import seeds
from tests.support.state import StoredHarness, check_published_counts
from tests.support.workloads import SharingWorkload

SEEDS = st.integers(0, 2**32)


class PoolMachine(RuleBasedStateMachine):
    @initialize(seed=SEEDS, manual_moves=st.booleans())
    def start(self, seed, manual_moves):
        self.harness, self.naive = StoredHarness(manual_moves=manual_moves), NaiveSharingPool()
        self.workload, self.seed = SharingWorkload(seed, self.naive), seed
        for node_id in self.workload.nodes[:4]:
            self.send(self.workload.node(node_id))

    def send(self, command):
        note(str(command))
        self.naive.follow(command, self.harness.send(command))
        if not self.naive.moves and not self.harness.state.tables.plans:
            self.check_at_rest()

    def check_at_rest(self):
        self.naive.check_at_rest()
        held = {node.id for node in self.harness.state.nodes.values() if node.held}
        assert not held or self.naive.out_of_patience() or self.harness.state.pinned, (
            "room is held for nobody"
        )
        left = self.naive.left_waiting(held)
        assert not [each for each in left if not self.gives_way(*each)]

    def gives_way(self, request_id, _):
        """Whether a holder has a claim on its quota, or on a tag that either of them minds."""
        state = self.harness.state
        spec = state.requests[request_id].spec
        if any(
            self.naive.quotas[spec.tenant]
            for row in state.tables.overdue.values()
            if row.tenant == spec.tenant
        ):
            return True
        return any(
            {*spec.reads} & {*theirs.counted_in} or {*theirs.reads} & {*spec.counted_in}
            for theirs in (state.requests[each].spec for each in state.tables.reservations)
        )

    @rule(seed=SEEDS)
    def commands(self, seed):
        self.seed = hash((self.seed, seed))
        self.workload.random.seed(self.seed)
        for _ in range(8):
            self.send(self.workload.command())

    @rule()
    def restart(self):
        self.harness = self.harness.checked_restart()

    @invariant()
    def stored_rows_equal_a_recount(self):
        state, tables = self.harness.state, self.harness.save()
        check_published_counts(state, tables)
        rows = tables.get("shares", {})
        self.naive.check_shares({key.decode(): orjson.loads(row) for key, row in rows.items()})
        running = {(m.request.id, m.index) for n in state.nodes.values() for m in n.members}
        assert running == {(copy.work.id, copy.index) for copy in self.naive.copies}

    @rule(seed=SEEDS)
    def commands_then_restart(self, seed):
        self.commands(seed)
        self.restart()

    def teardown(self):
        if not hasattr(self, "harness") or sys.exception():
            return
        self.send(configure())
        while self.naive.works:
            self.send(release(next(iter(self.naive.works))))
        placer = self.harness.pool.placer
        placer.state.settle()
        for state in placer.state, self.harness.state:
            assert not (state.requests or state.specs or state.usage or state.tag_counts.all)
            assert not any(
                state.tables.by_name[table] for table in ("holds", "plans", "moves", "resizes")
            )
            assert not any(
                n.held or n.cores or any(n.used().values()) for n in state.nodes.values()
            )
        tables = self.harness.save()
        assert not any(tables.get(table) for table in ("requests", "allocations", "tags"))


TestPool = PoolMachine.TestCase
TestPool.settings = settings(
    max_examples=len(seeds(14)),
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
