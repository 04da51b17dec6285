"""Measure `opf study` beside rliable: `python -m benchmarks.study calibration|speed --peer PYTHON`.

PYTHON is an interpreter that has rliable. Without it, only our own figures are measured.
"""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from opf_jax.commands.study import study
from opf_jax.files.writing import write_text
from opf_jax.kernel.statistics import seeds as kernel
from opf_jax.results.store.to_json import as_text

KINDS = ("normal", "unequal variances", "skewed", "failures")
PEER_TRIALS, PEER_RESAMPLES = 400, 500


def draw(kind: str, trials: int, tasks: int, seeds: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the scores [2, trials, tasks, seeds] of two methods with the same IQM and mean.

    The tasks' levels lie up to 3 apart, and their SDs differ up to fourfold.
    """
    shape = (2, trials, tasks, seeds)
    noise = rng.normal(size=shape)
    if kind == "unequal variances":
        noise[0] *= 4
    elif kind == "skewed":
        noise = np.exp(noise)
    elif kind == "failures":
        noise -= 8 * (rng.random(shape) < 0.2)
    level = np.linspace(-1.5, 1.5, tasks)[:, None]
    return level + 0.5 * 4 ** (np.abs(level) / 1.5) * noise


def _ask(peer: str, job: str, scores: np.ndarray, resamples: int) -> dict[str, np.ndarray]:
    """Run a job in rliable, which takes the seeds before the tasks."""
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, job=job, scores=scores.swapaxes(-1, -2), resamples=resamples)
        script = Path(__file__).with_name("study_rliable.py")
        subprocess.run([peer, script, given, found], check=True)
        return dict(np.load(found))


def _covers(low: np.ndarray, high: np.ndarray, truth: float) -> float:
    return round(float(np.mean((low <= truth) & (truth <= high))), 3)


def _called_different(scores: np.ndarray) -> float:
    first, second = (kernel.interquartile_mean(x, 1000, seed=0) for x in scores)
    return round(float(np.mean(kernel.p_value(kernel.difference(first, second)) < 0.05)), 3)


def calibrate(kind: str, tasks: int, seeds: int, trials: int, peer: str | None = None) -> Any:
    """Return how often intervals hold the true values, and equal methods are called different."""
    rng = np.random.default_rng([KINDS.index(kind), tasks, seeds])
    population = draw(kind, 1, tasks, 1_000_000 // tasks, rng)[0].ravel()
    true_iqm, true_mean = trim_mean(population, 0.25), population.mean()
    scores = draw(kind, trials, tasks, seeds, rng)
    iqm = kernel.t_interval(kernel.interquartile_mean(scores[0], 1000, seed=0))
    of_mean = kernel.mean_over_tasks(scores[0])
    mean = kernel.t_interval(of_mean)
    unstretched = kernel.t_interval(of_mean._replace(skewness=np.zeros(trials)))
    lowest, highest = (end(scores, (0, 3), keepdims=True) for end in (np.min, np.max))
    found = {
        "ours": {
            "called different": _called_different(scores),
            "called different with --scale range": _called_different(
                (scores - lowest) / (highest - lowest)
            ),
            "IQM covered": _covers(iqm.low, iqm.high, true_iqm),
            "mean covered": _covers(mean.low, mean.high, true_mean),
            "mean covered without the stretch": _covers(*unstretched[1:], true_mean),
            "IQM width": round(float(np.median(iqm.high - iqm.low)), 3),
            "mean width": round(float(np.median(mean.high - mean.low)), 3),
        }
    }
    if peer:
        pairs = scores[:, :PEER_TRIALS].swapaxes(0, 1)
        low, high = _ask(peer, "intervals", pairs, PEER_RESAMPLES)["ends"].transpose(1, 2, 0)
        found["rliable"] = {
            "called different": round(1 - _covers(low[2], high[2], 0), 3),
            "IQM covered": _covers(low[0], high[0], true_iqm),
            "mean covered": _covers(low[1], high[1], true_mean),
            "IQM width": round(float(np.median(high[0] - low[0])), 3),
            "mean width": round(float(np.median(high[1] - low[1])), 3),
        }
    return found


def speed(peer: str | None, resamples: int = 50_000) -> dict[str, Any]:
    """Time a whole `study` of 5 methods, 26 tasks and 10 seeds against rliable's IQM alone."""
    scores = np.random.default_rng(0).lognormal(size=(5, 26, 10))
    index = pd.MultiIndex.from_product(map(range, scores.shape), names=["method", "task", "seed"])
    frame = pd.DataFrame({"return": scores.ravel()}, index)
    times = []
    for _ in range(6):
        wall, cpu = time.perf_counter(), time.process_time()
        result = study(frame, "return", resamples=resamples)
        times.append(np.array([time.perf_counter() - wall, time.process_time() - cpu]))
    later = np.array([statistics.median(clock) for clock in zip(*times[1:], strict=True)])
    seconds = {"first call": times[0], "later calls": later}
    report: dict[str, Any] = {"seconds": seconds}
    if peer:
        theirs = _ask(peer, "timed", scores, resamples)
        report["ratios"] = {name: theirs["seconds"] / ours for name, ours in seconds.items()}
        seconds["rliable"] = theirs["seconds"]
        for method, key in itertools.product(result["methods"], ("iqm", "mean")):
            np.testing.assert_allclose(
                method[key]["value"], theirs[key][int(method["name"])], 1e-12
            )
        for pair in result["pairs"]:
            expected = theirs["improvement"][int(pair["better"]), int(pair["worse"])]
            np.testing.assert_allclose(pair["probability_of_improvement"]["value"], expected, 1e-12)
    return {
        part: {name: {"wall": round(x[0], 3), "cpu": round(x[1], 3)} for name, x in rows.items()}
        for part, rows in report.items()
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["calibration", "speed"])
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args(argv)
    if args.part == "speed":
        found = speed(args.peer)
    else:
        found = {"trials": args.trials, "trials of rliable": PEER_TRIALS}
        for kind, tasks, seeds in itertools.product(KINDS, (1, 5, 26), (3, 5)):
            case = f"{kind}, {tasks} tasks, {seeds} seeds"
            found[case] = calibrate(kind, tasks, seeds, args.trials, args.peer)
    report = as_text({"format": 1, **found})
    print(report)
    if args.out:
        write_text(args.out, report + "\n")


if __name__ == "__main__":
    main()
