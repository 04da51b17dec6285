"""`evaluate_rollouts`: operator-on-F inside a training loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import jax

from opf_jax.errors import InputError, check_choice
from opf_jax.kernel.choices import (
    CONTROL_ANCHORS,
    AnchorCount,
    Precision,
    check_control_anchors,
    check_samples,
)
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree, all_finite, take
from opf_jax.kernel.plan import MIN_ANCHORS
from opf_jax.kernel.scores import Scores
from opf_jax.kernel.scoring import score
from opf_jax.models.evaluate import on_any_mesh, placed, with_observations
from opf_jax.models.in_loop.planning import LoopSettings, plan_buffer
from opf_jax.models.in_loop.resets import jumps_of
from opf_jax.models.in_loop.states import states_at
from opf_jax.models.in_loop.timeline import Autoreset, Buffer, Timeline
from opf_jax.models.jax_calls import JaxNetworks
from opf_jax.models.jax_runner import chunk_for
from opf_jax.models.model import Functional, WorldModel, check_names, weights_of
from opf_jax.models.params import Params
from opf_jax.models.runner import ModelRunner, check_horizon
from opf_jax.models.sampling import sampler_of

MAX_ANCHORS = 65_536
MAX_RESAMPLES = 100_000


@partial(jax.jit, static_argnames="settings")
def _evaluate(model: WorldModel, *arrays: Any, settings: LoopSettings) -> Scores:
    def run(
        params: Params, buffer: Buffer, functionals: tuple[Functional, ...], discount: Any
    ) -> Scores:
        timeline = Timeline(buffer, settings.time_axis, settings.autoreset)
        plan, episodes, frames = plan_buffer(buffer, timeline, settings)
        networks = JaxNetworks(model, params, plan.frames.seed, functionals, settings.precision)
        states = states_at(networks, buffer, timeline, frames, settings.chunk)
        scores = score(
            ModelRunner(networks, partial(take, states), plan.frames, settings.chunk),
            episodes,
            plan,
            discount=discount,
            user_weights=weights_of(functionals),
            finite_weights=all_finite(params),
        )
        seen = buffer.pixels if buffer.obs is None else buffer.obs
        scores = with_observations(scores, plan, lambda x: timeline.frames(seen, take(frames, x)))
        assert scores.sample is not None
        return scores._replace(sample=scores.sample._replace(jumps=jumps_of(seen, timeline)))

    return on_any_mesh(run, *arrays)


def _check_shapes(buffer: Buffer, settings: LoopSettings) -> None:
    axes = "[time, environment]" if settings.time_axis == 0 else "[environment, time]"
    shape = tuple(buffer.done.shape)
    if len(shape) != 2:
        raise InputError(f"done must have the axes {axes}, but its shape is {shape}.")
    longer = tuple(size + (axis == settings.time_axis) for axis, size in enumerate(shape))
    frame_shapes = {leaf.shape[:2] for leaf in jax.tree.leaves((buffer.obs, buffer.pixels))}
    if frame_shapes != {shape} and (frame_shapes != {longer} or buffer.cursor is not None):
        raise InputError(
            f"obs must begin with the axes {shape} of done, or without a cursor be one row longer, "
            f"but it begins with {sorted(frame_shapes)}."
        )
    shapes = {
        "action": {leaf.shape[:2] for leaf in jax.tree.leaves(buffer.action)} or {()},
        "reward": {leaf.shape for leaf in jax.tree.leaves(buffer.reward)},
        "valid": {leaf.shape for leaf in jax.tree.leaves(buffer.valid)},
    }
    for name, found in shapes.items():
        if found - {shape}:
            raise InputError(f"{name} needs the axes {shape} of done, but has {sorted(found)}.")
    rows = frame_shapes.pop()[settings.time_axis]
    if rows <= settings.horizon:
        raise InputError(
            f"As {axes}, obs has {rows} rows of time, and the horizon {settings.horizon} needs "
            "more; lower it, or check time_axis."
        )


def _check_settings(settings: LoopSettings) -> None:
    check_choice("autoreset", settings.autoreset, get_args(Autoreset))
    check_choice("time_axis", settings.time_axis, (0, 1))
    check_choice("precision", settings.precision, get_args(Precision))
    check_control_anchors(settings.control_anchors)
    check_samples(settings.samples)
    limits = {
        "horizon": (1, None),
        "anchors": (MIN_ANCHORS, MAX_ANCHORS),
        "resamples": (0, MAX_RESAMPLES),
        "seed": (0, None),
        "chunk": (1, None),
    }
    for name, (least, most) in limits.items():
        value = getattr(settings, name)
        if isinstance(value, jax.core.Tracer):
            raise InputError(f"{name} is part of the program, so it cannot be traced.")
        if value < least or (most is not None and value > most):
            bounds = f"at least {least}" if most is None else f"between {least} and {most:,}"
            raise InputError(f"{name} must be {bounds}, not {value}.")


def evaluate_rollouts(
    model: WorldModel,
    params: PyTree,
    obs: PyTree,
    action: PyTree,
    reward: Any,
    done: Any,
    *,
    horizon: int = 5,
    anchors: int = 2048,
    autoreset: Autoreset = "same_step",
    time_axis: int = 0,
    cursor: Any = None,
    full: Any = None,
    valid: Any = None,
    pixels: Any = None,
    functionals: Sequence[Functional] = (),
    discount: float | jax.Array = 0.99,
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = CONTROL_ANCHORS,
    chunk: int | None = None,
    precision: Precision = "float32",
    samples: int | None = None,
) -> Scores:
    """Score a model on the arrays [time, environment, ...] of auto-resetting environments.

    All the arrays may be traced, and one compilation serves any resets and any filling of the
    buffer. No anchor crosses a reset, and whole episodes are split and resampled. A score needs
    two episodes that last a horizon, and an interval needs four. Scores compare only on the same
    data, so hold some rollouts out for a curve. `evaluate` and `make_plan` describe the arguments
    that are not listed here.

    Args:
        obs: The observations. They may have one more row than `done`, which keeps the last step.
        action: `action[t]` leaves `obs[t]`.
        reward: `reward[t]` is what that action earned. It may be None.
        done: `done[t]` says that the action ended the episode, also by a time limit.
        anchors: The most anchors. Half fit the directions, and half are evaluated.
        autoreset: With "same_step", as in gymnax and Brax, `obs[t+1]` is the reset observation.
            With "next_step", as in Gymnasium 1.0, it is the last one, and `obs[t+2]` the reset one.
        time_axis: 1 for arrays [environment, time, ...], such as flashbax's.
        cursor: The row that a ring buffer writes next.
        full: Whether that buffer has wrapped. If not, the rows from `cursor` on are unused.
        valid: A mask like `done` that is false on any other rows that are to be left out.
        pixels: The frames, for a model that reads them.
    """
    if not isinstance(model, WorldModel):
        raise InputError(
            "evaluate_rollouts needs an opf.WorldModel. For a Torch model, cut the arrays with "
            "Episodes.from_time_major and call evaluate."
        )
    if (cursor is None) != (full is None):
        raise InputError("A ring buffer needs both cursor and full.")
    if chunk is None:
        chunk = chunk_for(params, Episodes(obs, action, pixels=pixels))
    settings = LoopSettings(
        horizon=horizon,
        anchors=anchors,
        autoreset=autoreset,
        time_axis=time_axis,
        seed=seed,
        resamples=resamples,
        controls=controls,
        control_anchors=control_anchors,
        chunk=chunk,
        precision=precision,
        samples=samples,
    )
    buffer = Buffer(obs, action, reward, done, pixels, valid, cursor, full)
    _check_settings(settings)
    _check_shapes(buffer, settings)
    check_horizon(model.action_rows, horizon)
    check_names(functionals)
    model = sampler_of(model) if samples else model
    arrays = placed((Params.split(params), buffer, tuple(functionals), discount))
    with jax.debug_nans(False):  # A NaN here is a number that does not exist.
        return _evaluate(model, *arrays, settings=settings)
