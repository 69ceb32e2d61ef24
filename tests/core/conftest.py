import pytest

from moorage.migration import planner
from moorage.placement.controllers import searches


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """These tests judge what is done with a plan, not whether it is the cheapest."""
    monkeypatch.setattr(planner, "SOLVER_WORK", 300)
    monkeypatch.setattr(searches, "ALLOWANCE", 20_000)
