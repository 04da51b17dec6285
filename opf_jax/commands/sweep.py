"""`opf sweep`: score many checkpoints on the same episodes, and write a verdict and a report."""

from opf_jax.commands.report import publish
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import output_path
from opf_jax.jobs.models import Checkpoints, users_imports
from opf_jax.jobs.sweep import run_sweep
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json
from opf_jax.signatures import command


def sweep_into(out: StrPath, paths: Checkpoints, options: Options) -> Json:
    """Run a sweep, write its files into the folder `out`, and return its `results.json`."""
    folder = output_path(out).absolute()
    with users_imports(options), run_sweep(paths, folder, options) as (result, explain_best):
        return publish(folder, result, explain_best)


@command
def sweep(
    paths: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath | None = None,
    options: Options,
) -> Json:
    """Score checkpoints on shared episodes, write the report to `out`, and return `results.json`.

    A checkpoint that fails is listed with an "error". A rerun does only what is missing. After a
    `race`, the result has a "pick".

    Without `episodes`, a sample of those that `plan_episodes` plays is used, or else of the run's
    own replay. With `race`, episodes of random actions are the last resort.

    With `watch`, `paths` is one run, which is followed until `idle` seconds pass without a new
    save, or until Ctrl-C. If no save came, the result has no "checkpoints". Only a watch can do
    without `out`.

    Args:
        paths: The checkpoints, as files, folders or globs. A dict gives each a name, and its
            values can also be the weights of `model`. Latents files can stand in for them all.
    """
    if options.watch:
        from opf_jax.watching.watch import watch

        with users_imports(options):
            return watch(paths, out, options, publish)
    if out is None:
        raise InputError("Give --out DIR for the results and the report.")
    return sweep_into(out, paths, options)
