"""The same world with a fencer, whose every step may fail or come late.

Hosts fall silent while their guests run on, networks split, and power switches do not answer. The
fencer keeps to the protocol of docs/failover.md, and the real pool decides what stands.
"""

from tests.agent.fleet.world import NODES, World, power_cut

AGENT_TIMEOUT = 15


class FencedWorld(World):
    def __init__(self, seed, steps=4000):
        super().__init__(seed, steps)
        self.fences, self.broken_switches = [], set()
        self.send({"type": "configure", "agent_timeout": AGENT_TIMEOUT, "fence_after": 2})
        if seed % 2:
            self.send({"type": "configure", "headroom": {}})

    def _step(self):
        super()._step()
        if self.chance(0.002):
            self._happen(self.random.choice([hang_agent, hang_agent, split_network, break_switch]))
        if self.chance(0.03):
            self.fences += (self._fence(name, at) for name, at in self._standing())
        if self.fences and self.chance(0.1):
            fence = self.random.choice(self.fences)
            if next(fence, True) or self.chance(0.05):  # it has ended, or the fencer has died
                self.fences.remove(fence)

    def _happen(self, what):
        """Nobody mends a silent host at once, or few would ever be fenced."""
        if what.__name__ != "bring_back" or self.random.random() < 0.3:
            super()._happen(what)

    def _check_that_all_can_start(self):
        self.send({"type": "configure", "headroom": {"failures": 0}})
        super()._check_that_all_can_start()

    def _standing(self):
        if self.fences or not self.pool.state.tables.fences:
            return []
        answer, agents = (
            self.send({"type": "check_fences"}, "fencer"),
            self.pool.state.tables.agents,
        )
        assert len(answer["nodes"]) <= 1, "most of the fleet would be fenced"
        for name in answer["nodes"]:
            assert self.now - agents[name].heard >= AGENT_TIMEOUT, f"{name} has just been heard"
        return [(name, answer["at"]) for name in answer["nodes"]]

    def _fence(self, name, asked_at):
        host = self.hosts[name]
        if name in self.broken_switches:
            self.faults["failed fence"] += 1
            self.send({"type": "fence_failed", "node": name, "detail": "no answer"}, "fencer")
            self.broken_switches -= {name} if self.chance(0.3) else set()
            return
        self.faults["fence of a living host" if host.is_up else "fence of a dead host"] += 1
        self.note(f"the fencer cuts the power of {name}")
        power_cut(self, host, None)
        yield
        if not host.is_up:
            yield  # someone may yet power it on
            down = {"type": "node_down", "node": [name], "unheard_since": asked_at}
            self.faults[f"node_down {self.send(down, 'fencer')['type']}"] += 1


def hang_agent(world, host, _):
    world.agents[host.name].kill()


def split_network(world, host, _):
    world.cut_off |= set(NODES) - {host.name}


def break_switch(world, host, _):
    world.broken_switches.add(host.name)
