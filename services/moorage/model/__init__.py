"""What every service shares: the books of a pool, and what a rule means."""
