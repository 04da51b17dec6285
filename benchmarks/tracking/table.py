"""Turn the returns and the sweeps into the benchmark's results, and those into its table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.tracking import judging
from benchmarks.tracking.training import Run
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json

DIFFERENCE = "play_score − full_f"
LEADING = "full_f, leading directions"


def _leading_error(functionals: Mapping[str, float]) -> float:
    """Return `full_f` on the heads and on only as many directions as the observation has entries.

    The further directions of so small a latent hardly vary, and their errors swamp `full_f`.
    """
    entries = sum(name.startswith("decoded") for name in functionals)
    names = ["reward", "value", *(f"pc_{number + 1}" for number in range(entries))]
    errors = np.array([functionals.get(name) for name in names], float)
    return np.sqrt(np.nanmean(errors**2))


class Measured(NamedTuple):
    """One task's runs [C], their real returns [C, E], and the result of their sweep."""

    runs: Sequence[Run]
    returns: np.ndarray
    sweep: Json

    @property
    def rows(self) -> list[Json]:
        """Return the sweep's checkpoints in the order of the runs."""
        by_name = {row["name"]: row for row in self.sweep["checkpoints"]}
        return [by_name[run.name] for run in self.runs]

    def metric(self, name: str) -> np.ndarray:
        """Return a metric [C], which is NaN for a checkpoint that lacks it."""
        return np.array([row["metrics"].get(name, {}).get("value") for row in self.rows], float)

    def scores(self) -> dict[str, np.ndarray]:
        """Return all that varies and that one might choose by, signed so that higher is better."""
        scores = {
            name: self.metric(name) * (1 if metric.higher_is_better else -1)
            for name, metric in METRICS.items()
            if metric.describes_model and metric.has_direction
        }
        scores[LEADING] = -np.array([_leading_error(row["functionals"]) for row in self.rows])
        _, width, episodes, steps = np.array(self.runs, float).T
        scores |= {"training step": steps, "training episodes": episodes, "width": width}
        return {name: x for name, x in scores.items() if len(np.unique(x[~np.isnan(x)])) > 1}


def _correlations(measured: Measured, seed: int) -> dict[str, np.ndarray]:
    rhos = judging.resampled_spearman(measured.scores(), measured.returns.mean(1), seed)
    if "play_score" in rhos:
        rhos[DIFFERENCE] = rhos["play_score"] - rhos["full_f"]
    return rhos


def _of_task(measured: Measured, rhos: Mapping[str, np.ndarray]) -> Json:
    scores, means = measured.scores(), measured.returns.mean(1)
    flagged = [measured.sweep, *measured.rows]
    flags = Counter(code for row in flagged for code in {flag["code"] for flag in row["flags"]})
    return {
        "spearman": {name: judging.with_interval(rho) for name, rho in rhos.items()},
        "top_tenth": {name: judging.top_tenth(values, means) for name, values in scores.items()},
        "missing": {name: np.isnan(x).sum() for name, x in scores.items() if np.isnan(x).any()},
        "not_applicable": [name for name in METRICS if name not in scores],
        "ceiling": judging.ceiling(measured.returns),
        "one_real_episode": judging.one_episode(measured.returns),
        "mean_return": means.mean(),
        "best_tenth": judging.top_tenth(means, means),
        "flags": dict(sorted(flags.items())),
        "checkpoints": {
            "name": [run.name for run in measured.runs],
            "return": means,
            **{name: measured.metric(name) for name in ("full_f", "play_score") if name in scores},
        },
    }


def results_of(tasks: Mapping[str, Measured]) -> Json:
    """Judge every score on each task, and by its mean ρ if all the tasks have it."""
    rhos = {name: _correlations(task, seed=sum(name.encode())) for name, task in tasks.items()}
    each = list(rhos.values())
    means = {
        name: np.mean([of_task[name] for of_task in each], axis=0)
        for name in each[0]
        if all(name in of_task for of_task in each)
    }
    rivals = means.keys() - {"play_score", DIFFERENCE} if "play_score" in means else ()
    leads = {name: means["play_score"] - means[name] for name in sorted(rivals)}
    return {
        "tasks": {name: _of_task(task, rhos[name]) for name, task in tasks.items()},
        "mean_spearman": {name: judging.with_interval(rho) for name, rho in means.items()},
        "lead_of_play_score": {name: judging.with_interval(lead) for name, lead in leads.items()},
    }


def _rho(estimate: Json | None) -> str:
    if estimate is None:
        return ""
    low, high = estimate["ci"]
    return f"{estimate['value']:.2f} [{low:.2f}, {high:.2f}]"


def _return(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def markdown(results: Json) -> str:
    """Return the table, with the scores in the order of their mean ρ."""
    tasks, means = results["tasks"], results["mean_spearman"]

    def score_row(name: str) -> list[str]:
        label = f"`{name}`" if name in METRICS else name
        rhos = [_rho(task["spearman"].get(name)) for task in tasks.values()]
        tops = [_return(task["top_tenth"].get(name)) for task in tasks.values()]
        lead = results["lead_of_play_score"].get(name)
        return [label, _rho(means.get(name)), _rho(lead), *rhos, *tops]

    def reference_row(label: str, rho: str | None, top: str | None) -> list[str]:
        rhos = [f"{task[rho]:.2f}" if rho else "" for task in tasks.values()]
        tops = [_return(task[top]) if top else "" for task in tasks.values()]
        return [label, "", "", *rhos, *tops]

    def place(name: str) -> tuple[bool, float]:
        return name == DIFFERENCE, -means[name]["value"] if name in means else np.inf

    names = dict.fromkeys(name for task in tasks.values() for name in task["spearman"])
    rows = [
        *map(score_row, sorted(names, key=place)),
        reference_row("a random choice", None, "mean_return"),
        reference_row("one real episode each", "one_real_episode", None),
        reference_row("the ceiling", "ceiling", "best_tenth"),
    ]
    header = ["", "mean ρ", "lead of `play_score`"]
    header += [f"{figure}, {name}" for figure in ("ρ", "top tenth") for name in tasks]
    lines = ["| " + " | ".join(row).replace("-", "−") + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
