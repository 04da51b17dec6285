"""`opf explain`: show what a checkpoint gets wrong, when, where and from which step on."""

from typing import Any

from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import output_path, write_text
from opf_jax.jobs.explain import checkpoints_of, explanation_of
from opf_jax.jobs.models import option_files, users_imports, with_runs_replay
from opf_jax.jobs.outputs import input_files, lock_output, replacing
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.render.explanation import explanation_page
from opf_jax.results.store.folder import EXPLANATION
from opf_jax.results.store.to_json import Json, flags_json
from opf_jax.signatures import command


@command
def explain(
    checkpoint: Any,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    options: Options,
) -> Json:
    """Hold what a checkpoint imagines against what happened, and write `explain.html` to `out`.

    The result has `observables` and `moments`, both worst first, and the `findings` in words.
    Without `episodes`, a save takes the part of its run's replay that `score` takes.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
    """
    page = output_path(out) / EXPLANATION
    with users_imports(options):
        ref, against = checkpoints_of(checkpoint, options)
        options = with_runs_replay(options, [ref])
        if options.episodes is None:
            raise InputError(
                "Give --episodes FILE. Only a save whose run has its replay needs none."
            )
        recording = for_scoring(read_recording(options.episodes, options.selection()))
        inputs = input_files([ref], against, *option_files(options))
        with lock_output(page.parent, [page.name], inputs) as lock_flags:
            result = explanation_of(ref, against, recording, options)
            result["flags"] += flags_json(lock_flags)
            with replacing(page):
                write_text(page, explanation_page(result))
    for moment in (*result["moments"], result["typical"]):
        del moment["strips"]  # The frames are for the page alone.
    return result | {"page": str(page)}
