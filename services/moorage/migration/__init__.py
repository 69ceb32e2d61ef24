"""The migration service: searches for plans of moves, and only suggests them."""
