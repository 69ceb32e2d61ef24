"""Run many seeds and count what happened in them, or one and print its history."""

import argparse
import time
from collections import Counter

from tests.agent.fleet.fenced import FencedWorld
from tests.agent.fleet.world import World

parser = argparse.ArgumentParser("python -m tests.agent.fleet", description=__doc__)
parser.add_argument("seeds", type=int)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--fenced", action="store_true", help="with a fencer, and silent hosts")
options = parser.parse_args()

happened, failed = Counter(), []
for seed in range(options.first, options.first + options.seeds):
    world = (FencedWorld if options.fenced else World)(seed)
    try:
        world.run()
    except AssertionError as error:
        print(f"seed {seed}: {error}")
        failed.append(seed)
    finally:
        if options.seeds == 1:
            print("\n".join(world.history))
    happened += world.faults
print(dict(happened.most_common()))
print(f"{options.seeds} seeds in {time.process_time():.0f} s of CPU; failed: {failed or 'none'}")
raise SystemExit(bool(failed))
