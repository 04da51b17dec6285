"""`flags`: the caveats on the `Scores` that a program has computed itself. This needs only JAX."""

import jax
import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.kernel.scores import Scores, actual_design
from opf_jax.results.words.flags import Described, design_flags, resample_flags, score_flags


def on_host(scores: Scores, name: str = "These") -> Scores:
    """Fetch one model's scores from the device. A refusal begins with their `name`."""
    if not isinstance(scores, Scores):
        raise InputError(f"{name} must be opf.Scores, not a {type(scores).__name__}.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(scores)):
        raise InputError(f"{name} are traced; return them from jit, or use jax.debug.callback.")
    if np.ndim(scores.status.collapsed):
        raise InputError(
            f"{name} are stacked, as vmap and scan leave them; take one with "
            "jax.tree.map(lambda x: x[i], scores)."
        )
    return jax.device_get(scores)


def described(scores: Scores) -> Described:
    count = 0 if scores.probes is None else len(scores.probes.r2)
    return Described(observables=[f"observables[{index}]" for index in range(count)])


def data_flags(scores: Scores) -> list[Flag]:
    """Flag too few episodes or resamples."""
    if not scores.status.enough_episodes:
        return []
    evaluated = int((scores.episodes >= 0).sum())
    resamples = len(scores.resampled["full_f"])
    return design_flags(actual_design(scores), evaluated) + resample_flags(resamples)


def flags(scores: Scores) -> list[Flag]:
    """Return the flags that a sweep would raise on these scores, each a `code` and a `message`.

    Call it outside `jit`. The flags on files and on the data themselves are not among them.
    """
    scores = on_host(scores)
    return score_flags(scores, described(scores)) + data_flags(scores)
