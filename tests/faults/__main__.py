"""Run many seeds and count what happened in them, or one and list its faults."""

import argparse
import logging
import time
import traceback
from collections import Counter
from hashlib import sha256

from tests.faults.world import World

parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
parser.add_argument("seeds", type=int)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
options = parser.parse_args()
logging.disable(logging.ERROR)

faults, events, digest, ran, failed = Counter(), Counter(), sha256(), 0, []
commits = Counter()
deadline = time.monotonic() + options.seconds
while ran < options.seeds and time.monotonic() < deadline:
    world = World(options.first + ran)
    try:
        world.run()
    except Exception:
        traceback.print_exc()
        failed.append(world.seed)
    ran += 1
    faults.update(fault for _, fault, _, _ in world.history)
    for state in world.states:
        commits += state.commits
    for audit in world.audits.values():
        events += audit.kinds
        digest.update(b"".join(audit.events))
    if options.seeds == 1:
        for entry in world.history:
            print("{:8.3f} s  {} in {}, partition {}".format(*entry))

print(f"{faults.total()} faults: {dict(faults.most_common())}")
print(f"{commits.total()} commits: {dict(commits.most_common())}")
print(f"{events.total()} events, digest {digest.hexdigest()[:12]}: {dict(events.most_common())}")
print(f"{ran} seeds in {time.process_time():.0f} s of processor time; failed: {failed or 'none'}")
raise SystemExit(bool(failed))
