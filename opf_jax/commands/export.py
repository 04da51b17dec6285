"""`opf export`: write a model's latents for every anchor, as `score --latents` reads them."""

from typing import Any

from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.latents import write_latents
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.advice import scoring_advice
from opf_jax.jobs.latents import latents_of
from opf_jax.jobs.models import Models, option_files, users_imports, with_runs_replay
from opf_jax.jobs.outputs import are_our_latents, check_replaceable, input_files, replacing
from opf_jax.jobs.unused import unused_by_models
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options, unused
from opf_jax.progress import as_one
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
    with users_imports(options):
        ref = Models(options).one(checkpoint)
        options = with_runs_replay(options, [ref])
        if options.episodes is None:
            raise InputError(
                "Give --episodes FILE. Only a save whose run has its replay needs none."
            )
        if out is None:
            raise InputError("Give --out FILE, the .npz to write.")
        file = writable_file(out)
        check_replaceable(file, input_files([ref], *option_files(options)), are_our_latents)
        recording = for_scoring(read_recording(options.episodes, options.selection()))
        loaded = ref.load(recording)
        with as_one("exporting", scoring_advice(options, recording)):
            latents = latents_of(ref, loaded, recording, options)
    with replacing(file, is_ours=are_our_latents):
        write_latents(file, latents)
    flags = [*loaded.flags, *recording.flags]
    flags += unused_by_models(options, [loaded.settings["architecture"]])
    if options.max_episodes is None and options.model is None:
        flags += unused(options.changed("seed"), "nothing is random without --max-episodes")
    return export_json(file, latents.num_anchors, flags)
