"""Decide whether a row's action and reward leave its observation or arrive at it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.data.selection import Selection
from opf_jax.errors import InputError

_EPISODES_EXAMINED = 32
_ROWS_EXAMINED = 64


def _is_blank(rows: Rows) -> np.ndarray:
    """Return whether each of an episode's first rows holds only zeros or NaN."""
    values = rows.read(0, min(rows.size, _ROWS_EXAMINED))
    return (np.nan_to_num(values) == 0).reshape(len(values), -1).all(1)


def _begins_with_filler(episodes: Sequence[RawEpisode]) -> bool:
    """Return whether the first action of every episode is blank, and hardly any later one."""
    if not episodes:
        return False
    blank = [np.all([_is_blank(rows) for rows in raw.action.values()], axis=0) for raw in episodes]
    if not all(rows[0] for rows in blank):
        return False
    first_action = next(iter(episodes[0].action.values())).read(0, 1)
    if first_action.dtype.kind != "f":
        return False  # A discrete action of 0 is as real as any other.
    return bool(np.isnan(first_action).all()) or not any(rows[1] for rows in blank)


def _inferred(source: Source, numbers: Sequence[int]) -> Source:
    """Read a blank first action as the filler of rows that hold what led to them."""
    episodes = [source.episode(number) for number in numbers[:_EPISODES_EXAMINED]]
    episodes = [raw for raw in episodes if all(rows.size > 1 for rows in raw.action.values())]
    if not _begins_with_filler(episodes):
        return source
    source = replace(source, action_alignment="arriving")
    if all(raw.reward is None or _is_blank(raw.reward)[0] for raw in episodes):
        return replace(source, reward_alignment="arriving", alignment_is="stated")
    return source


def aligned(path: Path, source: Source, numbers: Sequence[int], selection: Selection) -> Source:
    """Return the source with the alignment that the user set, or else that its rows show."""
    if source.alignment_is != "stated":
        source = _inferred(source, numbers)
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
