"""Write a study's folder: JSON, a tidy CSV, the LaTeX table, the figures and the page."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from opf_jax.files.paths import first_bytes
from opf_jax.files.writing import writable_folder, write_text
from opf_jax.jobs.outputs import check_replaceable, replacing
from opf_jax.render.figure_names import kept_flags
from opf_jax.render.tables import study as tables
from opf_jax.render.templating import environment
from opf_jax.render.text import caveats
from opf_jax.results.store.folder import inert
from opf_jax.results.store.to_json import Json, as_text, flags_json
from opf_jax.studies.figures import FIGURES, save_study_figures
from opf_jax.studies.latex import HEADER, as_latex

_COLUMNS = ("statistic", "method", "against", "task", "step", "runs", "value", "low", "high")
# Each file begins like this if opf-jax wrote it.
_BEGINNINGS = {
    "study.json": r'\{\s*"format": \d+,\s*"metric": .*"higher_is_better": ',
    "study.csv": ",".join(_COLUMNS),
    "study.tex": HEADER,
    "study.html": r"<!doctype html>.*<title>opf-jax study</title>",
}


def _is_ours(file: Path) -> bool:
    return bool(re.match(_BEGINNINGS[file.name].encode(), first_bytes(file, 1 << 10), re.DOTALL))


def _tidy_rows(result: Json) -> Iterator[Json]:
    def row(statistic: str, estimate: Json, **labels: object) -> Json:
        low, high = estimate["ci"] or (None, None)
        return {"statistic": statistic, "value": estimate["value"], "low": low, "high": high} | {
            key: inert(label) if isinstance(label, str) else label for key, label in labels.items()
        }

    for method in result["methods"]:
        name, curve = method["name"], method["curve"]
        for statistic in ("iqm", "mean"):
            yield row(statistic, method[statistic], method=name, runs=method["runs"])
        for task, cell in method["tasks"].items():
            yield row("task_mean", cell["mean"], method=name, task=task, runs=cell["seeds"])
        for step, value, *ends in zip(*(curve or {}).values(), strict=True):
            estimate = {"value": value, "ci": ends}
            yield row("curve", estimate, method=name, step=step, runs=method["runs"])
    for pair in result["pairs"]:
        for statistic in ("difference", "probability_of_improvement"):
            yield row(statistic, pair[statistic], method=pair["better"], against=pair["worse"])


def _as_csv(result: Json) -> str:
    stream = io.StringIO()
    writer = csv.DictWriter(stream, _COLUMNS)
    writer.writeheader()
    writer.writerows(_tidy_rows(result))
    return stream.getvalue()


def _as_page(result: Json, images: dict[str, str]) -> str:
    template = environment().get_template("study.html")
    return template.render(
        result=result,
        tables=tables,
        caveats=caveats([], result["flags"]),
        images=images,
        latex=as_latex(result),
    )


def write_study(out: Path, result: Json, inputs: Sequence[Path]) -> Json:
    """Write all the files, and return the result with any flag about them."""
    files = [out / name for name in _BEGINNINGS]
    for file in files:
        check_replaceable(file, inputs, _is_ours)
    folder = writable_folder(out)
    result = result | {"flags": [*result["flags"], *flags_json(kept_flags(folder, FIGURES))]}
    with replacing(*files, is_ours=_is_ours):
        write_text(folder / "study.json", as_text(result))
        write_text(folder / "study.csv", _as_csv(result))
        write_text(folder / "study.tex", as_latex(result))
        write_text(folder / "study.html", _as_page(result, save_study_figures(folder, result)))
    return result
