"""Episodes that were passed in Python, as a recording."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opf_jax.data.checks import check_finite
from opf_jax.data.padding import padding_flag, real_steps
from opf_jax.data.recording import Recording, named_leaves, on_host
from opf_jax.data.selection import Selection
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes

NAME = "the episodes"


def _without_padding(recording: Recording) -> Recording:
    lengths, steps = recording.episodes.lengths(), real_steps(recording)
    if (steps == lengths).all():
        return recording
    episodes = recording.episodes._replace(length=steps)
    return replace(recording, episodes=episodes, flags=(padding_flag(lengths, steps),))


def recording_of(episodes: Episodes, selection: Selection) -> Recording:
    """Take all the episodes, or the seeded subset that a file of them would give."""
    if episodes.length is not None:
        episodes = episodes._replace(length=np.asarray(episodes.length))
    episodes.check()
    count, _ = episodes.shape
    numbers = selection.episode_numbers(count)
    subset = np.array(numbers) if len(numbers) < count else None
    chosen = Episodes(*(on_host(field, subset) for field in episodes))
    if selection.obs_keys:
        if not isinstance(chosen.obs, Mapping) or not set(selection.obs_keys) <= chosen.obs.keys():
            held = list(named_leaves(chosen.obs, "obs"))
            raise InputError(f"obs_keys names {list(selection.obs_keys)}, but obs has {held}.")
        chosen = chosen._replace(obs={key: chosen.obs[key] for key in selection.obs_keys})
    if selection.action_alignment or selection.reward_alignment:
        raise InputError("Episodes in memory are aligned already; drop the alignment.")
    if selection.resets:
        raise InputError("Cut episodes in memory with Episodes.from_time_major, and drop `resets`.")
    recording = Recording(
        episodes=chosen, name=NAME, numbers=numbers, order_is_stated=bool(selection.obs_keys)
    )
    if chosen.length is None:
        recording = _without_padding(recording)
    check_finite(recording)
    return recording
