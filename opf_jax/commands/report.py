"""`opf report`: redo a sweep's verdict and report, without its checkpoints."""

from dataclasses import replace
from pathlib import Path

from opf_jax.files.paths import StrPath
from opf_jax.files.writing import output_path
from opf_jax.jobs.outputs import SWEEP_FILES, claimed, input_files
from opf_jax.jobs.returns import ReturnsTable, with_returns
from opf_jax.render.page import kept_by_report, write_report
from opf_jax.results.conclude import check_ranking_metric, conclude
from opf_jax.results.conclusions import SweepResult
from opf_jax.results.folder import StoredSweep, read_sweep, write_sweep
from opf_jax.results.reopen import reopen
from opf_jax.results.to_json import Json, flags_json, sweep_json


def publish(folder: Path, result: SweepResult) -> Json:
    """Write a sweep's data files, figures and page, and give its `results.json`."""
    results = sweep_json(result)
    results["flags"] += flags_json(kept_by_report(folder, results))
    write_sweep(folder, StoredSweep(results, result.samples))
    write_report(folder, results)
    return results


def report(
    source: StrPath,
    *,
    out: StrPath | None = None,
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_seed: int | str | None = None,
    metric: str | None = None,
) -> Json:
    """Redo the verdict and the report of a finished sweep, and return its new `results.json`.

    Args:
        source: The sweep's folder.
        out: The folder to write into. The default is the sweep's own.
        returns: A table of returns, which take the place of those that the sweep had.
        returns_column: The column of that table to take, as in `sweep`.
        returns_seed: The seed whose rows to take, as in `sweep`.
        metric: The metric to rank by. The default is the one that the sweep was ranked by.
    """
    path = Path(source).expanduser()
    table = ReturnsTable.of(returns, returns_column, returns_seed)
    checkpoints, run = reopen(read_sweep(path))
    if metric is not None:
        check_ranking_metric(metric, checkpoints)
        run = replace(run, metric=metric)
    if table is not None:
        checkpoints, run = with_returns(checkpoints, run, table)
    own_folder = path if path.is_dir() else path.parent
    folder = own_folder if out is None else output_path(out)
    with claimed(folder, SWEEP_FILES, input_files([], returns)):
        return publish(folder, conclude(checkpoints, run))
