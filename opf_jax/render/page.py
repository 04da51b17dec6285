"""The report's files: every figure as PNG and PDF, and one self-contained page."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opf_jax.files.writing import write_text
from opf_jax.render import figures
from opf_jax.render.figure_files import Drawings, save_figures
from opf_jax.render.tables import correlations, regret, scores
from opf_jax.render.templating import environment
from opf_jax.render.text import VERDICT_HEADINGS, caveats, ranked
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.folder import PAGE
from opf_jax.results.store.to_json import Json


def _regret_drawings(checkpoints: Sequence[Json], curve: str) -> Drawings:
    return {
        "regret": lambda: figures.regret_against_mse(checkpoints),
        "regret_horizon": lambda: figures.regret_against_horizon(checkpoints, curve),
    }


def write_regret_figures(folder: Path, models: Sequence[Json]) -> None:
    save_figures(folder, _regret_drawings(models, "curve"))


def _of_probes(checkpoint: Json, field: str) -> dict[str, Any]:
    return {name: probe[field] for name, probe in checkpoint.get("probes", {}).items()}


def _of_episodes(checkpoint: Json, metric: str) -> dict[Any, Any]:
    episodes = checkpoint.get("episodes", {})
    return (
        dict(zip(episodes["number"], episodes[metric], strict=True)) if metric in episodes else {}
    )


def _drawings(results: Json) -> Drawings:
    checkpoints = results["checkpoints"]
    best_first = ranked(results)
    metric = results["metric"]
    if METRICS[metric].compares_architectures:
        headline = "shared_f"
        functionals = [_of_probes(checkpoint, "error") for checkpoint in best_first]
    else:
        headline = "full_f"
        functionals = [checkpoint.get("functionals", {}) for checkpoint in best_first]
    r2 = [_of_probes(checkpoint, "r2") for checkpoint in best_first]
    episodes = [_of_episodes(checkpoint, headline) for checkpoint in best_first]
    without_curve = ("restricted_f", "crps_f", "rank_agreement", "play_score")
    with_curve = headline if metric in without_curve else metric
    return {
        "overview": lambda: figures.overview(checkpoints, metric, was_raced="race" in results),
        "comparison": lambda: figures.comparison(best_first),
        "probes": lambda: figures.heat_map(best_first, r2, "observable", "R²"),
        "bellman": lambda: figures.bellman(checkpoints),
        "horizon": lambda: figures.horizon(checkpoints, with_curve),
        "functionals": lambda: figures.heat_map(best_first, functionals, "functional", "error"),
        "episodes": lambda: figures.heat_map(best_first, episodes, "episode", headline),
        **_regret_drawings(checkpoints, "regret_curve"),
    }


def write_report(folder: Path, results: Json, worst_moment: str = "") -> None:
    """Write the figures and `report.html` for a sweep's results. `worst_moment` is HTML."""
    template = environment().get_template("report.html")
    page = template.render(
        results=results,
        worst_moment=worst_moment,
        ranked=ranked(results),
        verdict_headings=VERDICT_HEADINGS,
        scores=scores,
        correlations=correlations,
        regret=regret,
        metrics=METRICS,
        caveats=caveats(results["checkpoints"], results["flags"]),
        images=save_figures(folder, _drawings(results)),
        settings=json.dumps(results["settings"], indent=2, ensure_ascii=False),
    )
    write_text(folder / PAGE, page)
