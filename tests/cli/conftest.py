import pytest


@pytest.fixture
def width(monkeypatch):
    """Sets the columns of every `Screen`, which then shows no colours."""
    monkeypatch.setenv("NO_COLOR", "1")
    return lambda columns: monkeypatch.setenv("COLUMNS", str(columns))
