"""The chain, the epochs and the watermarks, with no servers."""

import json

import pytest
from msgspec.structs import replace

from moorage.messaging import protocol
from moorage.messaging.chain import Assembly, Standing, next_run, standing
from moorage.messaging.envelopes import Envelope, Sender
from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import CommandSource, Cursor, Halt, Head, Link, PoolMark, Proposal
from moorage.model.principals import Principal
from moorage.model.rows import copy_of
from moorage.model.wire import Decision
from moorage.placement import partition, pools
from moorage.placement.partition import FIRST_STALL_SECONDS, MAX_IN_FLIGHT, Flight, Proposer
from moorage.request.intake import read_command
from moorage.validation.partition import Ledger, require_committed
from tests.live.client import node, place


def commands(*messages, source=0, first=0):
    return [
        read_command(json.dumps(message).encode(), (source, first + i), None)
        for i, message in enumerate(messages)
    ]


def parts_of(proposal, size=protocol.PART_BYTES):
    return [protocol.read_part(*record) for record in protocol.split_proposal(proposal, size)]


class Partition:
    """Placement and validation, joined by hand."""

    def __init__(self, partitions=1):
        self.proposer, self.ledger = Proposer(partitions), Ledger(Head())
        self.envelopes, self.marks, self.tables = [], {}, {}

    def receive(self, commands, sender=None):
        envelope = Envelope(commands, sender)
        self.proposer.receive(len(self.envelopes), envelope)
        self.envelopes.append(envelope)

    def propose(self):
        for pool in self.proposer.wanted():
            self.proposer.load(pool, Link(0, 0), copy_of(self.tables[pool]))
        return protocol.join_parts(parts_of(self.proposer.propose(0.0)))

    def step(self):
        return self.commit([self.propose()])

    def commit(self, proposals):
        for pool in self.ledger.missing({pool for each in proposals for pool in each.pools}):
            self.ledger.load(pool, copy_of(self.tables.get(pool, {})))
        commit = self.ledger.judge([(each, each.link.number) for each in proposals])
        self.marks |= commit.pools
        for pool, tables in commit.rows.items():
            for table, rows in tables.items():
                stored = self.tables.setdefault(pool, {}).setdefault(table, {})
                stored |= {name.encode(): row for name, row in rows.items()}
                for name in [name for name, row in stored.items() if row is None]:
                    del stored[name]
        events = [json.loads(event) for entry in commit.outbox for event in entry.events]
        return [event.get("ref") or event["type"] for event in events]

    def rewind(self):
        stale = self.proposer.rewind(self.ledger.head, self.marks)
        for pool in stale:
            self.proposer.load(pool, self.marks[pool].link, copy_of(self.tables[pool]))
        for offset, envelope in enumerate(self.envelopes):
            self.proposer.receive(offset, envelope)
        return stale


@pytest.mark.parametrize(
    ("link", "expected"),
    [((3, 8), "NEXT"), ((3, 7), "VOID"), ((2, 8), "VOID"), ((4, 8), "VOID"), ((3, 9), "GAP")],
)
def test_only_the_next_link_of_the_same_epoch_counts(link, expected):
    assert standing(Link(*link), Link(3, 7)).name == expected


def test_parts_may_repeat_but_not_be_missed():
    proposal = Proposal(
        Link(1, 1), [Decision("pool", "é" * 15, 0.0, [])], [CommandSource(0, 0)], Cursor(1, 0)
    )
    first, second, third, last = parts_of(proposal, -(-len(parts_of(proposal, 1)) // 4))
    assembly = Assembly()
    for part in (first, second, first, third):
        assert assembly.add(part) is Standing.NEXT
        assert assembly.whole() is None
    assembly.add(last)
    assert assembly.whole() == proposal
    assert assembly.add(second._replace(link=Link(1, 2))) is Standing.GAP


def test_a_record_of_a_newer_format_halts():
    with pytest.raises(Halt, match="format 3"):
        protocol.read_part(b"[3]", b"")


def test_an_offset_that_kafka_gives_out_again_is_no_repeat():
    both = Partition()
    both.receive(commands(node("a", ref="a"), node("b", ref="b")), Sender(0, 4, None))
    assert both.step() == ["a", "b"]
    both.rewind()
    both.receive(commands(node("a", ref="a")), Sender(0, 4, None))
    both.receive(commands(node("c", ref="c"), first=1), Sender(0, 6, Position(4, 0)))
    assert both.step() == ["c"]


def test_a_watermark_of_format_1_has_no_leader_epoch_and_still_drops_repeats():
    both = Partition()
    both.ledger.head = Head.from_json({"watermarks": {"0": 0}})
    both.rewind()
    both.receive(commands(node("a", ref="a"), node("b", ref="b")), Sender(0, 9, None))
    assert both.step() == ["b"]
    assert both.ledger.head.watermark(0) == Position(9, 1)


def test_commands_do_not_overtake_an_envelope_that_was_lost():
    both = Partition()
    a, b = commands(node("a", ref="a"), node("b", ref="b"))
    both.receive([b], Sender(0, 0, after=Position(0, 0)))
    assert both.step() == []
    both.receive([a, b], Sender(0, 0, None))
    assert both.step() == ["a", "b"]


def test_a_vacant_pool_leaves_memory_and_goes_on_from_its_seq():
    both = Partition()
    both.receive(commands({"type": "release", "id": "web", "pool": "tpyo"}))
    assert both.step() == ["rejected"]
    assert both.marks["tpyo"].is_vacant and both.ledger.missing(["tpyo"]) == ["tpyo"]
    assert both.proposer.unload_vacant(0) == []  # not before it is committed
    assert both.proposer.unload_vacant(1) == ["tpyo"]
    assert both.rewind() == [] and not both.proposer.loaded
    both.receive(commands(node("a", pool="tpyo"), first=1))
    assert both.step() == ["accepted"]
    assert both.marks["tpyo"] == PoolMark(2, Link(0, 2), is_vacant=False)


def test_a_name_that_a_team_makes_up_is_kept_nowhere():
    both, red = Partition(), Principal("red", "member", "red")
    sent = commands(*[{"type": "release", "id": "web", "pool": name} for name in "xy"])
    both.receive(
        [*(replace(each, by=red) for each in sent), *commands(node("a", pool="y"), first=2)]
    )
    assert both.step() == ["rejected", "rejected", "accepted"]
    assert both.marks == {"y": PoolMark(1, Link(0, 1))} and [*both.tables] == ["y"]
    assert both.proposer.unload_vacant(1) == both.ledger.missing(["x"]) == ["x"]
    both.receive(commands(node("a", pool="x"), first=3))
    assert not both.proposer.wanted() and both.step() == ["accepted"]


def test_a_vacant_pool_stays_loaded_for_its_command_in_the_backlog(monkeypatch):
    both, typos = Partition(), [{"type": "release", "id": "web", "pool": pool} for pool in "ab"]
    both.receive(commands(*typos))
    both.step()
    assert sorted(both.proposer.unload_vacant(1)) == ["a", "b"]
    monkeypatch.setattr(partition, "FEW_COMMANDS", 1)
    both.receive(commands(typos[0], first=2))
    both.receive(commands(typos[1], first=3))
    assert both.step() == ["rejected"]
    assert both.proposer.unload_vacant(2) == ["a"]
    assert both.proposer.wanted() == []


def test_a_partition_takes_its_share_of_the_limit_on_pools(monkeypatch):
    monkeypatch.setattr(pools, "MAX_POOLS", 4)
    both = Partition(partitions=2)
    both.receive(commands(*(node("n", pool=name) for name in "aabc")))
    assert both.step() == ["accepted", "accepted", "accepted", "rejected"]
    emptied = {"type": "remove_node", "node": "n", "pool": "b"}
    both.receive(commands(emptied, node("n", pool="c"), first=4))
    assert both.step() == ["accepted", "accepted"]
    assert [pool for pool, mark in both.marks.items() if mark.is_vacant] == ["b"]


def test_watermarks_drop_redeliveries_even_after_a_rewind():
    both = Partition()
    a, b, c = commands(node("a", ref="a"), node("b", ref="b"), node("c", ref="c"), first=5)
    both.receive([a, b])
    both.receive([b, *commands(node("d", ref="d"), source=1)])
    assert both.step() == ["a", "b", "d"]
    both.rewind()
    both.receive([a, b, c])
    assert both.step() == ["c"]


def test_a_command_with_no_origin_is_decided_once_and_no_watermark_applies(monkeypatch):
    monkeypatch.setattr(partition, "PROPOSAL_CHANGES", 1)
    both = Partition()
    both.receive(
        [replace(each, origin=()) for each in commands(node("a", ref="a"), node("b", ref="b"))]
    )
    assert both.step() == ["a"]
    both.rewind()
    assert both.step() == ["b"]
    assert both.proposer.propose(0.0) is None


def test_a_backlog_is_proposed_in_ever_smaller_parts(monkeypatch):
    monkeypatch.setattr(partition, "FEW_COMMANDS", 2)
    both, names = Partition(), [*"abcdefghijkl"]
    both.receive(commands(*(node(name, ref=name) for name in names)))
    assert ["".join(both.step()) for _ in range(5)] == ["abcd", "ef", "gh", "ij", "kl"]


def test_a_refusal_commits_the_prefix_and_the_command_is_decided_again():
    both = Partition()
    both.receive(commands(node("elsewhere", pool="other"), source=1))
    both.step()
    both.receive(
        commands(
            {"type": "configure", "enforce": "validator"},
            node("a"),
            place("bar", rules=[{"kind": "anti_affinity", "tag": "foo"}]),
            place("foo", tags=["foo"]),
            node("b", ref="b"),
        )
    )
    assert both.step() == ["accepted", "accepted", "placed"]
    head = both.ledger.head
    assert (head.epoch, head.cursor[:2], head.watermarks[0]) == (1, (1, 3), 2)
    assert both.rewind() == ["default"]  # the other pool need not be loaded again
    assert both.step() == ["retried", "pending", "b", "placed"]
    assert both.ledger.head.refused is None


def proposed_one_by_one(messages):
    both, proposals = Partition(), []
    for first, message in enumerate(messages):
        both.receive(commands(message, first=first))
        proposals.append(both.propose())
    return both, proposals


def test_proposals_that_share_a_commit_store_what_they_would_apart():
    release = {"type": "release", "id": "web"}
    messages = [node("a"), node("far", pool="other"), place("web"), release, place("db")]
    (apart, proposals), (together, same) = (proposed_one_by_one(messages) for _ in range(2))
    events = [event for proposal in proposals for event in apart.commit([proposal])]
    assert sorted(together.commit(same)) == sorted(events)
    assert (together.ledger.head, together.marks) == (apart.ledger.head, apart.marks)
    assert together.tables == apart.tables
    assert together.rewind() == []


def test_a_refusal_voids_the_later_proposals_of_its_commit():
    both, proposals = proposed_one_by_one(
        [
            node("far", pool="other"),
            {"type": "configure", "enforce": "validator"},
            node("a"),
            place("bar", rules=[{"kind": "anti_affinity", "tag": "foo"}]),
            place("foo", tags=["foo"]),
            node("b", ref="b"),
        ]
    )
    assert both.commit(proposals) == ["accepted", "accepted", "accepted", "placed"]
    assert both.ledger.head.link == (1, 5)
    assert both.rewind() == ["default"]
    assert both.step() == ["retried", "pending", "b", "placed"]


def test_a_run_ends_where_the_chain_does_and_can_be_tried_again():
    _, proposals = proposed_one_by_one([node(name) for name in "abcd"])
    a, b, c, d = ([(part, each.link.number) for part in parts_of(each, 40)] for each in proposals)

    def numbers(run):
        return run.parts, [offset for _, offset in run.proposals]

    begun = next_run(a[:1], Link(0, 0), Assembly())
    assert numbers(begun) == (1, [])
    for _ in range(2):
        run = next_run([*a[1:], *b, *c[:1], *d], Link(0, 0), begun.rest)
        assert numbers(run) == (len(a) + len(b), [1, 2])
    assert numbers(next_run(d, Link(0, 2), run.rest)) == (0, [])
    assert numbers(next_run([*c[1:], *d], Link(0, 2), run.rest)) == (len(c) + len(d) - 1, [3, 4])

    garbled = (b[0][0]._replace(total=1, data=b"?"), 2)
    run = next_run([*a, garbled], Link(0, 0), Assembly())
    assert numbers(run) == (len(a), [1])
    with pytest.raises(protocol.Unreadable):
        next_run([garbled], Link(0, 1), run.rest)


def test_a_pool_is_loaded_again_if_its_proposal_was_lost():
    both = Partition()
    both.receive(commands(node("a", 1)))
    both.step()
    both.receive(commands(place("web"), first=1))
    both.proposer.propose(0.0)
    assert both.rewind() == ["default"]
    assert both.step() == ["placed"]


class Alarm:
    """A placer with one timer."""

    def __init__(self, state):
        self.state, self.pool, self.time = state, state.pool, 100.0

    def due(self):
        return self.time

    def tick(self, now, refusals):
        self.time = None
        return Decision(self.pool, None, now, [])


def test_the_timer_of_an_idle_pool_makes_a_proposal(monkeypatch):
    monkeypatch.setattr(partition, "Placer", Alarm)
    proposer = Proposer()
    for pool in proposer.rewind(Head(1, 5), {"idle": PoolMark(1, Link(1, 1))}):
        proposer.load(pool, Link(1, 1), {})
    assert proposer.idle_seconds(97.0) == 3
    assert proposer.propose(99.0) is None
    proposal = proposer.propose(100.0)
    assert (proposal.link, proposal.sources) == ((1, 6), ["idle"])
    assert proposer.propose(101.0) is None


def test_proposals_in_flight_are_bounded():
    flight = Flight()
    for _ in range(MAX_IN_FLIGHT):
        assert not flight.is_full
        flight.next_link(1)
    assert flight.is_full
    assert flight.observe(Link(0, 1), 0) is None and not flight.is_full
    assert "epoch" in flight.observe(Link(1, 1), 0)
    assert "went back" in flight.observe(Link(0, 0), 0)


def test_changes_in_flight_are_bounded_but_one_proposal_may_always_wait():
    flight = Flight()
    flight.next_link(10 * partition.CHANGES_IN_FLIGHT)
    flight.next_link(partition.CHANGES_IN_FLIGHT - 1)
    assert not flight.is_full
    flight.next_link(1)
    assert flight.is_full
    assert flight.observe(Link(0, 1), 0) is None and not flight.is_full


def test_a_stall_is_given_up_after_longer_each_time():
    flight = Flight()
    assert flight.observe(Link(0, 0), -1000) is None  # idle time is no stall
    for epoch, patience in enumerate([FIRST_STALL_SECONDS, 2 * FIRST_STALL_SECONDS]):
        flight.restart(committed := Link(epoch, 0))
        flight.next_link(1)
        assert flight.observe(committed, 0) is None
        assert flight.observe(committed, patience - 1) is None
        assert "committed nothing" in flight.observe(committed, patience)


def test_a_large_pool_is_given_time_to_load_before_a_stall():
    flight = Flight()
    flight.next_link(1)
    assert flight.observe(Link(0, 0), 0, loading=lambda: 25) is None
    assert flight.observe(Link(0, 0), FIRST_STALL_SECONDS + 24, loading=lambda: 25) is None
    assert flight.observe(Link(0, 0), FIRST_STALL_SECONDS + 25, loading=lambda: 25)


@pytest.mark.parametrize(
    "stray", [None, b"", b"?", b"[]", b'"type"', b"7", b"{}", b'{"type":"x","pool":"p","seq":"1"}']
)
def test_a_stray_record_is_no_event(stray):
    assert protocol.read_event(stray) is None
    assert protocol.read_event(b'{"type":"x","pool":"p","seq":1}')["seq"] == 1


def test_a_published_event_that_the_store_lacks_halts():
    pools = {"p": PoolMark(4, Link(1, 1))}
    for harmless in (b'{"pool":"p","seq":4}', b"not ours", None):
        require_committed(harmless, pools)
    for lost in (b'{"pool":"p","seq":5}', b'{"pool":"q","seq":1}'):
        with pytest.raises(Halt, match="behind"):
            require_committed(lost, pools)
