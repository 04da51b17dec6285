"""What `--play-offline` costs: once for a sweep, and for each checkpoint of 1M parameters."""

import itertools
import time
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import workloads
from benchmarks.harness import Bench, Measurements, seconds_of
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.models import Models
from opf_jax.jobs.offline_play import OfflinePlay
from opf_jax.jobs.score import scoring_on
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import WorldModel
from opf_jax.offline_play import fitting
from opf_jax.options import Options

EPISODES = 32
ACTIONS = 4
HORIZON = 25


def _mlp(layers: list[jax.Array], values: jax.Array) -> jax.Array:
    for kernel in layers[:-1]:
        values = jax.nn.silu(values @ kernel)
    return values @ layers[-1]


def _step(params: Any, state: jax.Array, action: jax.Array) -> jax.Array:
    inputs = jnp.concatenate([state, jax.nn.one_hot(action, ACTIONS)])
    return jnp.tanh(state + _mlp(params["step"], inputs))


MODEL = WorldModel(
    encode=lambda params, obs: _mlp(params["encode"], obs),
    step=_step,
    reward=lambda params, state, action, reached: _mlp(params["reward"], reached)[0],
)


def _weights(latent: int, hidden: int) -> dict[str, list[np.ndarray]]:
    rng = np.random.default_rng(0)
    widths = {
        "encode": [17, latent, latent],
        "step": [latent + ACTIONS, hidden, hidden, latent],
        "reward": [latent, 2 * latent, 1],
    }
    return {
        name: [rng.standard_normal(x, np.float32) / x[0] ** 0.5 for x in itertools.pairwise(sizes)]
        for name, sizes in widths.items()
    }


def _time(
    bench: Bench, name: str, ref: CheckpointRef, episodes: Episodes, options: Options
) -> Measurements:
    scoring = scoring_on(episodes, options)
    start = time.perf_counter()
    with mock.patch.object(fitting, "BATCHES", bench.pick(fitting.BATCHES, 100)):
        shared = OfflinePlay.of(scoring, Cache())
    once = time.perf_counter() - start
    each = bench.rounds({name: partial(shared.play, ref, Cache(), SharedDevice())}, 3)[name]
    return {
        f"play_offline.{name}.once": seconds_of([once], cpu=30),
        f"play_offline.{name}.each": seconds_of(each, cpu=2),
    }


def play_offline(bench: Bench) -> Measurements:
    """Time an adapter with four actions at horizon 25, and TD-MPC2 with six continuous ones.

    The time for a sweep includes compiling, and that for a checkpoint does not.
    """
    episodes = workloads.episodes(bench.pick(EPISODES, 6), bench.pick(500, 30))
    signs = (episodes.action[..., :2] > 0).astype(np.int32)
    discrete = episodes._replace(action=2 * signs[..., 0] + signs[..., 1])
    own = Options.of("sweep", model=MODEL, plan_horizon=bench.pick(HORIZON, 2))
    adapter = Models(own).one(_weights(*bench.pick((256, 672), (8, 8))))
    built_in = Options.of("sweep", plan_candidates=bench.pick(None, 8))
    tdmpc2 = Models(built_in).one(bench.checkpoint("1M"))
    return {
        **_time(bench, "discrete", adapter, discrete, own),
        **_time(bench, "continuous", tdmpc2, episodes, built_in),
    }
