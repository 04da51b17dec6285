"""What logged episodes tell of their task: its actions, its steps, and where it terminates."""

from typing import NamedTuple

import numpy as np

from opf_jax.agents.agent import Spec, to_unit_range
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.plan import MIN_EPISODES

MOST_CHOICES = 32
MOST_WIDTH = 512


class ActionSpace(NamedTuple):
    """The actions of a task, in the shape and the type that its episodes have them in.

    Discrete actions are the `choices` [A, ...] that were logged. They are numbered from `low` to
    `high`, which for continuous actions are the bounds.
    """

    low: np.ndarray
    high: np.ndarray
    choices: np.ndarray | None = None

    @property
    def is_discrete(self) -> bool:
        return self.choices is not None

    @property
    def spec(self) -> Spec:
        """Describe them for a planner."""
        return Spec("the episodes", None, self.low, self.high, action_repeat=1)

    def encoded(self, actions: np.ndarray) -> np.ndarray:
        """Return actions [N, ...] as the simulator takes them [N, A], or the nearest that it does.

        One that is not finite becomes NaN.
        """
        flat = actions.reshape(len(actions), -1).astype(np.float32)
        if self.choices is None:
            low, high = self.low.ravel(), self.high.ravel()
            encoded = to_unit_range(flat.clip(low, high), low, high)
        else:
            choices = self.choices.reshape(len(self.choices), -1).astype(np.float64)
            nearest = np.argmin((choices**2).sum(1) - 2 * flat @ choices.T, axis=1)
            encoded = np.eye(len(choices), dtype=np.float32)[nearest]
        return np.where(np.isfinite(flat).all(1, keepdims=True), encoded, np.float32(np.nan))


def _action_space(recording: Recording, logged: np.ndarray) -> ActionSpace:
    """Floats count as discrete if they are all whole and not negative, as one-hot rows are."""
    bounds = recording.action_bounds
    if logged.dtype.kind == "f":
        rounded = logged.round(4)  # A straight-through sample is a rounding error from one-hot.
        if bounds is not None or (rounded != np.abs(np.rint(rounded))).any():
            low, high = (logged.min(0), logged.max(0)) if bounds is None else bounds
            return ActionSpace(np.asarray(low, np.float32), np.asarray(high, np.float32))
        logged = np.abs(rounded)
    # Sorting by the last entry first numbers one-hot rows by the place of their 1.
    _, first = np.unique(logged.reshape(len(logged), -1)[:, ::-1], axis=0, return_index=True)
    if len(first) > MOST_CHOICES:
        raise InputError(
            f"it has {len(first):,} different discrete actions, and --play-offline takes at most "
            f"{MOST_CHOICES}."
        )
    return ActionSpace(np.array(0), np.array(len(first) - 1), logged[first])


class Transitions(NamedTuple):
    """The N logged steps, in the order of their episodes."""

    frames: FrameIndex  # [N], where each begins
    obs: np.ndarray  # [N, D]
    action: np.ndarray  # [N, A]
    reward: np.ndarray  # [N]
    reached: np.ndarray  # [N, D]
    terminates: np.ndarray  # [N]


def _check_fields(recording: Recording) -> None:
    episodes, obs = recording.episodes, recording.flat.obs
    if obs is None:
        raise InputError(
            "it has only frames, and --play-offline needs vector observations. If the file has "
            "some, name them with --obs-keys."
        )
    if obs.shape[-1] > MOST_WIDTH:
        raise InputError(
            f"its observations have {obs.shape[-1]:,} entries, and --play-offline takes vectors of "
            f"at most {MOST_WIDTH}, not images. Choose fewer arrays with --obs-keys."
        )
    if episodes.reward is None:
        raise InputError(
            "it has no rewards, which --play-offline needs. If the file has them, name them with "
            "--arrays reward=NAME."
        )
    if not isinstance(episodes.action, np.ndarray):
        raise InputError("its action has several arrays, and --play-offline takes only one.")
    if np.count_nonzero(episodes.lengths()) < MIN_EPISODES:
        raise InputError(f"--play-offline needs at least {MIN_EPISODES} episodes.")


def transitions_of(recording: Recording) -> tuple[Transitions, ActionSpace]:
    """List the logged steps. An episode that is shorter than the longest counts as terminated.

    Several that are the longest have met a time limit. A single one may have done either, so its
    last step is left out.
    """
    _check_fields(recording)
    episodes, obs = recording.episodes, recording.flat.obs
    lengths = episodes.lengths()
    is_used = np.arange(lengths.max()) < lengths[:, None]
    is_used[:, -1] &= is_used[:, -1].sum() > 1
    frames = FrameIndex(*np.nonzero(is_used))
    length = lengths[frames.episode]
    space = _action_space(recording, episodes.action[frames])
    steps = Transitions(
        frames=frames,
        obs=obs[frames],
        action=space.encoded(episodes.action[frames]),
        reward=episodes.reward[frames].astype(np.float32),
        reached=obs[frames.later(1)],
        terminates=(frames.time == length - 1) & (length < lengths.max()),
    )
    if not np.ptp(steps.action, axis=0).any():
        raise InputError("its action never changes, so --play-offline cannot learn what others do.")
    if not np.ptp(steps.reward) and not (steps.terminates.any() and steps.reward.any()):
        raise InputError(
            "every episode earns the same rewards, so --play-offline could tell no policy from "
            "another. Add episodes that do better or worse."
        )
    return steps, space


def steps_to_play(lengths: np.ndarray) -> int:
    """Return twice the mean length, or less if several episodes stop at one time limit."""
    steps, longest = round(2 * lengths[lengths > 0].mean()), int(lengths.max())
    return min(steps, longest) if (lengths == longest).sum() > 1 else steps
