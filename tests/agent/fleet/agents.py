"""The real session, executor and ledger, in a shell whose every step the simulation chooses."""

from functools import partial

from moorage.agent import state_file
from moorage.agent.desired import DesiredState
from moorage.agent.executor import Executor
from moorage.agent.host import Offer
from moorage.agent.isolation import NoIsolation
from moorage.agent.link import Contested
from moorage.agent.ports import Failure
from moorage.agent.session import Session
from moorage.model.audience import as_seen_by

HEARTBEAT_SECONDS = 5


class Agent:
    def __init__(self, host, world, has_reader):
        self.host, self.world, self.has_reader = host, world, has_reader
        self.executor = Executor(host, NoIsolation(None), Offer({}, [], []))
        self.ledger = self.session = None
        self.names = 0

    def start(self):
        if self.ledger is None:
            self.names += 1
            fresh = DesiredState("default", self.host.name, f"{self.host.name}-{self.names}")
            self.ledger = state_file.encode(fresh)
        description = {"capacity": {"cpu": 12, "memory": "64Gi"}, "facts": self.host.facts()}
        self.session = Session(state_file.decode(self.ledger), description, HEARTBEAT_SECONDS)
        self.talking = self.listing = None
        self.actions, self.stream = [], (None, 0)

    def kill(self):
        self.session, self.actions = None, []

    def save(self):
        self.ledger = state_file.encode(self.session.desired)

    def steps(self):
        return [self.talk, self.talk, self.listen, self.look, self.act] if self.session else []

    def talk(self):
        """Send a command, or take in its answer. Either may be lost."""
        session, world = self.session, self.world
        if self.talking:
            (epoch, command, answer), self.talking = self.talking, None
            if world.loses_message(self):
                session.lose_touch()
            elif epoch == session.link.epoch:
                try:
                    session.answered(command, answer, world.now)
                except Contested:
                    return self.kill()
                self.save()
        elif command := session.next_command(world.now):
            if world.loses_message(self):
                session.lose_touch()
            else:
                self.talking = session.link.epoch, command, world.send(command, self.host.name)

    def listen(self):
        link, world = self.session.link, self.world
        if not link.listens or world.is_cut_off(self):
            return
        epoch, seq = self.stream
        if epoch != link.epoch:
            seq = self.session.desired.seq
        if not world.oldest_kept <= seq <= len(world.events):
            return self.session.lose_events()
        events = world.events[seq : seq + world.random.choice([1, 3, 1000, 1000])]
        for event in events:
            if seen := as_seen_by(world.principal(self.host.name), event):
                link.receive(seen)
        self.stream = link.epoch, seq + len(events)

    def look(self):
        """List the host, or act on what was listed a while ago."""
        session, world = self.session, self.world
        if self.listing:
            finish, self.listing = self.listing, None
            finish()
            self.save()
        elif session.wants_snapshot and not world.is_cut_off(self):
            snapshot = world.snapshot(self.host.name) if self.has_reader else None
            self.listing = partial(self._resume, session.link.epoch, snapshot, self.host.list())
        elif session.link.is_in_step:
            session.begin_round()
            self.listing = partial(self._plan, self.host.list())

    def _resume(self, epoch, snapshot, seen):
        if epoch == self.session.link.epoch:
            self.session.resume(snapshot, seen)

    def _plan(self, seen):
        self.actions += [[each, False] for each in self.session.plan(seen, self.world.now)]

    def act(self):
        if not self.actions:
            return
        world = self.world
        action, has_begun = entry = world.random.choice(self.actions)
        if action.kind == "move":
            if not has_begun:
                entry[1] = True
                if end := self.host.send(action.work, world.hosts[action.move["to"]]):
                    world.migrations.append(end)
            if (domain := self.host.find(action.work)) and domain.in_transit:
                return
        self.actions.remove(entry)
        failure = None
        try:
            self.executor.perform(action, {"host": action.move["to"]} if action.move else {})
        except Failure as error:
            failure = error
        world.note(f"{self.host.name}: {action.kind} {action.member[0]} {failure or ''}")
        self.session.finished(action, failure, world.now)
        self.save()
