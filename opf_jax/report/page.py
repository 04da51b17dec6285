"""The report's files: every figure as PNG and PDF, and one self-contained page."""

import base64
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from opf_jax.formats.files import atomic
from opf_jax.formats.results import Json, write_text
from opf_jax.report import figures, tables

Drawings = Mapping[str, Callable[[], Any]]


def _save(folder: Path, drawings: Drawings) -> dict[str, str]:
    """Write each figure that has something to show, and return its PNG in base 64."""
    images = {}
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, draw in drawings.items():
            files = [folder / f"{name}.{kind}" for kind in ("png", "pdf")]
            if (figure := draw()) is None:
                for file in files:
                    file.unlink(missing_ok=True)  # an earlier run's would now mislead
                continue
            for file in files:
                with atomic(file) as scratch:
                    figure.savefig(scratch, dpi=130)
            images[name] = base64.b64encode(files[0].read_bytes()).decode()
    return images


def _regret_drawings(rows: Sequence[Json], curve: str) -> Drawings:
    return {
        "regret": lambda: figures.regret_against_mse(rows),
        "regret_horizon": lambda: figures.regret_against_horizon(rows, curve),
    }


def write_regret_figures(folder: Path, models: Sequence[Json]) -> None:
    _save(folder, _regret_drawings(models, "curve"))


def _drawings(results: Json) -> Drawings:
    rows, best_first, metric = results["checkpoints"], tables.ranked(results), results["metric"]
    shared = metric in ("shared_f", "restricted_f")
    error = "shared_f" if shared else "full_f"

    def heat_map(cells: Callable[[Json], dict], across: str, scale: str) -> Callable[[], Any]:
        return lambda: figures.heat_map(
            best_first, [cells(row) for row in best_first], across, scale
        )

    def probes(field: str) -> Callable[[Json], dict]:
        return lambda row: {name: probe[field] for name, probe in row.get("probes", {}).items()}

    def episodes(row: Json) -> dict:
        own = row.get("episodes")
        return dict(zip(own["number"], own[error], strict=True)) if own else {}

    functionals = probes("error") if shared else lambda row: row.get("functionals", {})
    return {
        "overview": lambda: figures.overview(rows, metric),
        "comparison": lambda: figures.comparison(best_first),
        "probes": heat_map(probes("r2"), "observable", "R²"),
        "bellman": lambda: figures.bellman(rows),
        "horizon": lambda: figures.horizon(rows, error if metric == "restricted_f" else metric),
        "functionals": heat_map(functionals, "functional", "error"),
        "episodes": heat_map(episodes, "episode", error),
        **_regret_drawings(rows, "regret_curve"),
    }


def write_report(folder: Path, results: Json) -> None:
    """The figures and `report.html` for a sweep's results."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opf_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = tables.printable
    page = environment.get_template("report.html").render(
        results=results,
        tables=tables,
        images=_save(folder, _drawings(results)),
        settings=json.dumps(results["settings"], indent=2, ensure_ascii=False),
    )
    write_text(folder / "report.html", page)
