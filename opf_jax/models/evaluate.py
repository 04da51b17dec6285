"""`evaluate`: a model, its parameters, episodes and a plan give scores, as one program."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, check_leading_axes
from opf_jax.kernel.numerics.arrays import PyTree, all_finite, is_traced, take
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.scores import Scores, fingerprint
from opf_jax.kernel.scoring import score
from opf_jax.models.frames import inputs_of, is_on_disk
from opf_jax.models.jax_calls import JaxNetworks
from opf_jax.models.jax_runner import chunk_for, jax_states
from opf_jax.models.model import AnyModel, Functional, WorldModel, check_names, weights_of
from opf_jax.models.params import Params
from opf_jax.models.runner import ModelRunner, check_horizon
from opf_jax.models.running import has_finite_weights, on_host, open_runner
from opf_jax.models.sampling import sampler_of

_HASHED_OBSERVATIONS = 64


def _explicit_mesh(arrays: PyTree) -> Any:
    """Find a mesh with explicit axes that is set, or that any of the arrays lies on."""
    if not hasattr(jax.sharding, "auto_axes"):  # Such axes are newer than the oldest JAX we allow.
        return None
    on_device = [leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array)]
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in on_device]
    meshes.append(jax.sharding.get_abstract_mesh())
    explicit = jax.sharding.AxisType.Explicit
    return next((mesh for mesh in meshes if explicit in mesh.axis_types), None)


def on_any_mesh(function: Callable[..., PyTree], *arrays: PyTree) -> PyTree:
    """Call a function under `jit`, and leave the sharding of all within it to the compiler.

    Explicit axes would ask for the sharding of every gather. The result is replicated.
    """
    mesh = _explicit_mesh(arrays)
    if mesh is None:
        return function(*arrays)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=jax.sharding.PartitionSpec())(*arrays)


def placed(arrays: PyTree) -> PyTree:
    """Transfer what is on the host explicitly, which a strict `jax_transfer_guard` allows."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), arrays)


def with_observations(scores: Scores, plan: Plan, read: Callable[[Any], PyTree]) -> Scores:
    """Add some of the observations `read(frame_ids)` to the fingerprint of the scores' data."""
    assert scores.sample is not None
    starts = plan.evaluated.start
    seen = read(starts[:: max(1, len(starts) // _HASHED_OBSERVATIONS)])
    return scores._replace(
        sample=scores.sample._replace(fingerprint=scores.sample.fingerprint ^ fingerprint(seen))
    )


def _observations(episodes: Episodes, plan: Plan, frame_ids: Any) -> PyTree:
    field = episodes.obs if jax.tree.leaves(episodes.obs) else episodes.pixels
    return take(field, plan.frames.at(frame_ids))


def _score(
    runner: ModelRunner,
    episodes: Episodes,
    plan: Plan,
    functionals: tuple[Functional, ...],
    **keywords: Any,
) -> Scores:
    scores = score(runner, episodes, plan, user_weights=weights_of(functionals), **keywords)
    return with_observations(scores, plan, partial(_observations, episodes, plan))


@partial(jax.jit, static_argnames="chunk")
def _as_one_program(model: WorldModel, *arrays: Any, chunk: int) -> Scores:
    def run(
        params: Params,
        episodes: Episodes,
        plan: Plan,
        functionals: tuple[Functional, ...],
        keywords: dict[str, Any],
    ) -> Scores:
        networks = JaxNetworks(model, params, plan.frames.seed, functionals, plan.precision)
        states = jax_states(networks, episodes, plan.frames, chunk)
        runner = ModelRunner(networks, states, plan.frames, chunk)
        finite = all_finite(params)
        return _score(runner, episodes, plan, functionals, finite_weights=finite, **keywords)

    return on_any_mesh(run, *arrays)


def _from_the_host(model: AnyModel, params: Any, *arrays: Any) -> Scores:
    """Score a Torch model, or a JAX model whose images are on the disk, a chunk at a time."""
    if is_traced((params, arrays)):
        raise InputError(
            "A Torch model cannot run under jit or vmap, and frames that are on the disk cannot be "
            "read there. Read those first, with jax.tree.map(numpy.asarray, episodes)."
        )
    episodes, plan, functionals, keywords = on_host(arrays)
    settings = {"chunk": plan.chunk, "precision": plan.precision, "functionals": functionals}
    with open_runner(model, params, episodes, plan.frames, **settings) as runner:
        finite = has_finite_weights(model, params)
        scores = _score(runner, episodes, plan, functionals, finite_weights=finite, **keywords)
    return jax.device_put(scores)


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
    count = len(plan.frames.lengths)
    if episodes.shape != (count, plan.steps):
        raise InputError(
            f"The plan is for (episodes, steps) = {(count, plan.steps)}, not {episodes.shape}; "
            "make a new one."
        )
    check_leading_axes("observables", observables, (count, plan.steps + 1))
    check_horizon(model.action_rows, plan.horizon)
    check_names(functionals)
    if plan.samples and not isinstance(model, WorldModel):
        from opf_jax.models.preflight import preflight  # A JAX model needs nothing but JAX.

        model = preflight(model, params, episodes, tuple(functionals)).model
    model = sampler_of(model) if plan.samples else model
    rest = plan, tuple(functionals), {"discount": discount, "observables": observables}
    streams = any(map(is_on_disk, jax.tree.leaves(inputs_of(model, episodes))))
    if streams or not isinstance(model, WorldModel):
        return _from_the_host(model, params, episodes, *rest)
    obs = jax.tree.map(lambda leaf: None if is_on_disk(leaf) else leaf, episodes.obs)
    episodes = episodes._replace(obs=obs, pixels=episodes.pixels if model.reads_pixels else None)
    arrays = placed((Params.split(params), episodes, *rest))
    with jax.debug_nans(False):  # A NaN here is a number that does not exist.
        return _as_one_program(model, *arrays, chunk=plan.chunk or chunk_for(params, episodes))
