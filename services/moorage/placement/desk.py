"""What the handlers of commands share: the books, the search, the queue and ways to answer."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.model import checker, indexes
from moorage.model.books import Books
from moorage.model.nodes import NODE, Node
from moorage.model.requests import Member, Request, Spec
from moorage.model.rules import describe
from moorage.model.wire import Json, Origin
from moorage.placement import explain, resizing, terms
from moorage.placement.advice import more_nodes
from moorage.placement.plans import Plans
from moorage.placement.queue import Queue
from moorage.placement.rejection import Rejection
from moorage.placement.searches import Searches
from moorage.search import gangs, policy
from moorage.search.finder import Finder
from moorage.search.queries import Waive


class Desk:
    def __init__(self, books: Books) -> None:
        self.books = books
        self.finder = Finder(books)
        self.origin: Origin = ()
        self.waived = 0
        self.reset(books.requests)

    def reset(self, request_ids: Iterable[str]) -> None:
        """Work out again all that is not in the books. Only these requests may be waiting."""
        self.queue = Queue(self.finder.columns)
        self.freed: dict[Node, None] = {}
        """The nodes that have gained room since the waiting last had their turn."""
        for request in map(self.books.requests.get, request_ids):
            if request and request.waiting:
                self.queue.update(request)
        self.searches = Searches(self)
        self.plans = Plans(self)
        self.unsettled: dict[Request, None] = {}
        """Those of which some member has been lost, and that are owed an answer."""
        self.apply_policy()

    def apply_policy(self) -> None:
        self.finder.columns.sync()
        self.finder.set_policy(policy.terms(self.finder.columns))
        self.adds_terms = any(self.books.settings[name] for name in terms.SETTINGS)
        one_way = self.books.settings["enforce"] == "validator"
        self.usually_waived = Waive.RESIDENTS.value if one_way else 0

    def say(self, kind: str, **fields: object) -> None:
        self.books.apply(("say", {"type": kind, **fields}))

    def reject(self, subject: str, reason: str, detail: str, **more: object) -> None:
        names = ("line",) if len(self.origin) == 1 else ("partition", "offset")
        more |= zip(names, self.origin, strict=False)
        if subject:
            more["id"] = subject
        self.say("rejected", reason=reason, detail=detail, **more)

    def only_rejected(self) -> bool:
        """Whether the command came to nothing, although it was worked through."""
        changes = self.books.changes
        rejected = any(change[0] == "say" and change[1]["type"] == "rejected" for change in changes)
        return rejected and not any(change[0] == "start" for change in changes)

    def request(self, request_id: str) -> Request:
        if (request := self.books.requests.get(request_id)) is None:
            raise Rejection("unknown", f"no request {request_id!r} is running or waiting")
        return request

    def node(self, node_id: str) -> Node:
        if (node := self.books.nodes.get(node_id)) is None:
            raise Rejection("unknown", f"the pool has no node {node_id!r}")
        return node

    def start(self, request: Request, most: int) -> int:
        """Start as many waiting members as can be, up to `most`."""
        spec = request.spec
        if most > 1 or spec.watchful:
            started = gangs.start_members(self.finder, request, request.need(), most, self.waived)
        else:
            started = gangs.one_by_one(self.finder, request, 1, self.waived)
        if started and self.queue.lines:
            self.queue.note_start(spec, started)
        return started

    def stop(self, members: Iterable[Member], event: str) -> None:
        """Take members off their nodes, and report those whom that leaves short of company."""
        members = list(members)
        dependants = checker.dependants([member.twin or member for member in members])
        for member in members:
            request = member.request
            self.books.apply(("stop", request.id, member.index, event))
            self.freed[member.node] = None
            if member.twin:
                self.advance(member.move, "released", f"its allocation was {event}")
            if self.plans.all:
                self.plans.note_stop(member)
            if event == "lost":
                self.unsettled[request] = None
                self.queue.update(request, rouse=True)
        if self.queue.lines:
            for spec in dict.fromkeys(member.request.spec for member in members):
                self.queue.note_stop(spec)
        self.report_broken(member for member in dependants if member in member.node.members)

    def move_objection(self, member: Member, node: Node) -> str | None:
        return checker.move_objection(member, node, self.finder.grant(member.request.spec, node))

    def advance(self, number: int, happening: str, detail: str | None = None) -> None:
        """Take a move through one of its transitions."""
        books = self.books
        move = books.records["moves"][str(number)]
        books.apply(("advance", move["id"], move["index"], number, happening, detail))
        self.plans.underway.pop(str(number), None)
        if str(number) not in books.records["moves"]:
            self.freed |= {books.nodes[move["from"]]: None, books.nodes[move["to"]]: None}
            self.plans.note_move_end(move, failed=happening == "failed")
            if self.queue.lines and (request := books.requests.get(move["id"])):
                self.queue.note_stop(request.spec)

    def serve(self, cause: str, subject: str) -> None:
        """A plan has run to its end: its request has the first call on the room that it made."""
        if cause == "resize":
            resizing.conclude(self, subject, search_again=True)
        request = self.books.requests.get(subject) if cause == "make_room" else None
        if request and request.waiting and self.start(request, request.need()):
            self.unsettled[request] = None
            self.requeue(request)

    def respec(self, request: Request, spec: Spec, event: str | None) -> None:
        before = request.spec
        self.books.apply(("respec", request.id, spec.text, request.meta))
        for index, member in sorted(request.members.items()):
            self.freed |= {member.node: None, member.destination: None}
            if event:
                self.say(
                    event, id=request.id, index=index, node=member.node.id, resources=spec.published
                )
            self.plans.note_resize(member)
        self.queue.update(request, rouse=True)
        self.queue.note_stop(before)
        self.queue.note_stop(spec)

    def requeue(self, request: Request) -> None:
        self.queue.update(request)
        if self.plans.serving and not request.waiting:
            self.plans.cancel("make_room", request.id)

    def concerned_by(self, specs: Iterable[Spec], node: Node, most: int) -> dict[Member, None]:
        """Those whose rules might break if up to `most` of these came to a node."""
        found: dict[Member, None] = {}
        for spec in specs:
            found |= dict.fromkeys(founder for founder, _ in checker.founders(spec))
            for tally in spec.feeds:
                if (domain := node.domains.get(tally.scope)) is None:
                    continue
                count = tally.at.get(domain, 0)
                ceilings = (high for (high, _), who in tally.ceilings.items() if domain in who.at)
                if any(count <= high < count + most for high in ceilings):
                    for near in self.finder.nodes_in(tally.scope, domain):
                        found |= {m: None for m in near.members if tally in m.request.spec.watches}
        return found

    def report_broken(self, members: Iterable[Member]) -> None:
        for member in sorted(members, key=lambda member: member.generation):
            if rule := checker.unmet(member):
                self.violation(member, f"its rule {describe(rule)} does not hold")

    def violation(self, member: Member, what: str) -> None:
        detail = f"{member.name} runs on {member.node.id}, where {what}"
        self.say("violation", id=member.request.id, index=member.index, detail=detail)

    def keep_waiting(self, request: Request) -> None:
        """Say why the rest of a request waits, and put it in its line."""
        count = indexes.size(request.waiting) + len(request.stranded)
        if not request.waiting:
            homes = sorted(set(request.stranded.values()))
            detail = f"it is not movable, and waits for room on {', '.join(homes[:5])}"
            return self.say("pending", id=request.id, count=count, reason="capacity", detail=detail)
        reason, detail = explain.obstacle(self.finder, request)
        advice: Json = {}
        if reason != "reserved" and (more := more_nodes(self.finder, request)):
            advice = {"more_nodes": more[0], "like": more[1]}
            detail += f"; {more[0]} more node{'s' * (more[0] > 1)} like {more[1]} would do"
        self.say("pending", id=request.id, count=count, reason=reason, detail=detail, **advice)
        if line := self.queue.update(request):
            self.queue.park(line, explain.awaited(self.finder, request.spec))
            if len(line.requests) == 1:
                self.searches.note_waiting(line)
        return None

    def wake(self) -> None:
        """Start whatever the latest changes have let in, in fair order."""
        queue = self.queue
        if self.books.stranded:
            self._restart_stranded()
        while queue.lines and (line := queue.next(self.freed)):
            request = line.first()
            # Shares are reckoned anew after each start, so start no more than must go together.
            bundled = any(not rule.founding for rule in gangs.own_floors(line.spec))
            most = indexes.size(request.waiting) if bundled else line.need
            if self.start(request, most):
                self.unsettled[request] = None
                self.requeue(request)
            else:
                queue.pass_over(line, explain.awaited(self.finder, line.spec))
        queue.end_round()
        if queue.lines or self.books.records["drains"]:
            self.searches.note_change()
            self._note_drained()
        self.freed.clear()
        for request in self.unsettled:
            if request.waiting or request.stranded:
                self.keep_waiting(request)
        self.unsettled.clear()

    def _restart_stranded(self) -> None:
        """What can run on one node only has the first call on it."""
        books = self.books
        for node_id in sorted(books.stranded):
            if (node := books.nodes.get(node_id)) is None or not node.open:
                continue
            for request, index in sorted(books.stranded[node_id], key=lambda s: (s[0].order, s[1])):
                if self.finder.find(request.spec, 0, self.finder.beside(node, NODE)):
                    self.finder.start(request, node, index)
                    self.queue.note_start(request.spec, 1)

    def _note_drained(self) -> None:
        for node in self.freed:
            if not node.members and node.id in self.books.records["drains"]:
                self.books.apply(("put", "drains", node.id, None))
                self.say("drained", node=node.id)
