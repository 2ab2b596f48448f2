"""The public names and signatures. A change that fails here would break users' programs.

To add a name or an optional parameter, add it to public_interface.txt and to docs/reference.md.
"""

import functools
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import autodiff
from autodiff import func, static

HERE = Path(__file__).parent
REFERENCE = (HERE.parent / "docs" / "reference.md").read_text(encoding="utf-8")

DESIGNED = {
    "autodiff": """Tensor to_tensor grad backward no_grad enable_grad set_grad_enabled
        is_grad_enabled PyLayer vjp jvp vhp Jacobian Hessian jacobian hessian batch_jacobian
        batch_hessian set_num_threads get_num_threads""",
    "autodiff.func": """grad value_and_grad jvp vjp jacobian jacfwd jacrev hessian hvp vmap jit scan
        stop_gradient custom_jvp implicit_root traceable""",
    "autodiff.static": """Program program_guard data Executor gradients forward_grad linearize
        transpose""",
    "autodiff.primitives": """add_p sub_p mul_p div_p sqrt_p tanh_p reshape_p broadcast_p
        transpose_p split_p concat_p reduce_p matmul_p slice_select_p slice_assign_p gather_p
        scatter_add_p fill_constant_p""",
    "autodiff.special": "expit sigmoid softplus softmax logsumexp erf gammaln polygamma",
    "autodiff.linalg": "expm logm sqrtm polar funm",
    "autodiff.sparse": "jacobian hessian",
    "autodiff.testing": "grad_check double_grad_check triple_grad_check",
}


def read_pins():
    """For each [heading], the names under it, each with its signature or else with ""."""
    text = (HERE / "public_interface.txt").read_text(encoding="utf-8")
    sections = re.findall(r"^\[(.+)\]\n([^[]+)", text, re.MULTILINE)
    return {owner: dict(re.findall(r"(\w+)(\(.*\))?", body)) for owner, body in sections}


PINS = read_pins()


def context():
    class Layer(autodiff.PyLayer):
        @staticmethod
        def forward(ctx, x):
            seen.append(ctx)
            return x

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    seen = []
    Layer.apply(autodiff.to_tensor(1.0))
    return seen[0]


OWNERS = {
    **{name: functools.partial(importlib.import_module, name) for name in DESIGNED},
    "Tensor": lambda: autodiff.to_tensor(np.eye(2)),
    "hook handle": lambda: autodiff.to_tensor(1.0, stop_gradient=False).register_hook(print),
    "PyLayer": lambda: autodiff.PyLayer,
    "ctx": context,
    "Jacobian": lambda: autodiff.Jacobian(np.sin, np.ones(2)),
    "Hessian": lambda: autodiff.Hessian(np.sum, np.ones(2)),
    "jit": lambda: func.jit(np.sin),
    "custom_jvp": lambda: func.custom_jvp(np.sin),
    "Executor": static.Executor,
}


def signature(function):
    """Without annotations, and without the `*misplaced` that exists only to raise an error."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "misplaced"]
    return str(inspect.Signature(bare)).replace(repr(np.float64), "np.float64")


@pytest.mark.parametrize("module", DESIGNED)
def test_a_module_exports_the_pinned_names_and_they_include_the_designed_ones(module):
    assert set(DESIGNED[module].split()) <= set(OWNERS[module]().__all__) == set(PINS[module])


@pytest.mark.parametrize("owner", OWNERS)
def test_names_and_signatures_are_as_pinned(owner):
    instance = OWNERS[owner]()
    members = {name: getattr(instance, name) for name in PINS[owner]}
    found = {name: PINS[owner][name] and signature(member) for name, member in members.items()}
    assert found == PINS[owner]


@pytest.mark.parametrize("owner", OWNERS)
def test_the_reference_gives_each_name_with_its_signature(owner):
    text = REFERENCE
    if owner in DESIGNED:
        section = REFERENCE.split(f"## `{owner}`\n")[1].split("\n## ")[0]
        text = section + REFERENCE.split("## Errors\n")[1]
    entries = [name + parameters for name, parameters in PINS[owner].items()]
    assert [entry for entry in entries if not re.search(f"[`.]{re.escape(entry)}`", text)] == []


@pytest.mark.parametrize(
    ("error", "base"),
    [
        (autodiff.TraceError, TypeError),
        (autodiff.UnsupportedError, TypeError),
        (autodiff.RecompileWarning, UserWarning),
    ],
)
def test_errors_keep_their_bases(error, base):
    assert issubclass(error, base)
