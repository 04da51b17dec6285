"""The general planner's cross-entropy method, from many states at once and with any values."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from opf_jax.agents.proposals import Proposal, chosen_action, refitted
from opf_jax.kernel.numerics.arrays import Array, compiled

STATES_AT_ONCE = 128  # It divides the numbers of states that are labelled.

_refitted: Callable[..., Proposal] = compiled(jax.vmap(refitted))
_chosen = compiled(jax.vmap(chosen_action))


@partial(compiled, static_argnums=2)
def _drawn(proposals: Proposal, seed: Array, candidates: int) -> jax.Array:
    keys = jax.random.split(jax.random.key(seed), len(proposals.low))
    return jax.vmap(lambda proposal, key: proposal.draw(key, candidates))(proposals, keys)


class Searched(NamedTuple):
    """The action [S, ...] that each search chose, and each round's sequences [S, Q, H, ...]."""

    action: Array
    tried: list[np.ndarray]


def search(
    first: Proposal,
    value: Callable[[np.ndarray], Array],
    candidates: int,
    iterations: int,
    rng: np.random.Generator,
) -> Searched:
    """Search from `STATES_AT_ONCE` states. `value` maps sequences [S, Q, H, ...] to [S, Q]."""
    proposals, tried = jax.tree.map(lambda leaf: np.stack([leaf] * STATES_AT_ONCE), first), []
    for seed in rng.integers(2**32, size=iterations, dtype=np.uint32):
        tried.append(np.asarray(_drawn(proposals, seed, candidates)))
        values = value(tried[-1])
        proposals = _refitted(proposals, tried[-1], values)
    return Searched(_chosen(proposals, values), tried)
