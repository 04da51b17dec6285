"""`evaluate`: a model, its parameters, episodes and a plan give scores."""

from collections.abc import Sequence
from typing import Any

import jax

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, check_leading_axes
from opf_jax.kernel.functionals import check_names
from opf_jax.kernel.measure import Extras, measure
from opf_jax.kernel.model import Functional, WorldModel
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.kernel.params import Params, all_finite
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.precision import products_in
from opf_jax.kernel.rollout import check_horizon
from opf_jax.kernel.scores import Scores
from opf_jax.kernel.streaming import ready_for_device
from opf_jax.kernel.subject import JaxSubject


def evaluate(
    model: WorldModel,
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
    error on a set F is the RMS of its e. This compiles once for each shape, and works under
    `jit`, `vmap` and `scan`. Numerical trouble gives NaN and a `Scores.status`, never an exception.

    Args:
        model: The model's functions.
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
    model, episodes = ready_for_device(
        model, params, episodes, plan.frames, chunk=plan.chunk, precision=plan.precision
    )
    extras = Extras(discount, observables, {own.name: own.weight for own in functionals})
    # This transfer is explicit, so a strict `jax_transfer_guard` allows it.
    arrays = jax.device_put((Params.split(params), episodes, plan, tuple(functionals), extras))
    return _evaluate(model, *arrays)


@jax.jit
def _evaluate(
    model: WorldModel,
    params: Params,
    episodes: Episodes,
    plan: Plan,
    functionals: tuple[Functional, ...],
    extras: Extras,
) -> Scores:
    with products_in(plan.precision):
        subject = JaxSubject(model, params.join(), episodes, plan.frames, plan.chunk, functionals)
        return measure(subject, episodes, plan, extras, all_finite(params))
