"""What one log inside a training loop costs, against the network calls that it has to make."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import opf_jax as opf
from benchmarks.harness import Bench, Measurements, measured, milliseconds, ratio_of
from benchmarks.processes import run_module
from opf_jax.kernel.anchors import FIT_SAMPLING
from opf_jax.kernel.choices import CONTROL_ANCHORS

HORIZON = 5


def network_calls(model: Any, *, controls: bool) -> Callable[..., Any]:
    """Make the calls of one log on ready batches, with nothing but a sum around them."""

    def calls(params: Any, obs: jax.Array, actions: jax.Array) -> Any:
        encode, step, heads, reward = (
            jax.vmap(partial(function, params))
            for function in (model.encode, model.step, model.heads, model.reward)
        )

        def rollout(start: jax.Array, sequence: jax.Array) -> jax.Array:
            return jax.lax.scan(lambda z, a: (step(z, a),) * 2, start, sequence)[1]

        # The batches of frames are the fit half's, the anchors' ends, their starts, and the rest.
        fit = encode(obs[0, : len(obs[0]) * FIT_SAMPLING // (FIT_SAMPLING + 1)]).sum()
        end, start = jax.lax.map(encode, obs[1:3])
        read = [end, rollout(start, actions[0])[-1], *([start] if controls else [])]
        results = [fit, jax.lax.map(heads, jnp.stack(read))]
        if not controls:
            return results
        subset = CONTROL_ANCHORS + CONTROL_ANCHORS // FIT_SAMPLING
        start, actions = start[:subset], actions[:, :, :subset]
        predicted = rollout(start, actions[1])
        shuffled = rollout(start, actions[2])[-1]
        shifted = [step(start, actions[2, row]).sum() for row in (1, 2, 3)]
        before = jnp.concatenate([start[None], predicted[:-1]])
        rewards = jax.lax.map(lambda step: reward(*step), (before, actions[1], predicted))
        between = jax.lax.map(encode, obs[3:, :subset])
        along = jnp.concatenate([between, predicted, shuffled[None]])
        return results, jax.lax.map(heads, along), shifted, rewards

    return jax.jit(calls)


def in_training(bench: Bench) -> Measurements:
    """Time `evaluate_rollouts` of a 5M TD-MPC2 on 16 environments that reset once in 100 steps."""
    model, params = opf.load_model(bench.checkpoint("5M"))
    anchors, steps = bench.pick((2048, 1000), (64, 40))
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> jax.Array:
        return jnp.asarray(rng.uniform(-1, 1, shape), jnp.float32)

    params = jax.device_put(params)
    done = jnp.asarray(rng.random((steps, 16)) < 0.01)
    buffer = (draw(steps, 16, 17), draw(steps, 16, 6), draw(steps, 16), done)
    found: Measurements = {}
    for name, controls in bench.pick(
        {"log": True, "log_no_controls": False}, {"log": True}
    ).items():
        log = partial(opf.evaluate_rollouts, model, anchors=anchors, controls=controls)
        rolled_out = anchors // 2 + anchors // 2 // FIT_SAMPLING
        obs, actions = draw(HORIZON + 2, rolled_out, 17), draw(3, HORIZON, rolled_out, 6)
        contenders = {
            "ours": partial(log, params, *buffer),
            "calls": partial(network_calls(model, controls=controls), params, obs, actions),
        }
        seconds = bench.time(contenders, rounds=7)
        share = seconds["ours"] / seconds["calls"]
        found |= {f"{name}.{who}": milliseconds(x) for who, x in seconds.items()}
        found[f"{name}.over_calls"] = measured(share, "× the time", "lower", cpu=1.3, gpu=1.3)
    return found


def log_against_baseline(bench: Bench) -> Measurements:
    """Time the same default log in this checkout and in the baseline, in turns."""
    if not bench.baseline:
        return {}
    script = (str(Path(__file__).with_name("one_log.py")), bench.checkpoint("5M"))

    def seconds(checkout: Path) -> float:
        return float(run_module(*script, cache=bench.cache, checkout=checkout).printed)

    rounds = [[seconds(x) for x in bench.checkouts.values()] for _ in range(bench.process_rounds)]
    ours, baseline = zip(*rounds, strict=True)
    return {"log.against_baseline": ratio_of(baseline, ours, cpu=1 / 1.05)}
