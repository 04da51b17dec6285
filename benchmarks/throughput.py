"""The cases without a peer: networks, and where time goes."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import workloads
from benchmarks.against_peers import SAME_WORK, sweeper
from benchmarks.harness import Bench, Measurements, measured, milliseconds
from opf_jax import LeWM, LeWMConfig, evaluate, lewm_world_model, load_episodes, make_plan
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.files.digests import file_digest
from opf_jax.kernel.choices import USUAL_CHUNK
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import matmul
from opf_jax.kernel.numerics.chunks import chunks_of, map_each
from opf_jax.models.frames import encoder_batch
from opf_jax.models.jax_calls import JaxNetworks
from opf_jax.models.params import Params

ANCHORS, HORIZON, CHUNK = 1536, 5, USUAL_CHUNK


def _networks(model: Any, params: Any) -> JaxNetworks:
    return jax.device_put(JaxNetworks(model, Params.split(params), np.uint32(0), (), "float32"))


def _rollouts(networks: JaxNetworks, starts: np.ndarray, actions: np.ndarray) -> jax.Array:
    frames = FrameIndex(*np.zeros((2, len(starts)), np.int32))

    def last_states(chunk: tuple[Any, ...]) -> Any:
        states, actions, frames = chunk
        for number in np.arange(HORIZON, dtype=np.int32):
            states = networks.step(states, actions[:, number], frames, number)
        return states

    return map_each(last_states, chunks_of((starts, actions, frames), CHUNK).items)


def _flops(*networks: Any) -> int:
    """Of the matrix products, for one row."""
    return sum(2 * x.size for x in jax.tree.leaves(networks) if x.ndim == 2)


def _inputs(bench: Bench, width: int) -> tuple[np.ndarray, np.ndarray]:
    rng, count = np.random.default_rng(0), bench.pick(ANCHORS, 8)
    starts, actions = rng.random((count, width)) / 4, rng.uniform(-1, 1, (count, HORIZON, 6))
    return starts.astype(np.float32), actions.astype(np.float32)


def sizes(bench: Bench) -> Measurements:
    """mt80's five sizes on 6 episodes, and their rollouts against a bare product."""
    results: Measurements = {}
    sweep, product = (
        sweeper(
            bench,
            bench.episodes(),
            **SAME_WORK,
            task=workloads.TASK,
            resamples=bench.pick(1000, 50),
        ),
        jax.jit(matmul),
    )
    squares = [jnp.ones((side, side)) for side in bench.pick((1024, 2048), (32,))]
    for size in bench.pick(workloads.SIZES, ["48M"]):
        path = bench.checkpoint(size, multitask=True)
        whole = bench.time({"sweep": partial(sweep, [path])}, 1 if size == "317M" else 3)["sweep"]
        loaded = BuiltInLoader(workloads.TASK).load(path)
        params = {name: loaded.params[name] for name in ("dynamics", "action_mask")}
        starts, actions = _inputs(bench, loaded.settings["config"]["latent_dim"])
        contenders = {str(len(x)): partial(product, x, x) for x in squares}
        seconds = bench.time(
            contenders
            | {"rollout": partial(_rollouts, _networks(loaded.model, params), starts, actions)}
        )
        best = max(2 * len(x) ** 3 / seconds[str(len(x))] for x in squares)
        share = 100 * len(starts) * HORIZON * _flops(params["dynamics"]) / seconds["rollout"] / best
        targets = {"cpu": 75.0, "gpu": 60.0} if size in ("48M", "317M") else {}
        results |= {
            f"size_{size}.checkpoint": milliseconds(whole),
            f"size_{size}.matrix_rate": measured(best / 1e9, "GFLOP/s", "higher"),
            f"size_{size}.rollout_share": measured(share, "%", "higher", **targets),
        }
        path.unlink()
    return results


def matrix_rate(bench: Bench) -> float:
    """Measure the FLOPs a second of a large square product, which no program here can pass."""
    square = jnp.ones((bench.pick(2048 if bench.torch_device == "cpu" else 8192, 32),) * 2)
    return 2 * len(square) ** 3 / bench.time({"": partial(jax.jit(matmul), square, square)})[""]


def products(jaxpr: Any, repeats: int = 1) -> list[tuple[int, int]]:
    """List how often each product or convolution of a program runs, and its FLOPs."""
    found = []
    for equation in jaxpr.eqns:
        if equation.primitive is jax.lax.dot_general_p:
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            found.append((repeats, 2 * depth * equation.outvars[0].aval.size))
        if equation.primitive is jax.lax.conv_general_dilated_p:
            depth = math.prod(equation.invars[1].aval.shape[:-1])
            found.append((repeats, 2 * depth * equation.outvars[0].aval.size))
        inner = equation.params.get("jaxpr") or equation.params.get("branches", [None])[-1]
        if inner is not None:
            found += products(inner.jaxpr, repeats * equation.params.get("length", 1))
    return found


def profile(bench: Bench) -> Measurements:
    """Time one 5M checkpoint's stages on 32 episodes, each on its own, and count its products."""
    path, loader = bench.checkpoint("5M"), BuiltInLoader()
    loaded = loader.load(path)
    params, episodes = jax.device_put((loaded.params, load_episodes(bench.episodes(32))))
    score = partial(evaluate, loaded.model, params, episodes)
    plan = partial(make_plan, episodes, resamples=bench.pick(1000, 50))
    plans = {"default": plan(), "no_controls": plan(controls=False)}
    latents, _ = _inputs(bench, loaded.settings["config"]["latent_dim"])
    stages: dict[str, Any] = {
        "digest": partial(file_digest, path),
        "read_and_check": lambda: loader.load(path).num_parameters,
        "transfer": partial(jax.device_put, jax.tree.map(np.transpose, loaded.params)),
        "eigh": partial(jax.jit(jnp.linalg.eigh), matmul(latents.T, latents)),
    }
    for name in bench.pick(plans, []):
        stages[f"kernel_{name}"] = partial(score, plans[name])
    seconds = bench.time(stages, 3)
    rate = matrix_rate(bench)
    results = {f"profile.{name}": milliseconds(value) for name, value in seconds.items()}
    counted = plans | {"no_curve": plan(curve=False), "wide_chunk": plan(chunk=16_384)}
    for name in bench.pick(counted, ["default"]):
        repeats, flops = np.array(products(jax.make_jaxpr(score)(counted[name]))).T
        results[f"profile.{name}.products"] = measured(repeats.sum(), "products", "lower")
        results[f"profile.{name}.work"] = measured(repeats @ flops / 1e9, "GFLOP", "lower")
    return results | {"profile.matrix_rate": measured(rate / 1e9, "GFLOP/s", "higher")}


def lewm_encoder(bench: Bench) -> Measurements:
    """The default-size encoder on 224 px frames."""
    config = LeWMConfig(
        block_dim=30, frameskip=5, **bench.pick({}, {"image_size": 28, "encoder_layers": 1})
    )
    side = config.image_size
    batch = encoder_batch(np.empty((0, 0, side, side, 3)), CHUNK)
    frames = np.random.default_rng(0).integers(256, size=(batch, side, side, 3), dtype=np.uint8)
    variables = jax.jit(partial(LeWM(config).init, method="encode"))(jax.random.key(0), frames[0])
    places = FrameIndex(*np.zeros((2, len(frames)), int))
    run = partial(_networks(lewm_world_model(config), variables).encode, frames, places)
    return {
        "lewm_encoder.frames": measured(
            len(frames) / bench.time({"": run}, 3)[""], "frames/s", "higher"
        )
    }
