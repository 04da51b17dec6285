"""A sweep's conclusions in plain words, which say "inconclusive" whenever the data do."""

from collections.abc import Sequence

import numpy as np

from opf_jax.commands.analysis import HIGHER_IS_BETTER
from opf_jax.errors import listed
from opf_jax.formats.results import Json, value_of
from opf_jax.kernel.selection import LEVEL

_REASONS = {
    "collapsed": "collapsed encoder",
    "non_finite": "NaN or inf",
    "worse_than_mean": "no better than the mean",
    "no_better_than_persistence": "no better than no change",
    "ignores_actions": "ignores actions",
}


def _has_skill(row: Json, metric: str) -> bool:
    name = metric if metric in ("shared_f", "restricted_f") else "full_f"
    return not value_of(row, name) >= np.fmin(1, value_of(row, f"persistence.{name}"))


def _choice(rows: Sequence[Json], metric: str, summary: Json) -> tuple[bool, str]:
    """Whether the data single out some checkpoints, and the sentence that says so."""
    scored = [row for row in rows if not np.isnan(value_of(row, metric))]
    if not scored:
        return False, f"Inconclusive: no checkpoint has a {metric} score."
    best, members = min(scored, key=lambda row: row["rank"]), summary["shortlist"]
    ci = best["metrics"][metric]["ci"]
    within = f", 95% interval {ci[0]:.3g} to {ci[1]:.3g}" if ci else ""
    lead = f"{best['name']} has the lowest {metric} ({value_of(best, metric):.3g}{within})"
    if len(scored) == 1:
        return False, f"Inconclusive: {lead}, but it is the only checkpoint with a score."
    if not _has_skill(best, metric):
        return False, f"Inconclusive: {lead}, but even it is no better than a trivial predictor."
    if members is None:
        return (
            False,
            f"Inconclusive: {lead}, but with no interval it may be chance.",
        )
    if len(members) == len(scored):
        return False, f"Inconclusive: {lead}, but the data cannot tell the checkpoints apart."
    if others := [name for name in members if name != best["name"]]:
        rest = f"{len(scored) - len(members)} of {len(scored)}"
        return (
            True,
            f"{lead}. The data cannot tell it from {listed(others)}. Ruled out: {rest}.",
        )
    return True, f"{lead}, and the data tell it from every other checkpoint."


def _tracking(name: str, entry: Json) -> tuple[str, str]:
    """The finding ("tracks", "misleads" or "inconclusive"), with its sentence."""
    rho, count = entry["value"], entry["n"]
    if rho is None:
        return (
            "inconclusive",
            f"Whether {name} tracks return is inconclusive: nothing varies to compare.",
        )
    figures = f"Spearman {rho:+.2f} over {count} checkpoints"
    low, high = entry["ci"] or (rho, rho)
    if entry["p_permutation"] >= LEVEL or low <= 0 <= high:
        return (
            "inconclusive",
            f"Whether {name} tracks return is inconclusive: {figures} could be chance.",
        )
    lost = f"its top pick loses {entry['return_lost']['top_1']:.4g} of return"
    if (rho > 0) == (name in HIGHER_IS_BETTER):
        return "tracks", f"{name} tracks return here: {figures}, and {lost}."
    return "misleads", f"{name} points the wrong way here: {figures}, and {lost}."


def diagnosis(row: Json, best: Json, metric: str) -> str:
    """Why a checkpoint trails the best, in a few words."""
    if row.get("error"):
        return "not scored"
    reasons = [_REASONS[code] for code in _REASONS if any(f["code"] == code for f in row["flags"])]
    if reasons or row["shortlist"] or row is best or not value_of(best, metric):
        return "; ".join(reasons)
    parts = {
        "reward_slice": "reward",
        "value_slice": "reward and value",
        "geometry": "latent geometry",
    }
    ratios = {
        label: value_of(row, name) / value_of(best, name)
        for name, label in parts.items()
        if metric == "full_f" and value_of(best, name) > 0 and value_of(row, name) > 0
    }
    ratio = value_of(row, metric) / value_of(best, metric)
    worst = max(ratios, key=ratios.__getitem__, default=None)
    detail = f", most on {worst} ({ratios[worst]:.2f}×)" if len(ratios) > 1 and worst else ""
    return "" if np.isnan(ratio) else f"{ratio:.2f}× the best{detail}"


def verdict(rows: Sequence[Json], metric: str, summary: Json) -> Json:
    """The conclusion, as a boolean and as sentences. Adds `finding` to each judged metric."""
    conclusive, first = _choice(rows, metric, summary)
    sentences, judged = [first], summary.get("spearman", {})
    for name in sorted(judged, key=lambda name: name != metric):
        judged[name]["finding"], sentence = _tracking(name, judged[name])
        headline = name in ("reward_error", "bellman_residual", "latent_mse")
        if name in (metric, "regret") or (headline and judged[name]["finding"] == "misleads"):
            sentences.append(sentence)
    if not judged:
        sentences.append("No returns are known, so this says nothing yet about which plans best.")
    if unscored := [row["name"] for row in rows if np.isnan(value_of(row, metric))]:
        sentences.append(f"Without a score, and so ranked last: {listed(unscored)}.")
    return {"conclusive": conclusive, "sentences": sentences}
