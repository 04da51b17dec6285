"""Decide whether a row's action and reward leave its observation or arrive at it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source, inferred
from opf_jax.data.selection import Selection
from opf_jax.errors import InputError

_EPISODES_EXAMINED = 32
_ROWS_EXAMINED = 64
# By chance, all episodes begin with a blank action so rarely that it is filler, or may be.
_SURE, _SUSPECT = 1e-3, 0.05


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


def _first_rewards_are_blank(episodes: Sequence[RawEpisode]) -> bool:
    return all(
        raw.reward is None or not np.nan_to_num(raw.reward.read(0, 1)).any() for raw in episodes
    )


def _chance_of_blank_starts(source: Source) -> float:
    """Return how likely it is that episodes begin as they do, if a blank action is a real one.

    It looks at the file's first episodes, so that a subset is aligned as the whole is.
    """
    episodes = _examined(source, range(source.count))
    blank = _blank_actions(episodes)
    if not blank or not all(rows[0] for rows in blank) or not _first_rewards_are_blank(episodes):
        return 1
    later = np.concatenate([rows[1:] for rows in blank])
    share = max((later.sum() + 1) / (len(later) + 2), np.mean([rows[1] for rows in blank]))
    return float(share ** len(blank))


def _inferred(source: Source, numbers: Sequence[int]) -> Source:
    """Read a blank first action as the filler of rows that hold what led to them."""
    episodes = _examined(source, numbers)
    blank = _blank_actions(episodes)
    if not blank or not all(rows[0] for rows in blank):
        return source
    first = next(iter(episodes[0].action.values())).read(0, 1)
    is_plain = first.dtype.kind == "f" and (np.isnan(first).all() or not any(x[1] for x in blank))
    chance = 0 if is_plain else _chance_of_blank_starts(source)
    evidence = f"Every episode's first action is {first.flat[0]:g}"
    if chance > _SUSPECT:
        return source
    if chance > _SURE:
        message = (
            f"{evidence}, which is taken for a real action. If it is filler, set "
            "--action-alignment arriving --reward-alignment arriving"
        )
        return replace(source, flags=(*source.flags, inferred(message)))
    what = "action"
    if _first_rewards_are_blank(episodes):
        what = "action and reward"
        source = replace(source, reward_alignment="arriving", alignment_is="stated")
    message = (
        f"{evidence}, so each row is taken to hold the {what} that led to it. If that first action "
        "is real, set --action-alignment leaving"
    )
    flags = () if np.isnan(first).any() else (inferred(message),)  # NaN leaves no doubt.
    return replace(source, action_alignment="arriving", flags=source.flags + flags)


def aligned(path: Path, source: Source, numbers: Sequence[int], selection: Selection) -> Source:
    """Return the source with the alignment that the user set, or else that its rows show."""
    if source.alignment_is != "stated" and selection.action_alignment != "leaving":
        found = _inferred(source, numbers)
        source = replace(found, flags=source.flags) if selection.action_alignment else found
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
