"""How moves are found. None of these knows what they are for."""
