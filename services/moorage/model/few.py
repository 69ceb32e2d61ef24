"""An ordered set that is a tuple while it is small, which takes a third of a dict's memory."""

from typing import TypeAlias, TypeVar

T = TypeVar("T")

Few: TypeAlias = tuple[T, ...] | dict[T, None]
LONGEST_TUPLE = 16


def few(items: list[T]) -> Few[T]:
    return tuple(items) if len(items) <= LONGEST_TUPLE else dict.fromkeys(items)


def plus(items: Few[T], item: T) -> Few[T]:
    """The item must be new. The result replaces `items`."""
    if isinstance(items, tuple):
        if len(items) < LONGEST_TUPLE:
            return items + (item,)  # noqa: RUF005 (unpacking takes twice as long)
        items = dict.fromkeys(items)
    items[item] = None
    return items


def minus(items: Few[T], item: T) -> Few[T]:
    if isinstance(items, tuple):
        if items[-1] is item:  # as in an undo
            return items[:-1]
        at = items.index(item)
        return items[:at] + items[at + 1 :]
    del items[item]
    return items
