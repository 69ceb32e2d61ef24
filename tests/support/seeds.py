"""How many seeds the random tests try.

`MOORAGE_EFFORT=10` tries ten times the usual number, and `MOORAGE_EFFORT=0` only one.
"""

import os

EFFORT = float(os.environ.get("MOORAGE_EFFORT", 1))


def seeds(usual):
    return range(max(round(usual * EFFORT), 1))
