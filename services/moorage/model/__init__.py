"""What every service shares: the state of a pool, and what a rule means."""
