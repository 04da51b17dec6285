"""Tables with one row for each transition, in which something marks where episodes end."""

import math
from dataclasses import replace

import numpy as np

from opf_jax.data.layouts.columns import (
    ENDS,
    EPISODE_NUMBERS,
    NEXT_OBS,
    Arrays,
    Columns,
    entries_of,
)
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import InputError

MARKERS = (*ENDS, *EPISODE_NUMBERS, *NEXT_OBS, "is_first")
_BLOCK = 1 << 22  # So many numbers are compared at a time.


def _continues(obs: Arrays, following: Arrays) -> np.ndarray:
    """Say for each row but the last whether its next observation is the next row's observation."""
    vectors = [key for key in following if obs[key].dtype != np.uint8]
    keys = vectors or list(following)[:1]  # Frames are compared only as a last resort.
    same = np.ones(len(obs[keys[0]]) - 1, bool)
    for key in keys:
        block = max(1, _BLOCK // math.prod(obs[key].shape[1:]))
        for start in range(0, len(same), block):
            stop = min(start + block, len(same))
            expected, found = following[key][start:stop], obs[key][start + 1 : stop + 1]
            close = np.isclose(expected, found, rtol=1e-6, atol=0, equal_nan=True)
            same[start:stop] &= close.reshape(stop - start, -1).all(1)
    return same


def _marked_ends(arrays: Arrays, columns: Columns) -> list[np.ndarray]:
    """Read each marker as booleans that say whether an episode ends after a row but the last."""
    total = len(columns.first_action)

    def marker(name: str) -> np.ndarray:
        if arrays[name].size != total or len(arrays[name]) != total:
            raise InputError(
                f"{columns.path}: {name} is {arrays[name].shape}, but there are {total} rows."
            )
        return np.asarray(arrays[name]).ravel()

    ends = [marker(name)[:-1] != 0 for name in ENDS if name in arrays]
    ends += [marker(name)[1:] != marker(name)[:-1] for name in EPISODE_NUMBERS if name in arrays]
    if "is_first" in arrays:
        ends.append(marker("is_first")[1:] != 0)
    return ends


def transitions_source(arrays: Arrays, columns: Columns) -> Source:
    obs, total = columns.obs, len(columns.first_action)
    marks = _marked_ends(arrays, columns)
    following = {
        key: array
        for key, array in entries_of(arrays, NEXT_OBS, "obs").items()
        if key in obs and array.shape == obs[key].shape
    }
    if not marks and not following:
        raise InputError(
            f"{columns.path}: nothing marks where its episodes end. Add `terminals`, `timeouts`, "
            "`dones`, `episode` or `next_obs`; or for one episode, give the arrays a leading axis "
            "of 1."
        )
    continues = _continues(obs, following) if following else np.ones(total - 1, bool)
    ends = np.flatnonzero(np.any([*marks, ~continues], axis=0))
    stops = np.r_[ends + 1, total]
    source = columns.end_to_end(np.r_[0, ends + 1], stops)
    # After an automatic reset, a last row's next observation is the next episode's first.
    ends_in_reset = np.r_[continues[ends], continues[ends].any()]

    def episode(number: int) -> RawEpisode:
        raw = source.episode(number)
        if following.keys() != obs.keys() or ends_in_reset[number]:
            return raw
        stop = int(stops[number])
        final = {key: Rows(array, stop - 1, stop) for key, array in following.items()}
        return raw._replace(final=final)

    is_dreamer_replay = "is_first" in arrays
    return replace(
        source, episode=episode, reward_alignment="arriving" if is_dreamer_replay else "leaving"
    )
