from collections import OrderedDict, namedtuple

import pytest

from autodiff.core.trees import count_leaves, flatten, map_leaves, match, unflatten

Point = namedtuple("Point", "x y")


@pytest.mark.parametrize(
    ("tree", "leaves"),
    [
        (1, [1]),
        (None, []),
        ("*", ["*"]),
        (([], {}, ()), []),
        ({"b": [1, (2, None)], "a": 3}, [1, 2, 3]),
        (Point(1, OrderedDict(z=2)), [1, 2]),
    ],
)
def test_a_tree_comes_back_as_it_was(tree, leaves):
    found, structure = flatten(tree)
    assert found == leaves
    assert count_leaves(structure) == len(leaves)
    assert repr(unflatten(structure, leaves)) == repr(tree)
    assert structure in {flatten(map_leaves(str, tree))[1]}


def test_dicts_match_by_key_and_sequences_by_position():
    _, structure = flatten({"a": 0, "b": (0, None, 0)})
    assert match(structure, {"b": [2, None, 3], "a": 1}, "it") == [1, 2, 3]


def test_an_entry_of_a_prefix_stands_for_all_below_it():
    _, structure = flatten(({"a": 0, "b": (0, 0)}, 0))
    assert match(structure, ({"a": 1, "b": None}, 2), "it", prefix=True) == [1, None, None, 2]
    assert match(structure, 7, "it", prefix=True) == [7] * 4


@pytest.mark.parametrize(
    "tree", [1, (1,), (1, 2, 3), (1, 2), (1, {"b": 2}), (1, [2]), (None, {"a": 1})]
)
def test_a_mismatch_shows_the_expected_nesting(tree):
    with pytest.raises(ValueError, match=r"The seed is nested as .* as \(\*, \{'a': \*\}\)"):
        match(flatten((0, {"a": 0}))[1], tree, "The seed")
