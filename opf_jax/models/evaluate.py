"""`evaluate`: a model, its parameters, episodes and a plan give scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, check_leading_axes
from opf_jax.kernel.functionals import check_names
from opf_jax.kernel.measure import SCORES, Evaluation
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.rollout import check_horizon
from opf_jax.kernel.running import ask
from opf_jax.kernel.scores import Scores
from opf_jax.kernel.subject import Work
from opf_jax.models.model import AnyModel, Functional, TorchWorldModel
from opf_jax.models.sizing import chunk_for


def evaluate(
    model: AnyModel,
    params: PyTree,
    episodes: Episodes,
    plan: Plan,
    *,
    functionals: Sequence[Functional] = (),
    discount: float | jax.Array = 0.99,
    observables: Any = None,
) -> Scores:
    """Score a model's own k-step rollouts against the encoded true future.

    For each functional φ, e = RMS(φ(ẑ) - φ(z′)) / std φ(z′) over the evaluation anchors, and the
    error on a set F is the RMS of its e. This compiles once for each shape, and with a JAX model
    it works under `jit`, `vmap` and `scan`. Numerical trouble gives NaN and a `Scores.status`,
    never an exception. Gradients are finite wherever a score is. They hold the principal
    directions and the probes constant, and pass through ẑ, z′ and the std.

    Args:
        model: A `WorldModel` or a `TorchWorldModel`.
        params: The first argument of those functions. It can be any pytree. Leaves that are not
            numbers, such as an activation in an Equinox module, are part of the program.
        episodes: Episodes that were held out from training. Frames that `load_episodes` left on
            the disk are encoded as they are read.
        plan: The result of `make_plan`. If the episodes have other lengths than it was made for,
            there is no score, and `status.matches_plan` is false.
        functionals: Your own functionals. They are scored as "custom_f", and together with the
            model's as "extended_f".
        discount: The γ in "bellman_residual".
        observables: An array [E, T+1, O] for the probes, in place of observation and reward.
    """
    episodes.check()
    expected = (len(plan.length), plan.steps)
    if episodes.shape != expected:
        raise InputError(
            f"The plan is for (episodes, steps) = {expected}, not {episodes.shape}; make a new one."
        )
    check_leading_axes("observables", observables, (len(plan.length), plan.steps + 1))
    check_horizon(model.action_rows, plan.horizon)
    check_names(functionals)
    if not plan.chunk_is_given:
        plan = replace(plan, chunk=chunk_for(model, params, episodes))
    weights = {functional.name: functional.weight for functional in functionals}
    work = Work(plan.chunk, plan.precision, tuple(functionals), plan.progress)
    if isinstance(model, TorchWorldModel):  # It does its work before the compiled program does.
        plan = replace(plan, progress=None)
    evaluation = Evaluation(plan, discount, observables, weights)
    return ask(SCORES, model, params, episodes, evaluation, work)
