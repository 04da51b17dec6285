"""Decide whether a row's action and reward leave its observation or arrive at it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source, as_vectors, inferred
from opf_jax.data.selection import Alignment, Selection
from opf_jax.errors import InputError

_EPISODES_EXAMINED = 32
_ROWS_EXAMINED = 64
_ENTRIES_EXAMINED = 128
_BY_CHANCE = 0.05  # Blank first actions mean nothing if chance gives them more often than this.
_CLEAR = 2  # The true action explains the steps so many times as well as its neighbour, and noise.


def _is_blank(rows: Rows) -> np.ndarray:
    """Return whether each of an episode's first rows holds only zeros or NaN, or the integer -1."""
    values = rows.read(0, min(rows.size, _ROWS_EXAMINED))
    filler = -1 if values.dtype.kind == "i" and (values[0] == -1).all() else 0
    return (np.nan_to_num(values) == filler).reshape(len(values), -1).all(1)


def _examined(source: Source, numbers: Sequence[int]) -> list[RawEpisode]:
    episodes = [source.episode(number) for number in numbers[:_EPISODES_EXAMINED]]
    return [raw for raw in episodes if all(rows.size > 1 for rows in raw.action.values())]


def _blank_actions(episodes: Sequence[RawEpisode]) -> list[np.ndarray]:
    return [np.all([_is_blank(rows) for rows in raw.action.values()], axis=0) for raw in episodes]


def _earning(episodes: Sequence[RawEpisode], row: int) -> float:
    """Return the share of the episodes that have a reward in this row. The last one is -1."""
    rewards = [raw.reward for raw in episodes if raw.reward is not None]
    earns = [np.nan_to_num(rows.read(row % rows.size, 1)).any() for rows in rewards]
    return float(np.mean(earns)) if earns else 0


def _steps(raw: RawEpisode) -> tuple[np.ndarray, ...]:
    """List some steps: the observations before and after each, and the actions in their rows."""
    count = min(_ROWS_EXAMINED, *(rows.size for rows in (*raw.obs.values(), *raw.action.values())))
    obs, action = (as_vectors(field.values(), 1, count - 1) for field in (raw.obs, raw.action))
    obs = obs[:, :: obs.shape[1] // _ENTRIES_EXAMINED | 1]
    return obs[:-1], obs[1:], action[:-1], action[1:]


def _by_the_dynamics(episodes: Sequence[RawEpisode]) -> Alignment | None:
    """Tell which of two successive actions explains the step between their rows, if one does."""
    before, after, *actions = (
        np.nan_to_num(np.concatenate(part), posinf=0, neginf=0).astype(float)
        for part in zip(*map(_steps, episodes), strict=True)
    )
    if not len(before):
        return None
    choices = np.unique(actions)
    if len(choices) <= _ROWS_EXAMINED:  # Discrete actions become one-hot.
        actions = [(action[..., None] == choices).reshape(len(action), -1) for action in actions]
    change = np.hstack([after - before, np.abs(after - before)])
    change /= np.maximum(change.std(0), 1e-6 * np.abs(change).max(0) + 1e-30)

    def fit(*given: np.ndarray) -> tuple[float, int]:
        inputs = np.column_stack([before, np.ones(len(before)), *given])
        weights, _, rank, _ = np.linalg.lstsq(inputs, change, rcond=None)
        return float(np.square(change - inputs @ weights).sum()), int(rank)

    error, rank = fit(*actions)
    if len(before) < 2 * rank:
        return None
    noise = error / (len(before) - rank) + 1e-6
    # Each action is worth what the fit loses without it, for each of its weights.
    arriving, leaving = (
        (other_error - error) / max(rank - other_rank, 1)
        for other_error, other_rank in map(fit, actions)
    )
    if max(arriving, leaving) <= _CLEAR * max(noise, min(arriving, leaving)):
        return None
    return "arriving" if arriving > leaving else "leaving"


def _of_discrete_actions(source: Source) -> Alignment | None:
    """Tell the alignment where a blank action may be a real one, or return None if it is unclear.

    It looks at the file's first episodes, so that a subset is aligned as the whole is.
    """
    episodes = _examined(source, range(source.count))
    blank = _blank_actions(episodes)
    if not blank or not all(rows[0] for rows in blank) or _earning(episodes, 0):
        return "leaving"
    later = np.concatenate([rows[1:] for rows in blank])
    share = max((later.sum() + 1) / (len(later) + 2), np.mean([rows[1] for rows in blank]))
    found = _by_the_dynamics(episodes)
    if share ** len(blank) > _BY_CHANCE:
        return None if found == "arriving" else "leaving"
    return found or (None if later.any() else "arriving")


def _flagged(source: Source, message: str) -> Source:
    return replace(source, flags=(*source.flags, inferred(message)))


def _by_first_actions(source: Source, numbers: Sequence[int]) -> Source:
    """Read a blank first action as the filler of rows that hold what led to them."""
    episodes = _examined(source, numbers)
    blank = _blank_actions(episodes)
    if not blank or not all(rows[0] for rows in blank):
        return source
    first = next(iter(episodes[0].action.values())).read(0, 1)
    is_plain = first.dtype.kind == "f" and (np.isnan(first).all() or not any(x[1] for x in blank))
    alignment = "arriving" if is_plain else _of_discrete_actions(source)
    evidence = f"Every episode's first action is {first.flat[0]:g}"
    if alignment == "leaving":
        return source
    if alignment is None:
        message = (
            f"{evidence}, which is taken for a real action. If it is filler, set "
            "--action-alignment arriving --reward-alignment arriving"
        )
        return _flagged(source, message)
    source, what = replace(source, action_alignment="arriving"), "action"
    if not _earning(episodes, 0):
        what = "action and reward"
        source = replace(source, reward_alignment="arriving", alignment_is="stated")
    message = (
        f"{evidence}, so each row is taken to hold the {what} that led to it. If that first action "
        "is real, set --action-alignment leaving"
    )
    return source if np.isnan(first).any() else _flagged(source, message)  # NaN leaves no doubt.


def _by_first_rewards(source: Source) -> Source:
    """Tell Dreamer's `is_first`, whose first rows earn nothing, from that of RLDS."""
    episodes = _examined(source, range(source.count))
    if _earning(episodes, 0) <= 0.5:
        return source
    if _earning(episodes, -1):
        message = (
            "Each row is taken to hold the reward that led to it, as in Dreamer, though first rows "
            "have one too. If it is for the row's own action, set --reward-alignment leaving"
        )
        return _flagged(source, message)
    message = (
        "First rows have a reward and last rows have none, so it is taken to be for the row's own "
        "action, as in RLDS. If it led to the row, set --reward-alignment arriving"
    )
    return _flagged(replace(source, reward_alignment="leaving"), message)


def aligned(path: Path, source: Source, numbers: Sequence[int], selection: Selection) -> Source:
    """Return the source with the alignment that the user set, or else that its rows show."""
    if source.alignment_is != "stated" and selection.action_alignment != "leaving":
        found = _by_first_actions(source, numbers)
        source = replace(found, flags=source.flags) if selection.action_alignment else found
    alignments = (source.action_alignment, source.reward_alignment)
    is_dreamers = source.is_table and alignments == ("leaving", "arriving")
    if is_dreamers and not selection.reward_alignment and selection.action_alignment != "arriving":
        source = _by_first_rewards(source)
    reward_is_clear = selection.reward_alignment or source.episode(numbers[0]).reward is None
    if source.alignment_is == "unknown" and not (selection.action_alignment and reward_is_clear):
        raise InputError(
            f"{path}: it has as many observations as actions, so it is unclear whether a "
            "row's action and reward leave its observation or arrived at it. Set "
            "--action-alignment and --reward-alignment, each to leaving or arriving."
        )
    return replace(
        source,
        action_alignment=selection.action_alignment or source.action_alignment,
        reward_alignment=selection.reward_alignment or source.reward_alignment,
    )
