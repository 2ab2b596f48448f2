import pytest

from autodiff import static


@pytest.fixture
def program():
    with static.program_guard(static.Program()) as guarded:
        yield guarded


@pytest.fixture
def feed(program):
    return {}


@pytest.fixture
def live(feed):
    """Declares a live variable for an array, and puts the array in the feed."""

    def declare(value):
        variable = static.data(f"v{len(feed)}", value.shape, value.dtype)
        variable.stop_gradient = False
        feed[variable.name] = value
        return variable

    return declare


@pytest.fixture
def run(program, feed):
    return lambda *fetches: static.Executor().run(program, feed, fetches)
