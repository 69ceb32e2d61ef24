"""Random pools, as the commands that make them, so that each can be made again and again."""

from tests.support.harness import Harness, configure
from tests.support.naive_sharing import NaiveSharingPool
from tests.support.seeds import seeds
from tests.support.workloads import SharingWorkload

SEEDS = seeds(8)


class RandomPool:
    def __init__(self, seed, length=40, manual_moves=False):
        naive, self.manual_moves = NaiveSharingPool(), manual_moves
        self.workload = workload = SharingWorkload(seed, naive)
        self.harness, self.commands = Harness(manual_moves=manual_moves), []
        first = [configure(make_room=seed % 3 > 0), *map(workload.node, workload.nodes)]
        for number in range(len(first) + length):
            command = first[number] if number < len(first) else workload.command()
            naive.follow(command, self.harness.send(command))
            self.commands.append(command)

    @property
    def selector(self):
        return self.harness.pool.placer.selector

    def again(self):
        """The same pool, on which nothing has been predicted."""
        return Harness(*self.commands, manual_moves=self.manual_moves)


def running(harness):
    """The node of each member, by its id and index."""
    requests = harness.state.requests.values()
    return {(r.id, index): member.node.id for r in requests for index, member in r.members.items()}
