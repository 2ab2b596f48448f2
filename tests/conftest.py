"""Tests share nothing with the user's own disk cache, and no count of traces with each other."""

import tempfile

import pytest

from autodiff.func.compiled import recompiling


def pytest_configure(config):
    """One folder for the whole run. Workers and subprocesses inherit it with the environment."""
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.TemporaryDirectory(prefix="autodiff-tests-", ignore_cleanup_errors=True)
    environment = pytest.MonkeyPatch()
    environment.setenv("AUTODIFF_CACHE", folder.name)
    environment.delenv("AUTODIFF_CACHE_MEGABYTES", raising=False)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture(autouse=True)
def _forget_earlier_traces():
    """A table that applies jit to the same code in each of its rows is not a user's loop."""
    recompiling.repeats.clear()
