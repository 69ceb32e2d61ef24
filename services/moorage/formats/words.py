"""Helpers for text that is shown to a person."""


def inert(text: str) -> str:
    """Spell out whatever a terminal would obey or hide, such as an escape or a line break."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
