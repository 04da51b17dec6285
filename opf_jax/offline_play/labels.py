"""What a checkpoint would do at some logged states, as labels [S, A] for its copy."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent, Seen, Spec
from opf_jax.agents.proposals import (
    first_proposal,
    sequence_value,
)
from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.own.loader import ARCHITECTURE as OWN
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.kernel.choices import GENERAL_PLANNER, PlanSizes, Precision
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.frames import FrameIds
from opf_jax.kernel.numerics.arrays import PyTree, compiled, merge_leading_axes, take
from opf_jax.kernel.numerics.chunks import count_items, map_chunks
from opf_jax.models.checks import wrong_result
from opf_jax.models.frames import images_in
from opf_jax.models.params import put_params
from opf_jax.models.runner import ModelRunner
from opf_jax.models.running import on_host, open_runner
from opf_jax.offline_play.logs import ActionSpace
from opf_jax.offline_play.search import STATES_AT_ONCE, search

DECISIVENESS = 2
SMALL_SEARCH = PlanSizes(candidates=64, iterations=3)


class Labelling(NamedTuple):
    """Where and how every checkpoint is asked for its actions.

    Attributes:
        frames: The S logged states.
        plans: For discrete actions, a sequence [S, H] of their numbers to value from each state.
        planner: Whether a model plans, if it can.
        sizes: The sizes that the user has chosen for its planner.
    """

    space: ActionSpace
    frames: FrameIndex
    plans: np.ndarray | None
    planner: bool
    sizes: PlanSizes
    seed: int
    precision: Precision
    chunk: int | None


class Labels(NamedTuple):
    """The actions or their probabilities [S, A], and whether a planner chose them."""

    values: np.ndarray
    are_planned: bool


@partial(compiled, static_argnums=2)
def _keys(seed: np.uint32, number: int, count: int) -> jax.Array:
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), number), count)


_sequence_values: Callable[..., jax.Array] = compiled(jax.vmap(sequence_value, (1, 1, 0, None)))


def _values(
    runner: ModelRunner, discount: float, starts: np.ndarray, sequences: np.ndarray
) -> np.ndarray:
    """Value sequences [S, Q, H, ...] from the frame ids `starts` [S] as the planner does."""

    def of_chunk(chunk: tuple[np.ndarray, np.ndarray]) -> jax.Array:
        rollout = runner.rollout(*chunk, rewards=True)
        value = rollout.last.outputs.get("value")
        last_value = None if value is None else np.asarray(value)[:, 0]
        per_step = discount**runner.action_rows
        return _sequence_values(rollout.rewards, rollout.terminal, last_value, per_step)

    candidates = starts.repeat(sequences.shape[1]), merge_leading_axes(sequences)
    return map_chunks(of_chunk, candidates, runner.chunk).reshape(sequences.shape[:2])


def preferences(values: np.ndarray) -> np.ndarray:
    """Return softmax(2A / rms A) of the advantages A of action values [S, A]."""
    advantages = values - values.mean(1, keepdims=True, dtype=np.float64)
    rms = np.sqrt(np.mean(advantages**2, axis=1, keepdims=True))
    odds = np.exp(DECISIVENESS * advantages / np.where(rms > 0, rms, 1))
    return (odds / odds.sum(1, keepdims=True)).astype(np.float32)


def _by_search(
    runner: ModelRunner, starts: np.ndarray, how: Labelling, discount: float
) -> np.ndarray:
    """Return labels from the general planner, which for discrete actions needs no search."""
    sizes = how.sizes.over(SMALL_SEARCH).over(GENERAL_PLANNER)
    assert sizes.horizon and sizes.candidates and sizes.iterations
    horizon = math.ceil(sizes.horizon / runner.action_rows) * runner.action_rows
    if (choices := how.space.choices) is not None:
        assert how.plans is not None
        plans = np.pad(how.plans, [(0, 0), (0, horizon - sizes.horizon)], mode="edge")
        numbers = np.stack([plans] * len(choices), axis=1)
        numbers[:, :, 0] = np.arange(len(choices))
        return preferences(_values(runner, discount, starts, choices[numbers]))

    first, chosen = first_proposal(how.space.spec, horizon), []
    rng = np.random.default_rng(how.seed)
    for block in starts.reshape(-1, STATES_AT_ONCE):
        value = partial(_values, runner, discount, block)
        chosen.append(search(first, value, sizes.candidates, sizes.iterations, rng).action)
    return how.space.encoded(np.concatenate(chosen))


def _by_policy(runner: ModelRunner, starts: np.ndarray, recording: Recording) -> np.ndarray:
    def act(frame_ids: np.ndarray) -> np.ndarray:
        actions = runner.networks.policy(runner.states_at(frame_ids), runner.frames.at(frame_ids))
        shape = (len(frame_ids), *recording.episodes.action.shape[2:])
        if getattr(actions, "shape", None) != shape:
            expected = f"actions {list(shape)} for {len(frame_ids)} states, as the episodes have"
            raise wrong_result("policy", actions, expected)
        return actions

    return map_chunks(act, starts, runner.chunk)


def _of_own_model(checkpoint: Checkpoint, recording: Recording, how: Labelling) -> Labels:
    model, episodes = checkpoint.model, on_host(checkpoint.episodes_of(recording))
    ids = FrameIds(episodes)
    starts = ids.add(how.frames)
    with open_runner(
        model,
        checkpoint.params,
        episodes,
        ids.frame_set(how.seed),
        chunk=how.chunk,
        precision=how.precision,
        program=checkpoint.program,
    ) as runner:
        if how.planner and model.reward is not None:
            return Labels(_by_search(runner, starts, how, checkpoint.discount), are_planned=True)
        return Labels(how.space.encoded(_by_policy(runner, starts, recording)), are_planned=False)


def _shown(agent: Agent, obs: PyTree, actions: np.ndarray, seed: int) -> np.ndarray:
    """Show an agent the frames [E, T+1] and the actions [E, T], and return its own [E, T+1]."""
    count, params = count_items(obs), put_params(agent.params)
    memory, chosen = agent.init(count), []
    for step in range(actions.shape[1] + 1):
        seen = Seen(take(obs, np.s_[:, step]), last_action=actions[:, step - 1] if step else None)
        action, memory = agent.act(params, memory, seen, _keys(np.uint32(seed), step, count), step)
        chosen.append(action)
    return np.stack(chosen, axis=1)


def _of_agent(agent: Agent, checkpoint: Checkpoint, recording: Recording, how: Labelling) -> Labels:
    space, frames = how.space, how.frames
    obs, actions = checkpoint.episodes_of(recording).obs, recording.episodes.action
    if space.is_discrete:  # The agent knows them by their numbers.
        numbers = space.encoded(merge_leading_axes(actions)).argmax(1)
        actions = numbers.reshape(actions.shape[:2]).astype(np.int32)
    if checkpoint.model.has_memory:
        used, row = np.unique(frames.episode, return_inverse=True)
        last = frames.time.max()
        shown = take(obs, np.s_[used, : last + 1]), actions[used, :last]
        chosen = _shown(agent, *shown, how.seed)[row, frames.time]
    else:  # Each state is an episode of one frame.
        shown = take(obs, frames.spans(np.arange(1))), actions[frames.episode, :0]
        chosen = _shown(agent, *shown, how.seed)[:, 0]
    chosen = chosen if space.choices is None else space.choices[chosen]
    return Labels(space.encoded(chosen), agent.plans)


def _acting(checkpoint: Checkpoint, recording: Recording, how: Labelling) -> Acting:
    """Describe the episodes' task to a built-in model. It takes ±1 unless they state bounds."""
    low, high = how.space.low, how.space.high
    if not how.space.is_discrete and recording.action_bounds is None:
        low, high = -np.ones_like(low), np.ones_like(high)
    episodes = checkpoint.episodes_of(recording)
    spec = Spec(recording.name, take(episodes.obs, (0, 0)), low, high, action_repeat=1)
    sizes = how.sizes.over(SMALL_SEARCH)
    return Acting(spec, episodes.shape[1], how.planner, how.precision, sizes)


def labeller_of(
    ref: CheckpointRef, checkpoint: Checkpoint, recording: Recording, how: Labelling
) -> Callable[[], Labels]:
    """Refuse a checkpoint that cannot play, or return a function that asks it for its actions.

    A built-in one acts by its own planner or policy.
    """
    model = checkpoint.model
    if model.reads_pixels or images_in(checkpoint.episodes_of(recording).obs):
        raise InputError(
            f"{ref.location}: it is given images, and --play-offline works only for models of "
            "vector observations. If the model ignores the images, leave them out with --obs-keys."
        )
    if checkpoint.settings["architecture"] != OWN:
        agent = ref.open_agent(partial(_acting, checkpoint, recording, how)).load()
        return partial(_of_agent, agent, checkpoint, recording, how)
    if model.policy is None and not (how.planner and model.reward):
        lacks = "no `policy`; drop --no-planner" if model.reward else "no `reward` and no `policy`"
        raise InputError(f"{ref.location}: it cannot play offline, since it has {lacks}.")
    return partial(_of_own_model, checkpoint, recording, how)
