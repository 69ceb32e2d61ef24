"""How a handler refuses its command."""


class Rejection(Exception):
    """The command is refused, and all that it did is undone: a reason, then a sentence."""
