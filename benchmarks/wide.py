"""Wide latents, on a toy model whose networks cost little.

Its state is a tanh layer of 512 units, which one more such layer advances. Its features are a
random ReLU layer of the state.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import opf_jax as opf
from benchmarks import workloads
from benchmarks.harness import Bench, Measurements, measured, seconds_of
from opf_jax.kernel.numerics.pca import fit_basis
from opf_jax.kernel.scoring import score
from opf_jax.models.running import open_runner

STATE = 512
TOY = opf.WorldModel(
    encode=lambda w, obs: jnp.tanh(obs @ w["encode"]),
    step=lambda w, state, action: jnp.tanh(state @ w["step"] + action @ w["action"]),
    features=lambda w, state: jax.nn.relu(state @ w["features"]),
)


def _weights(episodes: opf.Episodes, width: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    shapes = {"encode": (episodes.obs.shape[-1], STATE), "step": (STATE, STATE)}
    shapes |= {"action": (episodes.action.shape[-1], STATE), "features": (STATE, width)}
    return {
        name: rng.standard_normal(shape, np.float32) / shape[0] ** 0.5
        for name, shape in shapes.items()
    }


def wide_latents(bench: Bench) -> Measurements:
    """The directions' share of a default score, with 6144 features on 32 episodes of 500 steps.

    The directions' time includes reading the fit half's latents.
    """
    episodes = workloads.episodes(bench.pick(32, 6), bench.pick(500, 30))
    weights = _weights(episodes, bench.pick(6144, 64))
    plan = jax.device_get(opf.make_plan(episodes))
    with open_runner(
        TOY, weights, episodes, plan.frames, chunk=None, precision="float32"
    ) as runner:
        contenders: dict[str, Any] = {
            "directions": partial(fit_basis, runner.latents, plan.fit, runner.chunk),
            "score": partial(score, runner, episodes, plan, discount=0.99),
        }
        times = bench.rounds(contenders, 3)
    share = 100 * float(np.median(times["directions"] / times["score"]))
    return {
        "wide.directions": seconds_of(times["directions"]),
        "wide.score": seconds_of(times["score"]),
        "wide.share": measured(share, "%", "lower", cpu=25),
    }
