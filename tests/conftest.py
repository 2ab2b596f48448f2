"""Tests share nothing with the user's own disk cache, and no count of traces with each other."""

import gc
import tempfile

import pytest

from autodiff.func.compiled import recompiling


def pytest_configure(config):
    """One folder for the whole run. Workers and subprocesses inherit it with the environment."""
    # Graphs and LLVM modules are many small objects. At Python's own thresholds, looking through
    # them for cycles takes a fifth of the run.
    gc.set_threshold(200_000, 10, 10)
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.TemporaryDirectory(prefix="autodiff-tests-", ignore_cleanup_errors=True)
    environment = pytest.MonkeyPatch()
    environment.setenv("AUTODIFF_CACHE", folder.name)
    environment.delenv("AUTODIFF_CACHE_MEGABYTES", raising=False)
    environment.setenv("OPENBLAS_NUM_THREADS", "1")  # an idle one spins on another worker's core
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


def pytest_collection_finish():
    """The modules and the collected tests last for the whole run, so no search need visit them."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup():
    """A table that applies jit to the same code in each of its rows is not a user's loop."""
    recompiling.repeats.clear()


def pytest_runtest_teardown():
    """A kernel's garbage takes a third of the time to free while it is still in the cache."""
    if gc.get_count()[0] > 5000:
        gc.collect(0)
