"""Seeded simulations of how often a conclusion is wrong: `python -m benchmarks.simulations`."""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import lfilter

import opf_jax as opf
from benchmarks.screening import screening, write_fields
from opf_jax.files.writing import write_text
from opf_jax.kernel.statistics.bootstrap import draw_counts
from opf_jax.results.across.correlation_test import RunOrder, correlation_test
from opf_jax.results.store.to_json import as_text

_METRICS_PER_RETURN = 10  # So many series of a metric share one of returns, and its permutations.
_POOL = 5000
_EPISODES = 32
_SPLITS = 50


def autocorrelated(rng: np.random.Generator, count: int, memory: float) -> np.ndarray:
    """Draw a stationary AR(1) series, or a random walk if `memory` is 1."""
    shocks = rng.normal(size=count)
    shocks[0] /= np.sqrt(1 - memory**2) if memory < 1 else 1
    return lfilter([1], [1, -memory], shocks)


def false_findings(count: int, memory: float, trials: int) -> dict[str, float]:
    """Say how often two unrelated series give a finding, and pass the permutation test alone."""
    rng = np.random.default_rng(0)
    series = RunOrder.of(list(map(str, range(count))), range(count))
    tests = []
    for _ in range(trials // _METRICS_PER_RETURN):
        returns = autocorrelated(rng, count, memory)
        for _ in range(_METRICS_PER_RETURN):
            tests.append(correlation_test(autocorrelated(rng, count, memory), returns, series))
    return {
        "findings": float(np.mean([test.doubt is None for test in tests])),
        "by_permutation_alone": float(np.mean([test.p_permutation < 0.05 for test in tests])),
    }


def _fields(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Make up each model's squared error [C, pool] in every episode of a pool."""

    def near_ties(count: int) -> np.ndarray:
        return rng.lognormal(0, 0.5, (1, _POOL)) * rng.lognormal(0, 0.2, (count, _POOL))

    def won_on_rare_episodes(factor: float) -> np.ndarray:
        errors, is_rare = near_ties(50), rng.random(_POOL) < 0.05
        errors[1:, is_rare] *= factor
        errors[0, ~is_rare] *= 1 + 0.04 * (factor - 1)
        return errors

    return {
        "40 within 2%": near_ties(40) * np.linspace(1, 1.02, 40)[:, None] ** 2,
        "100 spread over 20%": near_ties(100) * np.linspace(1, 1.2, 100)[:, None] ** 2,
        "50, the best wins where 1 episode in 20 is 3 times as hard": won_on_rare_episodes(3),
        "50, the best wins where 1 episode in 20 is 5 times as hard": won_on_rare_episodes(5),
    }


def shortlists(trials: int) -> dict[str, Any]:
    """Hold the shortlist of both samples against that of the evaluation half's max statistic."""
    rng, half = np.random.default_rng(0), _EPISODES // 2
    weights = {n: np.vstack([np.ones(n), draw_counts(rng, n, 1000)]) / n for n in (half, _EPISODES)}
    report = {}
    for name, errors in _fields(rng).items():
        members: dict[str, list[Any]] = {"both_samples": [], "max_statistic": []}
        for episodes in rng.integers(_POOL, size=(trials, _EPISODES)):
            evaluated, pooled = (np.sqrt(errors[:, episodes[:n]] @ weights[n].T) for n in weights)
            arguments = (evaluated[:, 0], evaluated[:, 1:], half)
            members["both_samples"].append(opf.shortlist(*arguments, pooled))
            members["max_statistic"].append(opf.shortlist(*arguments))
        report[name] = {
            rule: {
                "holds_the_best": float(np.mean(is_member, 0)[errors.mean(1).argmin()]),
                "mean_size": round(float(np.mean(is_member, 0).sum()), 1),
            }
            for rule, is_member in members.items()
        }
    return report


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args(argv)
    cases = itertools.product((8, 20, 50, 200), (0, 0.5, 0.9, 1))
    report: dict[str, Any] = {
        "format": 1,
        "false_findings": {
            f"{count} checkpoints, memory {memory}": false_findings(count, memory, 2000)
            for count, memory in cases
        },
        "shortlists": shortlists(400),
    }
    with tempfile.TemporaryDirectory() as name:
        fields = write_fields(Path(name))
        report["screening"] = {key: screening(folder, _SPLITS) for key, folder in fields.items()}
    print(as_text(report))
    if args.out:
        write_text(args.out, as_text(report) + "\n")


if __name__ == "__main__":
    main()
