"""Fit the simulator to logged steps, and measure its errors on episodes that were held out."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, compiled, concatenate, fetch, stack, take
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.offline_play.logs import Transitions
from opf_jax.offline_play.simulator import (
    HIDDEN,
    MEMBERS,
    Outcome,
    Scales,
    Simulator,
    Weights,
    network,
    simulate,
)
from opf_jax.progress import Progress

BATCHES = 12_000
BATCH = 192
TERMINAL_ROWS = 8  # Each batch has so many more, which teach only the reward on terminating.
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.01
HUBER = 0.3
END_WEIGHT = 10
END_REWARD_WEIGHT = 0.1
FOLDS = 10  # Each member holds out another one in so many episodes.
UNFORESEEN_ENDS = 0.6  # With a higher error than this, the ends are taken for cuts in the log.
_FEWEST_ENDS = 5  # Fewer held-out ends cannot show that.
_BATCHES_AT_ONCE = 100
_CHUNK = 4096


class HeldOutErrors(NamedTuple):
    """The simulator's errors as shares of a trivial predictor's. NaN if there is nothing to miss.

    Attributes:
        obs: The mean absolute error over that of no change, averaged over the entries that change.
        reward: The mean absolute error over that of the median reward.
        ends: How often an episode that goes on looks nearer its end than one that ends, over 1/2.
    """

    obs: float
    reward: float
    ends: float


class _Examples(NamedTuple):
    inputs: Array  # [N, D+A]
    columns: Array  # [N, D+1], scaled, or 0 and 1 in a two-valued column
    terminates: Array  # [N]
    end_reward: Array  # [N], standardised


def _or_one(scale: Array) -> Array:
    return np.where(scale > 0, scale, np.float32(1))


def _mean(values: np.ndarray) -> np.ndarray:
    """Average the rows. Summing in float64 keeps a constant column's mean exact."""
    return values.mean(0, dtype=np.float64).astype(np.float32)


def _changes(steps: Transitions) -> np.ndarray:
    return np.column_stack([steps.reached - steps.obs, steps.reward])


def scales_of(steps: Transitions) -> Scales:
    goes_on = ~steps.terminates
    changes, rewards = _changes(steps)[goes_on], steps.reward[goes_on]
    seen = np.concatenate([steps.obs, steps.reached])
    end_rewards = steps.reward[steps.terminates] if steps.terminates.any() else rewards[:1]
    columns = [*seen.T, rewards]
    low, high = np.array([(column.min(), column.max()) for column in columns]).T
    is_at_an_end = [np.isin(x, ends).all() for x, *ends in zip(columns, low, high, strict=True)]
    return Scales(
        mean=_mean(seen),
        std=_or_one(np.sqrt(_mean((seen - _mean(seen)) ** 2))),
        centre=_mean(changes),
        spread=_mean(np.abs(changes - _mean(changes))),
        low=low,
        high=high,
        is_binary=np.array(is_at_an_end) & (low < high),
        end_mean=_mean(end_rewards),
        end_std=end_rewards.std(),
        end_range=np.array([end_rewards.min(), end_rewards.max()]),
        can_end=steps.terminates.any(),
    )


def _examples(steps: Transitions, scales: Scales) -> _Examples:
    scaled = (_changes(steps) - scales.centre) / _or_one(scales.spread)
    is_high = np.column_stack([steps.reached, steps.reward]) == scales.high
    return _Examples(
        inputs=np.hstack([(steps.obs - scales.mean) / scales.std, steps.action]),
        columns=np.where(scales.is_binary, is_high, scaled),
        terminates=steps.terminates.astype(np.float32),
        end_reward=(steps.reward - scales.end_mean) / _or_one(scales.end_std),
    )


def _initial_weights(rng: np.random.Generator, inputs: int, outputs: int) -> Weights:
    weights: Weights = {}
    for layer, shape in enumerate(itertools.pairwise([inputs, *HIDDEN, outputs])):
        kernel = rng.standard_normal((MEMBERS, *shape), np.float32) * shape[0] ** -0.5
        weights |= {f"kernel_{layer}": kernel, f"bias_{layer}": np.zeros_like(kernel[:, 0])}
    return weights


def _loss(weights: Weights, batch: _Examples, scales: Scales) -> jax.Array:
    import optax

    outputs = jax.vmap(network, (None, 0))(weights, batch.inputs)
    columns, targets = outputs[:BATCH, :-2], batch.columns[:BATCH]
    terminates = batch.terminates[:BATCH]
    misses = jnp.where(
        scales.is_binary[None],
        optax.sigmoid_binary_cross_entropy(columns, targets),
        optax.huber_loss(columns, targets, delta=HUBER) / HUBER,
    )
    of_steps = jnp.mean((1 - terminates) * misses.sum(1))
    of_ends = optax.sigmoid_binary_cross_entropy(outputs[:BATCH, -2], terminates).mean()
    of_end_rewards = jnp.mean((outputs[BATCH:, -1] - batch.end_reward[BATCH:]) ** 2)
    return of_steps + scales.can_end * (END_WEIGHT * of_ends + END_REWARD_WEIGHT * of_end_rewards)


def _optimiser(batches: int) -> Any:
    import optax

    schedule = optax.cosine_decay_schedule(LEARNING_RATE, batches)
    return optax.adamw(schedule, weight_decay=WEIGHT_DECAY)


@partial(compiled, static_argnums=3)
def _train(learner: tuple, batches: _Examples, scales: Scales, total: int) -> tuple:
    """Update one member's weights and its optimiser's state on some of the `total` batches."""

    def update(learner: tuple, batch: _Examples) -> tuple[tuple, None]:
        weights, state = learner
        gradients = jax.grad(_loss)(weights, batch, scales)
        updates, state = _optimiser(total).update(gradients, state, weights)
        return (jax.tree.map(jnp.add, weights, updates), state), None

    return jax.lax.scan(update, learner, batches)[0]


@compiled
def _predicted(weights: Weights, scales: Scales, rows: tuple[Array, Array]) -> Outcome:
    return jax.vmap(partial(simulate, weights, scales))(*rows)


def _share(errors: np.ndarray, trivial_errors: np.ndarray) -> float:
    """Return the ratio of two sums of absolute errors [N, K], averaged over the K that have one."""
    errors, trivial = np.abs(errors).sum(0, float), np.abs(trivial_errors).sum(0, float)
    return float(np.mean(errors[trivial > 0] / trivial[trivial > 0])) if trivial.any() else np.nan


def _error_of_ends(end_chance: np.ndarray, steps: Transitions) -> float:
    """Return 2(1 - C), for the concordance C of the ends with their predicted chances.

    Each end is held only against the steps that other episodes took at that time. An observation
    that drifts with time would otherwise foretell cuts in the log, which the state has not caused.
    """
    time, shares = steps.frames.time, []
    for end in np.flatnonzero(steps.terminates):
        others = end_chance[(time == time[end]) & ~steps.terminates]
        if len(others):
            shares.append(np.mean(1 + np.sign(others - end_chance[end])))
    return float(np.mean(shares)) if len(shares) >= _FEWEST_ENDS else np.nan


def held_out_errors(predicted: Outcome, steps: Transitions) -> HeldOutErrors:
    goes_on = ~steps.terminates
    reached, reward = steps.reached[goes_on], steps.reward[goes_on, None]
    return HeldOutErrors(
        obs=_share(predicted.reached[goes_on] - reached, steps.obs[goes_on] - reached),
        reward=_share(predicted.reward[goes_on, None] - reward, np.median(steps.reward) - reward),
        ends=_error_of_ends(predicted.end_chance, steps),
    )


def _fit_members(
    examples: _Examples, scales: Scales, training_rows: list[np.ndarray], rng: np.random.Generator
) -> list[Weights]:
    """Train each member on its rows. Their products are too small to share cores, so threads do."""
    terminal_rows = np.flatnonzero(examples.terminates) if scales.can_end else np.zeros(1, int)
    initial = _initial_weights(rng, examples.inputs.shape[1], examples.columns.shape[1] + 2)
    members = [take(initial, member) for member in range(MEMBERS)]
    begin = compiled(_optimiser(BATCHES).init)
    learners = [(jax.device_put(weights), begin(weights)) for weights in members]

    def draw_batches(rows: np.ndarray) -> _Examples:
        drawn = rng.choice(rows, (_BATCHES_AT_ONCE, BATCH))
        extra = rng.choice(terminal_rows, (_BATCHES_AT_ONCE, TERMINAL_ROWS))
        return take(examples, np.hstack([drawn, extra]))

    def train(learner: tuple, batches: _Examples) -> tuple:
        return jax.block_until_ready(_train(learner, batches, scales, BATCHES))

    rounds = BATCHES // _BATCHES_AT_ONCE
    with ThreadPoolExecutor(MEMBERS) as pool, Progress("fitting", rounds, leave=False) as progress:
        for number in progress.each(range(rounds)):
            each = pool.map if number else map  # Each thread would compile the first round.
            learners = list(each(train, learners, map(draw_batches, training_rows)))
    return [fetch(weights) for weights, _ in learners]


def fit_simulator(steps: Transitions, seed: int) -> tuple[Simulator, HeldOutErrors]:
    """Fit each member to all the episodes but a few of its own, on which it is then judged."""
    rng, scales = np.random.default_rng(seed), scales_of(steps)
    episodes, episode = np.unique(steps.frames.episode, return_inverse=True)
    fold = rng.permutation(len(episodes))[episode] % FOLDS
    training_rows = [np.flatnonzero(fold != member) for member in range(MEMBERS)]
    members = _fit_members(_examples(steps, scales), scales, training_rows, rng)
    held_out = [take(steps, fold == member) for member in range(MEMBERS)]
    predicted = [
        map_chunks(partial(_predicted, weights, scales), (rows.obs, rows.action), _CHUNK)
        for weights, rows in zip(members, held_out, strict=True)
    ]
    errors = held_out_errors(concatenate(predicted), concatenate(held_out))
    if errors.ends > UNFORESEEN_ENDS:
        scales = scales._replace(can_end=np.False_)
    return Simulator(stack(members), scales), errors
