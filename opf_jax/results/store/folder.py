"""The data files in a sweep's folder: `results.json`, `results.csv` and `resamples.npz`."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, reading, under_prefix, with_prefix, write_npz
from opf_jax.files.paths import existing_file
from opf_jax.files.writing import write_text
from opf_jax.results.records.conclusions import Samples
from opf_jax.results.records.metrics import in_order
from opf_jax.results.store.from_json import value_of
from opf_jax.results.store.to_json import FORMAT, Json, as_text

RESULTS = "results.json"
TABLE = "results.csv"
RESAMPLES = "resamples.npz"
PLAYED = "played.npz"
# The `policy` in that file: the first if the checkpoints played it, the second if only a race did.
PLANNERS_POLICY = "the sweep's planners"
RANDOM_POLICY = "the sweep's random actions"
PAGE = "report.html"
EXPLANATION = "explain.html"
ALL_EPISODES = "all_episodes/"  # the prefix of the samples on both halves
_PLAIN_COLUMNS = ("rank", "shortlist", "scoring", "return", "parameters")
_RATE_INTERVAL = ("return_low", "return_high")
_LABELS = ("method", "seed", "task")


class StoredSweep(NamedTuple):
    results: Json
    samples: Samples
    all_episodes: Samples


def inert(text: str) -> str:
    """Keep a spreadsheet from taking some text for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _as_csv(checkpoints: Sequence[Json]) -> str:
    """Return one line for each checkpoint, with `_low` and `_high` beside each metric."""
    metrics = in_order({name for checkpoint in checkpoints for name in checkpoint["metrics"]})
    keys = {key for checkpoint in checkpoints for key in checkpoint}
    plain = [column for column in _PLAIN_COLUMNS if column in keys]
    plain += _RATE_INTERVAL if "return_ci" in keys else ()
    numeric = [name + suffix for name in metrics for suffix in ("", "_low", "_high")]
    stream = io.StringIO()
    writer = csv.DictWriter(stream, ["name", *plain, *numeric, "flags", "error", *_LABELS, "step"])
    writer.writeheader()
    for checkpoint in checkpoints:
        cells = {column: checkpoint.get(column) for column in plain}
        cells |= zip(_RATE_INTERVAL, checkpoint.get("return_ci") or (), strict=False)
        for name, estimate in checkpoint["metrics"].items():
            cells[name] = estimate["value"]
            if estimate["ci"]:
                cells[f"{name}_low"], cells[f"{name}_high"] = estimate["ci"]
        cells |= {label: inert(checkpoint.get(label) or "") for label in ("name", *_LABELS)}
        cells["step"] = checkpoint.get("step")
        cells["flags"] = " ".join(dict.fromkeys(flag["code"] for flag in checkpoint["flags"]))
        cells["error"] = inert(checkpoint["error"] or "")
        writer.writerow(cells)
    return stream.getvalue()


def write_sweep(folder: Path, sweep: StoredSweep) -> None:
    arrays = {**sweep.samples, **with_prefix(ALL_EPISODES, sweep.all_episodes)}
    write_npz(folder / RESAMPLES, {"format": FORMAT, **arrays})
    write_text(folder / RESULTS, as_text(sweep.results))
    write_text(folder / TABLE, _as_csv(sweep.results["checkpoints"]))


def read_sweep(path: Path) -> StoredSweep:
    """Read a finished sweep, given its folder or its `results.json`."""
    file = existing_file(path / RESULTS if path.is_dir() else path)
    with reading(file):
        results = json.loads(file.read_bytes())
    if not isinstance(results, dict) or "checkpoints" not in results:
        raise InputError(f"{file}: not the results.json of a sweep.")
    if results.get("format") != FORMAT:
        raise InputError(f"{file}: its format is not {FORMAT}, which this reads; upgrade opf-jax.")
    stored = Npz(file.with_name(RESAMPLES))
    samples = {name: stored[name] for name in stored if name != "format" and "/" not in name}
    for name, table in samples.items():
        values = [value_of(checkpoint, name) for checkpoint in results["checkpoints"]]
        finite = np.where(np.isfinite(table[:, 0]), table[:, 0], np.nan)
        if not np.array_equal(finite, np.array(values, np.float32), equal_nan=True):
            raise InputError(
                f"{stored.path}: it is not from the run that wrote {file.name}; sweep again."
            )
    return StoredSweep(results, samples, under_prefix(ALL_EPISODES, stored))
