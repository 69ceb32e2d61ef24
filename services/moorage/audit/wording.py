"""An audit's answers in words, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from moorage.audit.findings import Amounts, Failover, Fit, Host, Move, Plan, PoolAudit, SwitchOff
from moorage.formats.words import counted
from moorage.model.nodes import NODE
from moorage.scheduling.obstacles import some_of
from moorage_schemas.quantities import readable

Tone = Literal["good", "warning", "bad", "plain"]
NAMED = 3
_NOUNS = {"vmware": ("host", "VM"), "proxmox": ("host", "guest"), "kubernetes": ("node", "pod")}
_LIMITS = {
    "quorum": "With fewer on, the next failure would cost the cluster its quorum, unless those "
    "that go are also removed from it.",
    "use": "Fewer could hold the bookings, but not what the work was measured to use.",
}
_RESOURCES = {"cpu": "CPU", "memory": "memory"}


@dataclass
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    is_plan: bool = False


@dataclass
class Answer:
    topic: str
    question: str
    tone: Tone
    short: str
    """A few words, for an overview."""
    sentences: list[str]
    tables: list[Table] = field(default_factory=list)


class Wording:
    def __init__(self, pool: PoolAudit) -> None:
        self.pool = pool
        self.host, self.vm = _NOUNS.get(pool.system or "", ("node", "workload"))

    def size(self) -> str:
        pool = self.pool
        closed = sum(host.closed is not None for host in pool.hosts)
        parts = [
            counted(pool.nodes, self.host) + f" ({closed:,} closed)" * bool(closed),
            f"{counted(pool.running, self.vm)} running",
            f"{pool.stopped:,} powered off" * bool(pool.stopped),
        ]
        return ", ".join(filter(None, parts))

    def load(self) -> str:
        """Of the open nodes' physical capacity."""
        hosts, parts = self.pool.hosts, []
        for name, word in _RESOURCES.items():
            if whole := sum(host.capacity.get(name, 0) for host in hosts if not host.closed):
                booked = sum(host.booked.get(name, 0) for host in hosts)
                used = sum(host.used.get(name, 0) for host in hosts)
                words = f"{booked / whole:.0%} booked"
                if booked > 1.5 * whole:
                    words = f"booked {booked / whole:.1f} times over"
                parts.append(f"{word} {words}" + f", {used / whole:.0%} used" * bool(used))
        return "; ".join(parts)

    def verdict(self) -> str:
        """The main findings, for someone who reads no further."""
        pool = self.pool
        risky = [self._domain(e.scope) for e in pool.failover if e.at_risk or e.loses_quorum]
        is_safe = pool.survives and not pool.failover[0].loses_quorum
        spare, rules = len(pool.switch_off.nodes), self._rules()
        return " ".join([
            f"The cluster survives the loss of any one {self.host}." if is_safe else "",
            f"The loss of one {' or one '.join(risky)} could leave {self.vm}s down." * bool(risky),
            rules.sentences[0] if pool.rules.broken else "No rule is broken.",
            f"{counted(spare, self.host)} could be switched off." if spare else "",
        ]).strip()  # fmt: skip

    def answers(self) -> list[Answer]:
        found = [*map(self._failover, self.pool.failover), self._rules()]
        found += [self._largest()] if self.pool.largest else []
        found += [self._switch_off(), self._balance()]
        return found + ([self._waiting()] if self.pool.waiting else [])

    def _domain(self, scope: str) -> str:
        return self.host if scope == NODE else scope.rpartition("/")[2].replace("_", " ")

    def _failover(self, found: Failover) -> Answer:
        noun = self._domain(found.scope)
        answer = Answer(
            f"Losing a {noun}", f"Which {noun} can I not afford to lose?", "good", "None", []
        )
        if found.survives and found.loses_quorum:
            answer.tone, answer.short = "warning", _which(found.loses_quorum, found.domains)
            answer.sentences.append(f"There is room for the {self.vm}s of any one {noun}.")
        elif found.survives:
            answer.sentences.append(f"Any one {noun} can fail, and all its {self.vm}s restart.")
        else:
            names = _either(domains := [risk.domain for risk in found.at_risk])
            most, several = len(found.at_risk[0].stuck), len(found.at_risk) > 1
            answer.tone, answer.short = "bad", _which(domains, found.domains)
            answer.sentences.append(
                f"Without {names}, {'up to ' * (several and most > 1)}"
                f"{counted(most, self.vm)} could not restart."
            )
            rows = [[r.domain, s.name, s.reason] for r in found.at_risk for s in r.stuck]
            title = "What stays down once the rest has restarted"
            answer.tables.append(Table(title, ["Without", self.vm, "Why"], rows))
        if found.is_only_cpu:
            is_all = all(each.movable for risk in found.at_risk for each in risk.stuck)
            answer.tone = "warning" if is_all else "bad"
            answer.sentences.append(
                f"{'That is' if is_all else 'For those not tied to a host, that is'} only by the "
                "assumed limit on CPU: past it they would restart, and might run slower."
            )
        if remedy := found.remedy:
            own = f"{', each' * (remedy.add_nodes > 1)} in a new {noun}" * (found.scope != NODE)
            answer.sentences.append(
                f"{counted(remedy.add_nodes, f'more {self.host}')} like {remedy.like}{own}"
                f"{',' * (',' in own)} would mend {'that' if remedy.is_whole else 'part of that'}."
            )
        if found.loses_quorum:
            voter = "a QDevice has a vote"
            if self.pool.system == "kubernetes":
                voter = "etcd and an API server also run elsewhere"
            answer.sentences.append(
                f"Without {_either(found.loses_quorum)}, the cluster has no quorum and restarts "
                f"nothing, unless {voter}."
            )
        if found.unlabelled:
            count = counted(found.unlabelled, self.host)
            answer.sentences.append(f"That leaves out {count} in no {noun}.")
        if not found.exact:
            answer.sentences.append("Not exact: moves that were not found might save some.")
        return answer

    def _rules(self) -> Answer:
        found = self.pool.rules
        answer = Answer("Rules", "Which rules are broken?", "good", "None", [])
        breakers = len({(each.node, each.name) for each in found.broken if each.name})
        overfilled = sum(each.name is None for each in found.broken)
        unmet = len({(each.node, each.name) for each in found.unmet_preferences})
        parts = [
            f"{counted(breakers, self.vm)} break{'s' * (breakers == 1)} a rule" * bool(breakers),
            f"{counted(overfilled, self.host)} {_are(overfilled)} overfilled" * bool(overfilled),
            f"{counted(unmet, self.vm)} miss{'es' * (unmet == 1)} a preference" * bool(unmet),
        ]
        if not any(parts):
            known = "Every rule holds" if found.ruled else f"No {self.vm} has a rule"
            answer.sentences.append(f"{known}, and no {self.host} is overfilled.")
            return answer
        answer.tone = "bad" if found.broken else "warning"
        answer.short = next(filter(None, parts))
        answer.sentences.append(f"{', and '.join(filter(None, parts))}.")
        for title, breaches in ("Broken", found.broken), ("Preferred", found.unmet_preferences):
            if rows := [[each.node, each.name or "", each.detail] for each in breaches]:
                answer.tables.append(Table(title, [self.host, self.vm, "What is wrong"], rows))
        answer.sentences += self._mending(found.repair)
        answer.tables += self._moves("Moves that mend", found.repair.moves)
        return answer

    def _mending(self, plan: Plan) -> Iterator[str]:
        if not plan.moves:
            yield "No moves were found that would mend that."
            return
        hard, soft = plan.after["violations"], plan.after["soft_violations"]
        what = "part of that" if hard else "that"
        if soft and not hard:
            what = "all but some preferences" if plan.before["violations"] else "part of that"
        yield f"{counted(len(plan.moves), 'move')} would mend {what}."
        yield from self._risks(plan)

    def _largest(self) -> Answer:
        first = self.pool.largest[0]
        answer = Answer(
            f"Largest new {self.vm}",
            f"What is the largest {self.vm} that fits?",
            "plain" if first.now else "warning",
            _shape(first.now.resources) if first.now else "None fits",
            [],
        )
        for each in self.pool.largest:
            lead = f"With the most {_RESOURCES[each.most]}: " * (each is not first)
            words = f"{lead}{_fit(each.now)}" if each.now else f"{lead}None fits now"
            if after := each.after_moves:
                words += f", or after {counted(len(after.moves), 'move')} {_fit(after)}"
                title = f"Moves that make room for {_shape(after.resources)}"
                answer.tables += self._moves(title, after.moves)
            answer.sentences.append(f"{words}.")
        if not all(each.exact for each in self.pool.largest):
            answer.sentences.append("Other moves might do better.")
        return answer

    def _switch_off(self) -> Answer:
        found, count = self.pool.switch_off, len(self.pool.switch_off.nodes)
        answer = Answer(
            "Switching off",
            f"How many {self.host}s could I switch off, keeping N+1?",
            "plain",
            f"{count:,} of {self.pool.nodes:,}" if count else "None",
            [],
        )
        if not count:
            why = "None: it lacks N+1 as it is." if self.pool.failover[0].remedy else None
            why = f"None. {_LIMITS[found.limited_by]}" if found.limited_by else why
            none = "None, keeping N+1." if found.exact else "No way was found that keeps N+1."
            answer.sentences.append(why or none)
            return answer
        kept = "keeping N+1" if self.pool.survives else f"with no more {self.vm}s at risk than now"
        moves = f"after {counted(len(found.moves), 'move')}" if found.moves else "with no move"
        answer.sentences.append(
            f"{counted(count, self.host)} ({some_of(found.nodes, NAMED)}) could go {moves}, {kept}."
        )
        if found.limited_by:
            answer.sentences.append(_LIMITS[found.limited_by])
        elif not found.exact:
            answer.sentences.append("More may be possible.")
        if found.stopped:
            stopped = counted(found.stopped, f"powered-off {self.vm}")
            answer.sentences.append(f"That leaves {stopped} there.")
        answer.sentences += self._risks(found)
        if count > NAMED:
            rows = [[name] for name in found.nodes]
            answer.tables.append(Table("To switch off", [self.host], rows, is_plan=True))
        answer.tables += self._moves("Moves that empty them", found.moves)
        return answer

    def _balance(self) -> Answer:
        plan = self.pool.balance
        answer = Answer("Balance", "Which moves would even it out?", "plain", "None", [])
        before, after = plan.before["unevenness"], plan.after["unevenness"]
        if not plan.moves:
            keeps = "" if self.pool.failover[0].remedy else " and keeps N+1"
            answer.sentences.append(
                f"Unevenness is {before:.1%}. No move was found that lowers it{keeps}."
            )
            return answer
        answer.short = counted(len(plan.moves), "move")
        answer.sentences.append(
            f"{answer.short} would lower unevenness from {before:.1%} to {after:.1%}."
        )
        answer.sentences += self._risks(plan)
        answer.tables += self._moves("Moves that even it out", plan.moves)
        return answer

    def _waiting(self) -> Answer:
        count = sum(each.count for each in self.pool.waiting)
        short = counted(count, self.vm)
        table = Table("Waiting", [self.vm, "Why"], [[e.id, e.reason] for e in self.pool.waiting])
        sentence = f"{short} {_are(count)} waiting for a {self.host}."
        return Answer("Waiting", "What has yet to start?", "warning", short, [sentence], [table])

    def _risks(self, plan: Plan | SwitchOff) -> Iterator[str]:
        if plan.puts_at_risk:
            domains = " or a ".join(map(self._domain, plan.puts_at_risk))
            yield f"The loss of a {domains} could then leave {self.vm}s down."
        if plan.overloads:
            hosts = f"{counted(len(plan.overloads), self.host)} ({some_of(plan.overloads, NAMED)})"
            yield f"By the use that was measured, {hosts} would then be overloaded."

    def _moves(self, title: str, moves: Sequence[Move]) -> list[Table]:
        rows = [[each.name, each.source, each.to] for each in moves]
        return [Table(title, [self.vm, "From", "To"], rows, is_plan=True)] if rows else []


def amount(name: str, value: float) -> str:
    return readable(name, round(value if name == "memory" else value * 1000))


def share(host: Host, amounts: Amounts, name: str) -> float:
    """Of what it may hand out."""
    return amounts.get(name, 0) / limit if (limit := host.limit.get(name)) else 0


def _shape(resources: Amounts) -> str:
    return " and ".join(
        amount(name, resources[name]) + " CPU" * (name == "cpu")
        for name in _RESOURCES
        if name in resources
    )


def _fit(fit: Fit) -> str:
    return f"{_shape(fit.resources)} on {fit.node}"


def _which(names: list[str], total: int) -> str:
    return names[0] if len(names) == 1 else f"{len(names):,} of {total:,}"


def _either(names: list[str]) -> str:
    if len(names) > NAMED + 1:
        names = [*names[:NAMED], f"any of {len(names) - NAMED:,} more"]
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _are(count: int) -> str:
    return "is" if count == 1 else "are"
