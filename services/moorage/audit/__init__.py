"""`moorage audit`: what a cluster can lose, hold and spare, found by rehearsing it."""
