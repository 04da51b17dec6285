"""`opf export`: a model's latents for every anchor, in the file that `score --latents` reads."""

from typing import Any

import jax
import numpy as np

from opf_jax.commands.loading import load
from opf_jax.commands.options import READING, Options
from opf_jax.commands.scoring import kernel_inputs, naming, observable_names
from opf_jax.formats import latents
from opf_jax.formats.arrays import write_npz
from opf_jax.formats.checkpoint import locate
from opf_jax.formats.episodes import read_recording
from opf_jax.formats.files import StrPath, writable_file
from opf_jax.formats.results import FORMAT, Json, flag_list
from opf_jax.kernel.plan import anchor_frames
from opf_jax.kernel.predictions import anchor_latents
from opf_jax.kernel.rollout import steps_for


def export(checkpoint: StrPath, episodes: StrPath, out: StrPath, **options: Any) -> Json:
    """Write the start, predicted and target latents of every anchor, with heads and observables."""
    chosen, path, file = Options(**options), locate(checkpoint), writable_file(out)
    recording = read_recording(episodes, **chosen.pick(*READING))
    loaded, data = load(path, chosen, recording), recording.episodes
    with naming(recording.name):
        starts = anchor_frames(data, chosen.horizon, chosen.stride)
    frames, rows = np.unique(starts[:, None] + [0, chosen.horizon], return_inverse=True)
    with naming(path):
        steps_for(loaded.model, chosen.horizon)
        params = jax.device_put(loaded.params)
        model, inputs = kernel_inputs(loaded, params, data, frames, chosen)
        static = chosen.pick("horizon", "chunk", "precision")
        arrays = jax.device_get(
            anchor_latents(model, params, inputs, frames, rows.reshape(-1, 2), **static)
        )
    episode, time = divmod(starts + chosen.horizon, data.shape[1] + 1)
    observed = [
        x[episode, time - late] for late, x in enumerate((data.obs, data.reward)) if x is not None
    ]
    if observed:
        arrays |= {
            "observables": np.column_stack(observed),
            "observable_names": observable_names(recording),
        }
    about = {"format": latents.FORMAT, "discount": loaded.discount, "horizon": chosen.horizon}
    write_npz(file, arrays | about | {"episode": np.asarray(recording.numbers)[episode]})
    flags = flag_list([*loaded.flags, *recording.flags])
    return {"format": FORMAT, "out": str(file), "anchors": len(starts), "flags": flags}
