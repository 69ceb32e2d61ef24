"""The kinds of rule. Each module has one kind's reading, meaning and wording.

Every kind answers the same questions about a member on a node:

| Method | Question |
| --- | --- |
| `admits` | May it arrive? Minimum counts are due later, when the decision or the plan ends. |
| `shortfall` | Once it is there, how far is a minimum count from being met? |
| `overrun` | Once it is there, how far is a maximum count passed, or is the label wrong? |
| `penalty` | If the rule is soft, how far would it be from holding after an arrival? |
"""

from moorage.model.constraints.count import UNBOUNDED, Bound
from moorage.model.constraints.group import Group, Leaf, Rule
from moorage.model.constraints.label import Label
from moorage.model.constraints.needs import Needs
from moorage.model.constraints.spread import Spread

__all__ = [
    "UNBOUNDED",
    "Bound",
    "Group",
    "Label",
    "Leaf",
    "Needs",
    "Rule",
    "Spread",
    "stands_for_facts",
]


def stands_for_facts(rule: Rule) -> bool:
    """Whether it follows from what agents report, and was not written."""
    return isinstance(rule, Needs) or "words" in rule.source
