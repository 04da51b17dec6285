"""Results as JSON and CSV, and the parts from which a sweep resumes."""

import csv
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.formats.arrays import Npz, reading, write_npz
from opf_jax.formats.files import StrPath, atomic, existing_file

FORMAT = 1
Json = dict[str, Any]
_ORDER = """
    full_f shared_f restricted_f geometry value_slice reward_slice reward_error value_only_error
    bellman_residual kernel_divergence latent_mse logged_reward_error effective_rank
    regret normalised_regret elite_regret random_regret mse rank_agreement certified
""".split()  # noqa: SIM905


class Part(NamedTuple):
    """One finished piece of work: its JSON, and the arrays that later statistics need."""

    result: Json
    arrays: dict[str, np.ndarray]


def number(value: Any) -> Any:
    """A float for JSON, or lists of them, with None for what does not exist."""
    value = np.asarray(value)
    if value.ndim:
        return [number(item) for item in value]
    return float(str(value)) if math.isfinite(value) else None  # str: a float32's own digits


def estimate(value: Any, low: Any = math.nan, high: Any = math.nan) -> Json:
    """`{"value", "ci"}`, where a missing interval is None."""
    ci = [number(low), number(high)]
    return {"value": number(value), "ci": None if None in ci else ci}


def flag_list(flags: Iterable[Flag]) -> list[Json]:
    return [flag._asdict() for flag in dict.fromkeys(flags)]


def in_order(names: Iterable[str]) -> list[str]:
    """Metrics' names as they are shown: the model's own first, and then each control's."""
    places = {name: place for place, name in enumerate(_ORDER)}

    def key(name: str) -> tuple[str, int]:
        control, _, metric = name.rpartition(".")
        return control, places.get(metric, len(places))

    return sorted(names, key=key)


def natural(name: str) -> tuple[list[Any], str]:
    """A sort key that puts epoch 9 before epoch 10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(x) if index % 2 else x.casefold() for index, x in enumerate(pieces)], name


def value_of(row: Json, metric: str) -> float:
    """A metric or the return of a result, and NaN if it has none."""
    value = row.get("return") if metric == "return" else row["metrics"].get(metric, {}).get("value")
    return math.nan if value is None else value


def to_json(result: Json) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def write_text(path: StrPath, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_results(path: StrPath) -> Json:
    """A sweep's `results.json`."""
    file = existing_file(path)
    with reading(file):
        results = json.loads(file.read_bytes())
    if not isinstance(results, dict) or "checkpoints" not in results:
        raise InputError(f"{file}: not the results.json of a sweep.")
    if results.get("format") != FORMAT:
        raise InputError(f"{file}: its format is not {FORMAT}, which this reads; upgrade opf-jax.")
    return results


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(path: StrPath, rows: Sequence[Json]) -> None:
    """One line for each result, with `_low` and `_high` beside each metric."""
    metrics = in_order(dict.fromkeys(name for row in rows for name in row["metrics"]))
    plain = [k for k in ("rank", "shortlist", "return", "parameters") if any(k in r for r in rows)]
    columns = [name + end for name in metrics for end in ("", "_low", "_high")]
    with atomic(path) as scratch, scratch.open("w", -1, "utf-8", "backslashreplace", "") as stream:
        writer = csv.writer(stream)
        writer.writerow(["name", *plain, *columns, "flags", "error"])
        for row in rows:
            found = [row["metrics"].get(name, estimate(math.nan)) for name in metrics]
            numbers = [x for one in found for x in (one["value"], *(one["ci"] or (None, None)))]
            codes = " ".join(dict.fromkeys(flag["code"] for flag in row["flags"]))
            error = _inert(row.get("error") or "")
            writer.writerow([_inert(row["name"]), *map(row.get, plain), *numbers, codes, error])


def write_part(path: Path, part: Part) -> None:
    text = np.frombuffer(json.dumps(part.result, allow_nan=False).encode(), np.uint8)
    write_npz(path, {"format": FORMAT, "result": text, **part.arrays})


def read_part(path: Path) -> Part | None:
    """The part, or None if it is missing or damaged and so has to be computed."""
    try:
        arrays: Mapping[str, np.ndarray] = Npz(path)
        own = {name: arrays[name] for name in arrays if name not in ("format", "result")}
        return Part(json.loads(arrays["result"].tobytes()), own)
    except (ValueError, KeyError):
        return None
