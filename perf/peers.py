"""The libraries that we compare with, each set up to run at its best. All are optional."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .case import Contender


@dataclass(frozen=True)
class Peer:
    name: str
    load: Callable[[], ModuleType]
    requirement: str


def load_jax() -> ModuleType:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    return jax


def jax_contender(mode: str, compiled: Callable[..., Any]) -> Contender:
    jax = load_jax()
    return Contender(
        mode,
        lambda *arguments: compiled(*arguments).block_until_ready(),
        place=lambda array: jax.device_put(array).block_until_ready(),
    )


def load_torch() -> ModuleType:
    import torch

    from autodiff import get_num_threads

    torch.set_num_threads(get_num_threads())
    return torch


PEERS = [Peer("JAX", load_jax, "jax"), Peer("PyTorch", load_torch, "torch")]


def find_peers() -> tuple[dict[str, str], list[str]]:
    """The version of each peer that loads, and a hint for each that does not."""
    versions, hints = {}, []
    for peer in PEERS:
        try:
            versions[peer.name] = peer.load().__version__
        # JAX raises RuntimeError on an old processor, and PyTorch OSError for a missing library.
        except (ImportError, OSError, RuntimeError) as error:
            hints.append(
                f"{peer.name} was skipped ({error}). To compare: pip install {peer.requirement}"
            )
    return versions, hints
