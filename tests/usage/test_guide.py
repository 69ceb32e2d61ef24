"""The manual's page on balancing by use does what it shows."""

from tests.support.guides import Guide


def test_the_guide(tmp_path):
    Guide("docs/usage.md", tmp_path).follow()
    assert "against moves" in (tmp_path / "report.html").read_text(encoding="utf-8")
