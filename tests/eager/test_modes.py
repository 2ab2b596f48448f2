"""Turning recording on and off."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from autodiff import enable_grad, is_grad_enabled, no_grad, set_grad_enabled, to_tensor


def test_modes_nest_and_survive_an_exception():
    mode = no_grad()
    with mode:
        x = to_tensor(1.0, stop_gradient=False)
        with enable_grad():
            with pytest.raises(ZeroDivisionError), mode:
                assert 1 / 0
            assert not (x * 2).stop_gradient
        with set_grad_enabled(True):
            assert is_grad_enabled()
        assert ((x * 2).stop_gradient, x.stop_gradient) == (True, False)
    assert is_grad_enabled()


def test_a_plain_call_sets_the_mode_of_its_thread_alone():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(set_grad_enabled, False).result()
        assert (pool.submit(is_grad_enabled).result(), is_grad_enabled()) == (False, True)


@pytest.mark.parametrize("mode", [no_grad, lambda: set_grad_enabled(False)])
def test_a_decorated_function(mode):
    decorated = mode()(is_grad_enabled)
    assert (is_grad_enabled(), decorated(), is_grad_enabled()) == (True, False, True)
    assert decorated.__name__ == "is_grad_enabled"


def test_a_decorated_generator_has_a_mode_of_its_own():
    closing = []

    @no_grad()
    def generate():
        try:
            sent = yield is_grad_enabled()
            with enable_grad():
                yield sent
                yield is_grad_enabled()
        except KeyError:
            yield is_grad_enabled()
        finally:
            closing.append(is_grad_enabled())

    steps = generate()
    assert (next(steps), is_grad_enabled()) == (False, True)
    assert (steps.send(7), next(steps), steps.throw(KeyError())) == (7, True, False)
    steps.close()
    assert (closing, is_grad_enabled()) == ([False], True)


async def waiting():
    pass


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: no_grad(print), r"@no_grad\(\)"),
        (lambda: no_grad()(3), "decorates"),
        (lambda: no_grad()(waiting), "await"),
        (lambda: set_grad_enabled(0), "True or False"),
    ],
)
def test_mistakes(call, words):
    with pytest.raises(TypeError, match=words):
        call()
    assert is_grad_enabled()
