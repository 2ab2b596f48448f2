import pytest

from autodiff.tracing.capture import attempts, drivers


@pytest.fixture
def reasons(monkeypatch):
    """Every loop is captured, however short. Gives the reasons for which some were not."""
    found = []
    monkeypatch.setattr(drivers, "MOST_UNROLLED", -1)
    monkeypatch.setattr(drivers, "_MOST_IN_A_LOOP", -1)
    monkeypatch.setattr(attempts.Attempts, "warn", lambda self: found.extend(self.notes()))
    return found
