"""The suite never touches the user's own disk cache."""

import tempfile

import pytest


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
