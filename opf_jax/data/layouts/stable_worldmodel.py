"""stable-worldmodel's files: all episodes end to end, with their offsets and lengths."""

from dataclasses import replace

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.source import Source
from opf_jax.errors import Flag, InputError

MARKERS = ("ep_offset", "ep_len")


def stable_worldmodel_source(arrays: Arrays, columns: Columns) -> Source:
    starts = np.asarray(arrays["ep_offset"]).astype(int)
    lengths = np.asarray(arrays["ep_len"]).astype(int)
    if starts.shape != lengths.shape:
        raise InputError(f"{columns.path}: ep_offset and ep_len need one entry for each episode.")
    source = replace(columns.end_to_end(starts, starts + lengths), reward_alignment="arriving")
    # That release casts the NaN in an episode's first row to an integer.
    if columns.reward is not None and np.any(columns.reward[0] < -1e18):
        message = (
            "stable-worldmodel 0.0.6 recorded this file, and with parallel environments it stores "
            "0 in place of some rewards; that affects logged_reward_error and the reward probe."
        )
        return replace(source, flags=(Flag("suspect_rewards", message),))
    return source
