"""How a check refuses a decision."""


class Objection(Exception):
    """The id of the request or node at fault, and a sentence."""
