"""`opf stats`: compute the statistics across models, from any table or from finished sweeps."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, is_path
from opf_jax.files.table_text import column_key
from opf_jax.jobs.columns import ChosenColumns, SampleTable, from_sweeps, from_table, is_sweep
from opf_jax.jobs.returns import as_where
from opf_jax.options import Options
from opf_jax.results.across.correlation_test import CorrelationTest, correlation_test, rho_ceiling
from opf_jax.results.across.correlations import (
    between_metrics,
    corrected,
    correlations,
    judged_metrics,
    partial_correlations,
)
from opf_jax.results.records.conclusions import StatsResult
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json, stats_json
from opf_jax.results.words.correlations import ceiling_sentences, correlation_sentences
from opf_jax.signatures import command

MIN_ROWS = 3
_MOST_BETWEEN = 40
_MOST_DESCRIBED = 3


def _read(paths: Sequence[Path], chosen: ChosenColumns) -> SampleTable:
    if not paths:
        raise InputError("Give a table, or the folders of some sweeps.")
    tables = [path for path in paths if not is_sweep(path)]
    if len(paths) > 1 and tables:
        raise InputError(
            f"{tables[0]}: only sweeps' folders can be pooled. Put tables into one file with a "
            "column for the task, and name it with --group."
        )
    if tables:
        return from_table(tables[0], chosen)
    if chosen.step or chosen.where:
        raise InputError(
            f"{paths[0]}: --returns-step-column and --returns-where choose from a table. A sweep "
            "takes other returns from `opf report`."
        )
    if chosen.group and len(paths) == 1:
        raise InputError(f"{paths[0]}: one sweep has no groups; give one folder for each task.")
    return from_sweeps(paths, chosen)


def _sentences(tests: Mapping[str, CorrelationTest], against: str) -> list[str]:
    """Describe `full_f`, or else the first few columns."""
    described = ["full_f"] if "full_f" in tests else list(tests)[:_MOST_DESCRIBED]
    sentences = []
    for name in described:
        is_judged = against == "return" and name in METRICS
        direction = METRICS[name].higher_is_better if is_judged else None
        sentences += correlation_sentences(name, tests[name], against, direction)
    return sentences


@command
def stats(table: StrPath | Sequence[StrPath], against: str, *, options: Options) -> Json:
    """Correlate the ranks of every numeric column with those of one column.

    Args:
        table: Any table with a row for each model, or a sweep's folder or `results.json`. A list
            of sweeps, one for each task, is pooled with the task as the group.
    """
    sources: Any = [table] if is_path(table) else table
    paths = [Path(source).expanduser() for source in sources]
    against = column_key(against)
    named = (options.given, options.group, options.returns_step_column)
    given, group, step = (column_key(name) if name else None for name in named)
    where = {column_key(name): values for name, values in as_where(options.returns_where).items()}
    chosen = ChosenColumns(against, given, group, step, where)
    samples, standard_errors, series, flags, taken = _read(paths, chosen)
    group = group or ("task" if len(paths) > 1 else None)
    given_values = samples[given][:, 0] if given else None
    compared = judged_metrics(samples) if is_sweep(paths[0]) else dict(samples)
    target = samples.pop(against)[:, 0]
    if not samples or (~np.isnan(target)).sum() < MIN_ROWS:
        raise InputError(
            f"{paths[0]}: correlating needs {MIN_ROWS} rows of {against} and another numeric "
            "column."
        )
    partial = {}
    if given or group:
        others = {name: values for name, values in samples.items() if name != given}
        partial = partial_correlations(
            others, target, given_values, series.group if group else None
        )
    found = correlations(samples, target, series)
    within = {
        name: correlation_test(table[:, 0], target, series)
        for name, table in samples.items()
        if group
    }
    within = corrected(within)
    tests = within or {
        name: correlation.correlation_test
        for name, correlation in found.items()
        if correlation.correlation_test
    }
    ceiling = math.nan if group else rho_ceiling(target, standard_errors)
    sentences = _sentences(tests, against) + ceiling_sentences(ceiling)
    if np.isnan(series.step).all():
        sentences.append("No training steps are known, so the rows count as independent runs.")
    result = StatsResult(
        against=against,
        given=given,
        group=group,
        correlations=found,
        partial=partial,
        within_groups=within,
        between_metrics=between_metrics(dict(list(compared.items())[:_MOST_BETWEEN])),
        rho_ceiling=ceiling,
        sentences=[*sentences, *taken],
        flags=flags,
    )
    return stats_json(result)
