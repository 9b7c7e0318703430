"""A fixture for tests that read only the text of a report. Importing it applies it."""

import pytest


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """Drawing takes most of a report's time, and these tests read only its text."""
    for name in ("curves", "dag", "gains", "moves", "violations", "wins"):
        monkeypatch.setattr(f"hemdag_dist.report.page.{name}_figure", lambda *_: None)
    monkeypatch.setattr("hemdag_dist.report.page._image", lambda _: "")
