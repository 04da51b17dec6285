"""Call all of a user's model on a few frames: to find its faults, and to tell what it computes."""

import uuid
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.errors import Flag
from opf_jax.files.digests import array_digest, text_digest
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameIds
from opf_jax.kernel.numerics.arrays import PyTree, as_numpy, take
from opf_jax.models.frames import frame_inputs
from opf_jax.models.jax_calls import Calls, traces_of
from opf_jax.models.model import AnyModel, Functional, TorchWorldModel, WorldModel, check_names
from opf_jax.models.params import Params
from opf_jax.models.runner import ModelRunner, by_step
from opf_jax.models.running import host_loop, on_host
from opf_jax.models.sampling import can_sample, with_noisy_step

_EPISODES = 3  # No width is likely to be mistaken for a batch of this size.
_TIMES = 32  # at which a model with memory is read along a whole episode
_REPEATS = 16  # Light dropout on a few values often drops none.
_NOT_DETERMINISTIC = Flag(
    "not_deterministic",
    "Two calls of the model on one input differ, and that noise adds to its error. Look for "
    "dropout that evaluation mode does not switch off, or for sampling in place of the mean.",
)

_MIXES_BATCH = Flag(
    "mixes_batch",
    "The model's result for one item depends on the others in its batch, so its score depends on "
    "--chunk. Look for statistics over the batch, or for a recurrent layer that takes the batch "
    "for a sequence.",
)


class Preflight(NamedTuple):
    """The digest of what a model computes, apart from its weights, and the caveats on its code.

    `model` is the one to run, which samples if a Torch `step` was seen to draw without a key.
    """

    model: AnyModel
    program: str
    flags: tuple[Flag, ...] = ()


def _digest(text: str, arrays: PyTree) -> str:
    return text_digest(text + array_digest(map(as_numpy, jax.tree.leaves(arrays))))


def _longest(episodes: Episodes) -> np.ndarray:
    return np.resize(np.argsort(-episodes.lengths(), kind="stable"), _EPISODES)


def _excerpt(model: AnyModel, episodes: Episodes, numbers: np.ndarray, steps: int) -> Episodes:
    """Return what the model reads of the first `steps` of some episodes."""
    numbers = numbers[:, None]
    times = np.arange(steps + 1)[None].clip(max=episodes.shape[1])
    excerpt = Episodes(
        obs=take(episodes.obs, (numbers, times)),
        action=take(episodes.action, (numbers, times[:, :-1].clip(max=episodes.shape[1] - 1))),
        pixels=take(episodes.pixels, (numbers, times)) if model.reads_pixels else None,
    )
    return on_host(excerpt)


def _of_jax(
    model: WorldModel, params: Any, episodes: Episodes, functionals: tuple[Functional, ...]
) -> Preflight:
    """Trace the model anew, since its functions may read anything, and hash the traced program."""

    def of_one_episode(calls: Calls, inputs: PyTree, actions: PyTree, block: PyTree) -> PyTree:
        frame = FrameIndex(0, 0)
        embeddings = jax.vmap(calls.encode, (0, None))(inputs, frame)
        state = take(embeddings, -1)
        if model.update is not None:
            state = calls.update(calls.initial(state, frame), take(actions, 0), state, frame)
        if model.observe is not None:
            state = take(calls.observe(embeddings, actions, 0), -1)
        reached = calls.step(state, block, frame, 0)
        results = [reached, calls.features(reached), calls.outputs(reached, functionals)]
        results += [calls.reward(state, block, reached)] if model.reward else []
        results += [calls.terminal(reached)] if model.terminal else []
        results += [calls.goal_cost(reached, state)] if model.goal_cost else []
        with suppress(Exception):  # A missing or faulty policy matters only to a model that plays.
            results.append(calls.policy(reached, frame))
        with suppress(Exception):  # The same holds for `decode`, which only an explanation calls.
            results.append(calls.decode(reached))
        return results

    def run(params: Params, seed: jax.Array, *arrays: PyTree) -> PyTree:
        calls = Calls(model, params.join(), seed)
        return jax.vmap(lambda *episode: of_one_episode(calls, *episode))(*arrays)

    excerpt = _excerpt(model, episodes, _longest(episodes), model.action_rows)
    grid = FrameIndex(*np.indices((_EPISODES, model.action_rows + 1)))
    block = take(by_step(model.action_rows, excerpt.action), 0)
    arrays = (frame_inputs(model, excerpt, grid), excerpt.action, block)
    if not hasattr(jax, "make_user_context"):
        jax.clear_caches()
    with traces_of(uuid.uuid4().hex):
        traced = jax.jit(run, keep_unused=True).trace(Params.split(params), np.uint32(0), *arrays)
    text = traced.lower().as_text()
    if "callback" in text:  # What a callback does is not in the program, so nothing is reused.
        return Preflight(model, uuid.uuid4().hex)
    return Preflight(model, _digest(text, traced.jaxpr.consts))


def _agree(first: PyTree, second: PyTree) -> bool:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.allclose(*pair, rtol=1e-3, atol=1e-5, equal_nan=True) for pair in pairs)


def _of_torch(
    model: TorchWorldModel, net: Any, episodes: Episodes, functionals: tuple[Functional, ...]
) -> Preflight:
    """Hash every operation of one step with its results, and see whether other tries agree."""
    import torch

    from opf_jax.models.torch_calls import TorchCalls
    from opf_jax.models.torch_runner import torch_states

    calls, longest, operations = TorchCalls(model, net, functionals), _longest(episodes), []

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            leaves = jax.tree.leaves((args, kwargs))
            constants = [leaf for leaf in leaves if isinstance(leaf, int | float | str)]
            operations.append(f"{getattr(func, '__name__', '')}{constants}")
            return func(*args, **(kwargs or {}))

    def runner_on(excerpt: Episodes, places: FrameIndex) -> tuple[ModelRunner, np.ndarray]:
        calls.seed_key(0)  # A model that asks for a key samples on purpose.
        ids = FrameIds(excerpt)
        frame_ids, frames = ids.add(places), ids.frame_set(seed=0)
        states = torch_states(calls, excerpt, frames, chunk=64)
        return ModelRunner(calls, states, frames, _EPISODES), frame_ids

    def one_step(numbers: np.ndarray) -> tuple[PyTree, PyTree]:
        """Return the states after a step of these episodes, and all that is predicted from them."""
        excerpt = _excerpt(model, episodes, numbers, model.action_rows)
        ends = FrameIndex(np.arange(_EPISODES), np.full(_EPISODES, model.action_rows))
        runner, start = runner_on(excerpt, ends)
        rollout = runner.rollout(start, excerpt.action, rewards=True)
        earned = take((rollout.rewards, rollout.terminal), 0)
        return runner.states_at(start), (runner.read(start), rollout.last, earned)

    def remembered() -> np.ndarray:
        """Return latents along the longest episode, in which the reach of a memory shows."""
        steps = int(episodes.lengths()[longest[0]])
        excerpt = _excerpt(
            model, episodes, longest[[0, 0]], steps
        )  # A batch of one may be squeezed.
        times = np.linspace(0, steps, _TIMES).astype(int)
        runner, frame_ids = runner_on(excerpt, FrameIndex(np.zeros_like(times), times))
        return runner.latents(frame_ids)

    def mixes_batch() -> bool:
        others = slice(1, None)
        with_another_first = one_step(longest[[1, 1, 2]])[1]
        return not _agree(take(results, others), take(with_another_first, others))

    def step_is_noisy() -> bool:
        excerpt = _excerpt(model, episodes, longest, model.action_rows)
        block = take(by_step(model.action_rows, excerpt.action), 0)
        first, *others = (calls.features(calls.step(states, block)) for _ in range(_REPEATS))
        return not all(_agree(first, other) for other in others)

    with calls.running("float32", seed=0):
        before, actions, flags = calls.random_state(), None, []
        with Listener():
            states, results = one_step(longest)
            samples = calls.random_state() != before
            if model.goal_cost:
                calls.goal_cost(states, states)
            with suppress(Exception):  # A missing or faulty policy matters only to one that plays.
                actions = calls.policy(states)
            with suppress(Exception):  # The same holds for `decode`, and an explanation.
                calls.decode(states)
        to_run, repeats = model, _REPEATS if samples else 1
        if all(_agree(results, one_step(longest)[1]) for _ in range(repeats)):
            flags += [_MIXES_BATCH] if mixes_batch() else []
        elif not can_sample(model):
            flags.append(_NOT_DETERMINISTIC)
            to_run = with_noisy_step(model) if step_is_noisy() else model
        memory = remembered() if model.has_memory else None
    program = _digest("\n".join(operations), (results, actions, memory))
    return Preflight(to_run, program, tuple(flags))


def preflight(
    model: AnyModel, params: Any, episodes: Episodes, functionals: tuple[Functional, ...] = ()
) -> Preflight:
    """Call every function of a model, and raise whatever they raise. Nothing is compiled."""
    check_names(functionals)
    with host_loop():
        if isinstance(model, TorchWorldModel):
            return _of_torch(model, params, episodes, functionals)
        return _of_jax(model, params, episodes, functionals)
