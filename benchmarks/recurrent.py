"""A recurrent model on ragged episodes: as a JAX model, as a Torch model, and in a Torch script.

The model is a small RSSM whose state is 256 deterministic and 16 stochastic numbers, of which it
carries the mean. The episodes are like those of a lander: most are short, and a few time out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor, nn

import opf_jax as opf
from benchmarks import peers
from benchmarks.harness import Bench, Measurements, measured, milliseconds, ratio
from opf_jax.kernel.statistics.bootstrap import draw_counts, small_sample_factor

OBS = 8
ACTIONS = 4
HORIZON = 5
STOCHASTIC = 16


class RSSM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.encoder = nn.Linear(OBS, width)
        self.inputs = nn.Linear(STOCHASTIC + ACTIONS, width)
        self.cell = nn.GRUCell(width, width)
        self.prior = nn.Linear(width, STOCHASTIC)
        self.posterior = nn.Linear(2 * width, STOCHASTIC)
        self.reward = nn.Linear(width + STOCHASTIC, 1)

    def encode(self, obs: Tensor) -> Tensor:
        return self.encoder(obs).tanh()

    def _advance(self, state: Tensor, action: Tensor) -> Tensor:
        memory, code = state.split([self.width, STOCHASTIC], dim=1)
        joined = torch.cat([code, nn.functional.one_hot(action, ACTIONS)], dim=1)
        return self.cell(self.inputs(joined).tanh(), memory)

    def _correct(self, memory: Tensor, embedding: Tensor) -> Tensor:
        return torch.cat([memory, self.posterior(torch.cat([memory, embedding], dim=1))], dim=1)

    def initial(self, embedding: Tensor) -> Tensor:
        return self._correct(torch.zeros_like(embedding), embedding)

    def update(self, state: Tensor, action: Tensor, embedding: Tensor) -> Tensor:
        return self._correct(self._advance(state, action), embedding)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        memory = self._advance(state, action)
        return torch.cat([memory, self.prior(memory)], dim=1)


TORCH_MODEL = opf.TorchWorldModel(
    encode=RSSM.encode,
    initial=RSSM.initial,
    update=RSSM.update,
    step=RSSM.step,
    heads=lambda net, state: {"reward": net.reward(state)},
)


def _linear(params: Any, name: str, x: jax.Array, suffix: str = "") -> jax.Array:
    return params[f"{name}.weight{suffix}"] @ x + params[f"{name}.bias{suffix}"]


def _advance(params: Any, state: jax.Array, action: jax.Array) -> jax.Array:
    memory, code = jnp.split(state, [len(state) - STOCHASTIC])
    x = jnp.tanh(_linear(params, "inputs", jnp.append(code, jax.nn.one_hot(action, ACTIONS))))
    reset_x, keep_x, new_x = jnp.split(_linear(params, "cell", x, "_ih"), 3)
    reset_h, keep_h, new_h = jnp.split(_linear(params, "cell", memory, "_hh"), 3)
    keep = jax.nn.sigmoid(keep_x + keep_h)
    new = jnp.tanh(new_x + jax.nn.sigmoid(reset_x + reset_h) * new_h)
    return keep * memory + (1 - keep) * new


def _correct(params: Any, memory: jax.Array, embedding: jax.Array) -> jax.Array:
    return jnp.append(memory, _linear(params, "posterior", jnp.append(memory, embedding)))


def _step(params: Any, state: jax.Array, action: jax.Array) -> jax.Array:
    memory = _advance(params, state, action)
    return jnp.append(memory, _linear(params, "prior", memory))


JAX_MODEL = opf.WorldModel(
    encode=lambda params, obs: jnp.tanh(_linear(params, "encoder", obs)),
    initial=lambda params, seen: _correct(params, jnp.zeros_like(seen), seen),
    update=lambda params, state, action, seen: _correct(
        params, _advance(params, state, action), seen
    ),
    step=_step,
    heads=lambda params, state: {"reward": _linear(params, "reward", state)},
)


def ragged_episodes(count: int, total: int, longest: int) -> opf.Episodes:
    """Make `count` random episodes of `total` steps in all, three of which are the `longest`."""
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(count - 3, 4.0))
    length = rng.permutation([*[longest] * 3, *rng.multinomial(total - 3 * longest, shares)])
    obs = rng.normal(size=(count, longest + 1, OBS)).cumsum(1).astype(np.float32) / longest**0.5
    return opf.Episodes(obs, rng.integers(ACTIONS, size=(count, longest)), length=length)


def script(
    episodes: opf.Episodes, resamples: int, device: str
) -> Callable[[RSSM], tuple[float, ...]]:
    """Write `full_f` with its interval as a careful user would: packed, batched and without loops.

    All that does not depend on the checkpoint is done once, and is not timed.
    """
    length = episodes.length
    longest_first = np.argsort(-length, kind="stable")
    time, rank = np.nonzero(np.arange(length.max() + 1)[:, None] <= length[longest_first])
    episode = longest_first[rank]
    position = np.zeros(episodes.obs.shape[:2], int)
    position[episode, time] = np.arange(len(time))
    sizes = np.bincount(time).tolist()
    tensor = partial(torch.tensor, device=device)
    obs = tensor(episodes.obs[episode, time])
    leading_in = tensor(episodes.action[episode, (time - 1).clip(0)]).split(sizes)

    episode, start = np.nonzero(np.arange(length.max()) + HORIZON <= length[:, None])
    _, unit = np.unique(episode, return_inverse=True)
    num_units = unit.max() + 1
    is_fit = np.isin(unit, np.random.default_rng(0).permutation(num_units)[: num_units // 2])
    fit = tensor(position[episode[is_fit], start[is_fit] + HORIZON])
    episode, start = episode[~is_fit], start[~is_fit]
    starts, ends = tensor(position[episode, start]), tensor(position[episode, start + HORIZON])
    actions = tensor(episodes.action[episode[:, None], start[:, None] + np.arange(HORIZON)])
    evaluated, unit = np.unique(episode, return_inverse=True)
    counts = draw_counts(peers.resampling_rng(), len(evaluated), resamples)
    weights = tensor(np.vstack([np.ones(len(evaluated)), counts]), dtype=torch.float32)

    @torch.no_grad()
    def score(net: RSSM) -> tuple[float, ...]:
        embeddings = net.encode(obs).split(sizes)
        rows = [net.initial(embeddings[0])]
        for action, embedding in zip(leading_in[1:], embeddings[1:], strict=True):
            rows.append(net.update(rows[-1][: len(action)], action, embedding))
        states = torch.cat(rows)
        _, vectors = torch.linalg.eigh(torch.cov(states[fit].T))

        def functionals(batch: Tensor) -> Tensor:
            return torch.cat([batch @ vectors[:, -peers.DIRECTIONS :], net.reward(batch)], dim=1)

        predicted = []
        for slots, own_actions in zip(starts.split(1024), actions.split(1024), strict=True):
            batch = states[slots]
            for action in own_actions.T:
                batch = net.step(batch, action)
            predicted.append(functionals(batch))
        true = functionals(states[ends])
        centred = true - true.mean(0)
        terms = torch.stack([(torch.cat(predicted) - true) ** 2, centred, centred**2], dim=1)
        sums = terms.new_zeros(len(evaluated), *terms.shape[1:]).index_add_(0, tensor(unit), terms)
        anchors = weights @ tensor(np.bincount(unit), dtype=torch.float32)
        error, mean, square = (torch.tensordot(weights, sums, 1) / anchors[:, None, None]).unbind(1)
        samples = (error / (square - mean**2)).mean(1).sqrt()
        reach = float((small_sample_factor(len(evaluated)) * samples[1:].log().std()).exp())
        value = float(samples[0])
        return value, value / reach, value * reach

    return score


def recurrent(bench: Bench) -> Measurements:
    """Time one checkpoint from its weights to its intervals, without controls."""
    episodes = ragged_episodes(*bench.pick((122, 22_231, 1000), (12, 300, 60)))
    resamples = bench.pick(1000, 50)
    torch.manual_seed(0)
    net = RSSM(bench.pick(256, 24)).to(bench.torch_device)
    params = jax.device_put(
        {name: weight.cpu().numpy() for name, weight in net.state_dict().items()}
    )
    plan = opf.make_plan(episodes, controls=False, resamples=resamples)

    def ours(model: Any, weights: Any) -> Any:
        return jax.device_get(opf.evaluate(model, weights, episodes, plan)).metrics["full_f"]

    contenders = {
        "script": partial(script(episodes, resamples, bench.torch_device), net),
        "jax": partial(ours, JAX_MODEL, params),
        "torch": partial(ours, TORCH_MODEL, net),
    }
    # The smoke run's last directions are so narrow that float32 barely resolves them.
    tolerance = bench.pick(1e-3, 2e-2)
    # The script resamples only the evaluation half, so its interval is narrower than ours.
    expected, _, _ = contenders["script"]()
    for name in ("jax", "torch"):
        np.testing.assert_allclose(contenders[name]()[0], expected, rtol=tolerance)
    seconds = bench.time(contenders, rounds=9)
    slowdown = seconds["torch"] / seconds["script"]
    return {
        **{f"recurrent.{name}": milliseconds(taken) for name, taken in seconds.items()},
        "recurrent.jax_against_script": ratio(seconds["script"] / seconds["jax"], cpu=1),
        "recurrent.torch_over_script": measured(slowdown, "× the time", "lower", cpu=1.3),
    }
