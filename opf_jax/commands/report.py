"""`opf report`: write a verdict and a report from a finished sweep, or from `Scores`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, is_path
from opf_jax.files.writing import output_path
from opf_jax.jobs.explain import kept_worst_moment
from opf_jax.jobs.outputs import SWEEP_FILES, check_replaceable, input_files, lock_output, replacing
from opf_jax.jobs.own_race import with_own_race
from opf_jax.jobs.returns import check_returns_options, with_returns
from opf_jax.jobs.startup import BEFORE_DRAWING
from opf_jax.kernel.scores import Scores
from opf_jax.options import Options
from opf_jax.render.figure_names import REPORT_FIGURES, kept_flags
from opf_jax.results.across.conclude import check_ranking_metric, conclude
from opf_jax.results.across.from_scores import from_scores
from opf_jax.results.records.conclusions import SweepResult
from opf_jax.results.store.folder import (
    PAGE,
    RESAMPLES,
    RESULTS,
    TABLE,
    StoredSweep,
    read_sweep,
    write_sweep,
)
from opf_jax.results.store.reopen import reopen
from opf_jax.results.store.to_json import Json, flags_json, sweep_json
from opf_jax.signatures import command


def _worst_moment(folder: Path, results: Json, explain_best: Callable[[Json], None] | None) -> str:
    """Return the page's section on the best checkpoint, which must never cost the page itself."""
    from opf_jax.render.explanation import worst_moment_section

    try:
        if explain_best is not None:
            explain_best(results)
        kept = kept_worst_moment(folder, results)
        return worst_moment_section(results, kept) if kept else ""
    except Exception as error:
        warnings.warn(f"The page lacks the worst moment: {error!r:.300}", stacklevel=1)
        return ""


def publish(
    folder: Path, result: SweepResult, explain_best: Callable[[Json], None] | None = None
) -> Json:
    """Write a sweep's data files, figures and page, and return its `results.json`."""
    results = sweep_json(result)
    results["flags"] += flags_json(kept_flags(folder, REPORT_FIGURES))
    check_replaceable(folder / PAGE)
    with replacing(folder / RESULTS, folder / TABLE, folder / RESAMPLES):
        write_sweep(folder, StoredSweep(results, result.samples, result.all_episodes))
    listener = BEFORE_DRAWING.get()
    if listener is not None:
        listener(results)
    from opf_jax.render.page import write_report  # Importing Matplotlib would delay the verdict.

    worst_moment = _worst_moment(folder, results, explain_best)
    with replacing(folder / PAGE):
        write_report(folder, results, worst_moment)
    return results


@command
def report(
    source: StrPath | Mapping[Any, Scores],
    *,
    returns: StrPath | Mapping[Any, Any] | None = None,
    metric: str | None = None,
    race: StrPath | Mapping[str, Any] | None = None,
    options: Options,
) -> Json:
    """Write the verdict, the flags and the files of a sweep, and return its `results.json`.

    Any `returns` take the place of those that the sweep had, and so does a `race`.

    Args:
        source: A finished sweep's folder, or `Scores` by name or by training step.
    """
    out = options.out
    check_returns_options(options)
    if isinstance(source, Mapping):
        if out is None:
            raise InputError("A report of Scores needs a folder; give out=.")
        checkpoints, run = from_scores(source)
    elif is_path(source):
        path = Path(source).expanduser()
        checkpoints, run = reopen(read_sweep(path))
        out = (path if path.is_dir() else path.parent) if out is None else out
    else:
        raise InputError("Give a sweep's folder, or Scores by name, as in {'step_100': scores}.")
    if metric is not None:
        check_ranking_metric(metric, checkpoints)
        if metric != run.metric and any(checkpoint.screened for checkpoint in checkpoints):
            raise InputError(
                f"This sweep was screened by {run.metric}, so the best by {metric} may have no "
                f"full score. Run the sweep again with --metric {metric}."
            )
        run = replace(run, metric=metric)
    if returns is not None:
        checkpoints, run = with_returns(checkpoints, run, options)
    if race is not None:
        run = with_own_race(run, race, checkpoints)
    folder = output_path(out)
    with lock_output(folder, SWEEP_FILES, input_files([], returns, race)) as lock_flags:
        flags = [*(flag for flag in run.flags if flag.code != "no_lock"), *lock_flags]
        return publish(folder, conclude(checkpoints, replace(run, flags=flags)))
