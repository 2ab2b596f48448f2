"""What applying a primitive records, keeps and refuses."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autodiff.core.caches import BoundedDict
from autodiff.core.errors import TraceError
from autodiff.core.graph import trace
from autodiff.core.node import BULKY, PRIMITIVES, Scope, Spec, constant
from autodiff.core.primitive import Primitive
from autodiff.core.state import setting, state
from autodiff.primitives.transcendental import exp, sin

FLOAT = np.dtype(float)
PAIR = Spec((2,), FLOAT)


def test_only_live_operands_are_recorded_and_only_while_recording():
    live, plain = constant(np.ones(2), live=True), constant(np.ones(2))
    with setting(recording=False):
        unrecorded = live * plain
    assert list((live * plain).operands) == [live, plain]
    for node in (plain * plain, unrecorded, live < plain):
        assert not node.live
        assert not node.operands


@pytest.mark.parametrize(
    ("producer", "consumer", "is_kept"),
    [
        (sin, lambda y: y + 1, False),
        (sin, lambda y: y * 2, False),
        (sin, exp, False),
        (sin, sin, True),
        (exp, lambda y: y + 1, True),
    ],
)
def test_a_bulky_value_is_kept_only_if_a_rule_reads_it(producer, consumer, is_kept):
    middle = producer(constant(np.ones(BULKY + 1), live=True))
    value = weakref.ref(middle.value)
    result = consumer(middle)
    del middle
    assert result.live
    assert (value() is not None) == is_kept


def test_settings_are_restored_after_an_error_and_belong_to_one_thread():
    with pytest.raises(KeyError), setting(recording=False), ThreadPoolExecutor(1) as executor:
        elsewhere = executor.submit(lambda: state.recording).result()
        raise KeyError
    assert elsewhere
    assert state.recording


def test_a_missing_value_names_the_line_the_scope_and_the_remedy():
    wording = r"test_nodes\.py:\d+: This needs .* unknown inside a test\. Do that\."
    with Scope("a test") as scope, pytest.raises(TraceError, match=wording):
        scope.input(*PAIR).require_value("This", "Do that.")


def test_a_node_is_useless_once_its_scope_has_closed():
    with Scope("a test") as scope:
        x = scope.input(*PAIR)
    with pytest.raises(TraceError, match="escaped from a test"):
        sin(x)


@pytest.mark.parametrize(
    ("rules", "wording"),
    [({"name": "add", "own_kernel": True}, "declared already"), ({"name": "new"}, "needs lower")],
)
def test_a_faulty_declaration_fails_at_once(rules, wording):
    before = dict(PRIMITIVES)
    with pytest.raises(ValueError, match=wording):
        Primitive(infer=None, kernel=None, batch=None, tangent=None, **rules)
    assert before == PRIMITIVES


def test_a_graph_holds_only_what_leads_from_its_inputs_to_its_outputs():
    weights = constant(np.array([2.0, 3.0]))
    graph = trace(lambda x, unused: [(exp(x), sin(x))[1] * weights, x, weights], [PAIR, PAIR])
    assert [node.primitive.name for node in graph.nodes] == ["sin", "mul"]
    assert graph.captured == [weights]
    x = np.array([0.5, 1.0])
    found = [node.value for node in graph(constant(x), weights)]
    np.testing.assert_array_equal(found, [np.sin(x) * weights.value, x, weights.value])


def test_an_inner_graph_captures_what_depends_only_on_the_outer_one():
    def outer(x):
        inner = trace(lambda y: [sin(x) * y], [PAIR])
        assert [node.primitive.name for node in inner.captured] == ["sin"]
        return inner(x + 1)

    x = np.array([0.5, 1.0])
    np.testing.assert_array_equal(trace(outer, [PAIR])(constant(x))[0].value, np.sin(x) * (x + 1))


def test_what_was_traced_without_recording_is_replayed_without_a_derivative():
    def function(x):
        with setting(recording=False):
            frozen = sin(x)
        return [frozen, sin(x)]

    results = trace(function, [PAIR], live=True)(constant(np.ones(2), live=True))
    assert [node.live for node in results] == [False, True]


def test_a_bounded_dict_drops_its_oldest_entries_and_pickles():
    cache = BoundedDict(2)
    cache["a"], cache["b"], cache["b"] = 1, 2, 3
    assert cache == {"a": 1, "b": 3}
    assert (cache.setdefault("c", 4), cache.setdefault("c", 5)) == (4, 4)
    twin = pickle.loads(pickle.dumps(cache))
    twin["d"] = 6
    assert (cache, twin) == ({"b": 3, "c": 4}, {"c": 4, "d": 6})
