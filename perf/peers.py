"""The libraries that we compare with, each set up to run at its best. All are optional."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from autodiff import get_num_threads

from . import casadi_peer, drjit_peer
from .case import Contender, SkippedError


@dataclass(frozen=True)
class Peer:
    name: str
    load: Callable[[], ModuleType]
    requirement: str
    extra: str
    start: Callable[[], object] = lambda: None
    """Pays what a process pays once, so that no first call does."""


def nestings(library: Any, function: Callable[..., Any], order: int) -> dict[str, Any]:
    """Every nesting of forward and reverse mode. A library's `hessian` is jacfwd(jacrev)."""
    modes = {"": function}
    for _ in range(order):
        modes = {
            f"{outer}({inner})" if inner else outer: getattr(library, outer)(derivative)
            for outer in ("jacfwd", "jacrev")
            for inner, derivative in modes.items()
        }
    return modes


def load_jax() -> ModuleType:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    return jax


def _start_jax() -> None:
    jax = load_jax()
    jax.jit(jax.vmap(jax.grad(jax.numpy.sin)))(np.ones(2)).block_until_ready()


def jax_contender(
    mode: str, function: Callable[..., Any], collect: Callable[[Any], np.ndarray] = np.asarray
) -> Contender:
    jax = load_jax()
    compiled = jax.jit(function)
    return Contender(
        mode,
        lambda *arguments: jax.block_until_ready(compiled(*arguments)),
        lambda array: jax.device_put(array).block_until_ready(),
        collect,
    )


def load_torch() -> ModuleType:
    import torch

    torch.set_num_threads(get_num_threads())
    return torch


def _start_torch() -> None:
    torch = load_torch()
    torch.vmap(torch.func.hessian(lambda x: (2.0 * x).sin().sum()))(torch.ones(2, 2))


def torch_contender(mode: str, function: Callable[..., Any]) -> Contender:
    # Forward mode gives float64 tangents to a float32 scalar that meets a Python number.
    return Contender(mode, lambda x: function(x).to(x.dtype).numpy(), load_torch().tensor)


PEERS = [
    Peer("JAX", load_jax, "jax", "bench", _start_jax),
    Peer("PyTorch", load_torch, "torch", "torch", _start_torch),
    Peer("CasADi", casadi_peer.load, "casadi", "casadi"),
    Peer("Dr.Jit", drjit_peer.load, "drjit", "drjit"),
]


def find_peers(wanted: Iterable[Peer]) -> tuple[dict[str, str], list[str]]:
    """The version of each peer that starts, and a hint for each that does not."""
    versions, hints = {}, []
    for peer in wanted:
        try:
            version = peer.load().__version__
            peer.start()
            versions[peer.name] = str(version)
        except SkippedError as error:
            hints.append(f"{peer.name} was skipped: {error}.")
        # JAX raises RuntimeError on an old processor, and PyTorch OSError for a missing library.
        except (ImportError, OSError, RuntimeError) as error:
            hints.append(
                f"{peer.name} was skipped ({error}). To compare:\n"
                f"pip install {peer.requirement}, or in a clone pip install '.[{peer.extra}]'"
            )
    return versions, hints
