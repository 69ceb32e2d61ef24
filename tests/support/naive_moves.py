"""The naive pool, with moves. It judges safety; whose turn it is depends on what plans hold."""

from dataclasses import dataclass

from tests.support.naive import Copy, NaivePool


@dataclass
class Move:
    source: Copy
    arrival: Copy
    stalled: bool = False


class NaiveMovingPool(NaivePool):
    def __init__(self):
        super().__init__()
        self.moves = {}
        self.settings = {"paused": False, "max_moving": 2}
        self.down = set()
        self._started = 0
        self._homes = {}  # where lost work that is not movable must restart
        self._excused = set()

    def follow(self, command, events):
        self._reported, self._command = [], command
        for event in events:
            assert event["type"] != "retried", event
            no_room = (command["type"], event.get("reason")) == ("place", "no_room")
            if "ref" in event and (event["type"] != "rejected" or no_room):
                self._obey(command)
            getattr(self, f"_event_{event['type']}")(event)
        self._excused |= {copy.member for copy in self._reported}
        running = {copy.work for copy in self.copies}
        self.works = {id_: w for id_, w in self.works.items() if w.waiting or w in running}
        moving = {move.source.member for move in self.moves.values()}
        assert all(c.node.id not in self.down or c.member in moving for c in self.copies)

    def check_at_rest(self):
        """With no plan under way, minimums are due too."""
        unsound = {copy.member for copy in self.copies if not self.sound(copy)}
        assert unsound <= self._excused, "a rule broke unreported"
        self._excused = unsound

    def _obey(self, command):
        if handler := getattr(self, f"_command_{command['type']}", None):
            handler(command)

    def _command_configure(self, command):
        self.settings |= command

    def _command_node(self, command):
        super()._command_node(command)
        self.down.discard(command["id"])

    def _command_uncordon(self, command):
        self.nodes[command["node"]].open = command["node"] not in self.down

    def _command_drain(self, command):
        self.nodes[command["node"]].open = False

    def _command_node_down(self, command):
        self._command_drain(command)
        self.down.add(command["node"])

    def _command_remove_node(self, command):
        super()._command_remove_node(command)
        self.down.discard(command["node"])

    def _ceilings(self):
        rules = [(c, r) for c in self.copies for r in c.work.rules if r["kind"] != "affinity"]
        return [(copy, rule) for copy, rule in rules if self.holds(copy, rule, floors=False)]

    def _arrive(self, copy, source=None):
        assert self.room(copy.work, copy.node), f"{copy.node} is closed or full"
        held = self._ceilings()
        self.copies.append(copy)
        for rule in copy.work.rules:
            scope = rule.get("key") or rule["scope"]
            stays = source and source.domain(scope) == copy.node.domain(scope)
            if rule["kind"] != "affinity" and not stays:
                held.append((copy, rule))
        for other, rule in held:
            assert self.holds(other, rule, floors=False), f"{copy} breaks {rule} of {other}"

    def _event_placed(self, event):
        copy = Copy(self.works[event["id"]], event["index"], self.nodes[event["node"]])
        copy.work.waiting.remove(copy.index)
        assert not any(other.member == copy.member for other in self.copies), "a second copy"
        assert self._homes.pop(copy.member, copy.node.id) == copy.node.id
        if event.get("adopted"):
            self.copies.append(copy)
        else:
            self._arrive(copy)

    def _event_move_started(self, event):
        source = self._copy(event)
        assert source.node.id == event["from"] != event["to"]
        assert source.work.movable
        assert not self.settings["paused"]
        self._started += 1
        assert event["move"] == self._started
        move = Move(source, Copy(source.work, source.index, self.nodes[event["to"]]))
        self._arrive(move.arrival, source.node)
        self.moves[event["move"]] = move
        for node in source.node, move.arrival.node:
            busy = sum(node in (m.source.node, m.arrival.node) for m in self.moves.values())
            assert busy <= self.settings["max_moving"]

    def _event_moved(self, event):
        self.copies.remove(self.moves.pop(event["move"]).source)

    def _event_move_aborted(self, event):
        self.copies.remove(self.moves.pop(event["move"]).arrival)

    def _event_move_stalled(self, event):
        move = self.moves[event["move"]]
        assert not move.stalled
        move.stalled = True

    def _event_released(self, event):
        member = self.works[event["id"]], event["index"]
        moves = [move for move in self.moves.values() if move.source.member == member]
        assert event.get("to") == (moves[0].arrival.node.id if moves else None)
        self.copies.remove(moves[0].source if moves else self._copy(event))

    _event_forgotten = _event_released

    def _event_lost(self, event):
        copy = self._copy(event)
        assert copy.node.id == event["node"]
        assert copy.node.id in self.down
        self.copies.remove(copy)
        copy.work.waiting.add(copy.index)
        if not copy.work.movable:
            self._homes[copy.member] = copy.node.id

    def _event_pending(self, event):
        assert event["count"] == len(self.works[event["id"]].waiting), event

    def _event_rejected(self, event):
        assert event["reason"] not in ("internal", "invalid"), event
        if event["reason"] == "no_room" and self._command["type"] == "place":
            self.works[event["id"]].waiting.clear()

    def _event_violation(self, event):
        member = self.works[event["id"]], event["index"]
        self._reported += [copy for copy in self.copies if copy.member == member]

    def _event_drained(self, event):
        node = self.nodes[event["node"]]
        assert not node.open
        assert not any(copy.node is node for copy in self.copies)

    def _event_drain_blocked(self, event):
        assert any(copy.node.id == event["node"] for copy in self.copies)

    _event_planned = NaivePool._event_accepted
