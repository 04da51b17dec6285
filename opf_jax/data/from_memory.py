"""Episodes that were passed in Python, as a recording."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from opf_jax.data.frames import Frames
from opf_jax.data.recording import Recording, named_leaves
from opf_jax.data.selection import Selection
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.chunks import PyTree

NAME = "the episodes"


def _on_host(field: PyTree, numbers: np.ndarray | None) -> PyTree:
    """Give a field as NumPy arrays of the chosen episodes. A dict keeps the order of its keys."""
    if isinstance(field, Mapping):
        return {key: _on_host(child, numbers) for key, child in field.items()}

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Frames):
            return leaf if numbers is None else leaf.of_episodes(numbers)
        array = leaf if isinstance(leaf, np.ndarray) else np.asarray(leaf)
        array = array if numbers is None else array[numbers]
        return array.astype(np.float32) if array.dtype == np.float64 else array

    return jax.tree.map(convert, field)


def _check_finite(episodes: Episodes) -> None:
    _, steps = episodes.shape
    lengths = episodes.lengths()[:, None]
    fields = {"obs": episodes.obs, "action": episodes.action, "reward": episodes.reward}
    for name, leaf in named_leaves(fields, "").items():
        if leaf.dtype.kind == "f":
            rows = leaf.shape[1]
            is_real = np.arange(rows) < lengths + (rows - steps)
            is_finite = np.isfinite(leaf).reshape(len(leaf), rows, -1).all(2)
            bad = np.argwhere(is_real & ~is_finite)
            if len(bad):
                episode, row = bad[0]
                raise InputError(
                    f"{name} of episode {episode} holds NaN or inf in row {row}. Mend the data, or "
                    "mark padding with `length`."
                )


def recording_of(episodes: Episodes, selection: Selection) -> Recording:
    """Take all the episodes, or the seeded subset that a file of them would give."""
    if episodes.length is not None:
        episodes = episodes._replace(length=np.asarray(episodes.length))
    episodes.check()
    count, _ = episodes.shape
    numbers = selection.episode_numbers(count)
    subset = np.array(numbers) if len(numbers) < count else None
    chosen = Episodes(*(_on_host(field, subset) for field in episodes))
    if selection.obs_keys:
        if not isinstance(chosen.obs, Mapping) or not set(selection.obs_keys) <= chosen.obs.keys():
            held = list(named_leaves(chosen.obs, "obs"))
            raise InputError(f"obs_keys names {list(selection.obs_keys)}, but obs has {held}.")
        chosen = chosen._replace(obs={key: chosen.obs[key] for key in selection.obs_keys})
    if selection.action_alignment or selection.reward_alignment:
        raise InputError("Episodes in memory are aligned already; drop the alignment.")
    _check_finite(chosen)
    return Recording(
        episodes=chosen, name=NAME, numbers=numbers, order_is_stated=bool(selection.obs_keys)
    )
