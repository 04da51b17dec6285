"""`opf export`: write a model's latents for every anchor, as `score --latents` reads them."""

from typing import Any

import numpy as np

from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.latents import Latents, write_latents
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.blame import errors_naming
from opf_jax.jobs.models import Models
from opf_jax.jobs.options import for_jobs
from opf_jax.jobs.outputs import input_files, refuse_inputs
from opf_jax.jobs.own_replay import own_replay, sampling
from opf_jax.jobs.running import anchor_latents
from opf_jax.jobs.unused import unused, unused_by_models
from opf_jax.kernel.anchors import anchor_starts
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json, export_json
from opf_jax.signatures import command


@command
def export(
    checkpoint: Any,
    episodes: StrPath | Episodes | None = None,
    out: StrPath | None = None,
    *,
    options: Options,
) -> Json:
    """Write the start, predicted and target latents of every anchor, with heads and observables.

    Without `episodes`, a save takes the part of its run's replay that `score` takes.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
    """
    options = for_jobs(options)
    horizon = options.horizon
    models = Models(options, options.model, options.load)
    entry = models.one(checkpoint)
    if episodes is None and (episodes := own_replay([entry])):
        options = sampling(options)
    if episodes is None:
        raise InputError("Give --episodes FILE. Only a save whose run has its replay needs none.")
    if out is None:
        raise InputError("Give --out FILE, the .npz to write.")
    file = writable_file(out)
    refuse_inputs([file], input_files([entry], episodes, *models.files))
    recording = for_scoring(read_recording(episodes, options.selection()))
    loaded = entry.load(recording)
    with errors_naming(recording.name):
        starts = anchor_starts(recording.episodes, horizon, options.stride)
    with errors_naming(entry.location):
        arrays = anchor_latents(
            loaded,
            recording,
            starts,
            horizon=horizon,
            seed=options.seed,
            chunk=options.chunk,
            precision=options.precision,
        )
    observables = recording.observables
    latents = Latents(
        arrays=arrays,
        episode=np.asarray(recording.numbers)[starts.episode],
        observables=None if observables is None else observables[starts.later(horizon)],
        observable_names=recording.observable_names,
        discount=loaded.discount,
        horizon=horizon,
    )
    write_latents(file, latents)
    flags = [*loaded.flags, *recording.flags]
    flags += unused_by_models(options, [loaded.settings["architecture"]])
    if options.max_episodes is None and options.model is None:
        flags += unused(options.changed("seed"), "nothing is random without --max-episodes")
    return export_json(file, latents.num_anchors, flags)
