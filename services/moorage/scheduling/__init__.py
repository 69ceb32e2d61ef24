"""The scheduling cycle. Placement decides with it, and every prediction rehearses it."""
