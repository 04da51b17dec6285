"""rliable's side of `benchmarks/study.py`, in a process of its own, since its pins differ.

It reads the arrays in the file IN, and writes its answers into the file OUT.
"""

import sys
import time

import numpy as np
from rliable import library, metrics


def _statistics(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the first's IQM and mean, and the IQMs' difference. SciPy's IQM would take hours."""
    cut = first.size // 4
    iqms = [np.sort(x, None)[cut : x.size - cut].mean() for x in (first, second)]
    return np.array([iqms[0], first.mean(), iqms[0] - iqms[1]])


def intervals(pairs: np.ndarray, resamples: int) -> dict[str, np.ndarray]:
    """Return the ends [trials, 2, 3] of the intervals for `pairs` [trials, 2, seeds, tasks]."""
    by_trial = dict(enumerate(map(list, pairs)))
    _, ends = library.get_interval_estimates(by_trial, _statistics, reps=resamples)
    return {"ends": np.array(list(ends.values()))}


def timed(scores: np.ndarray, resamples: int) -> dict[str, np.ndarray]:
    """Time the IQM's intervals for `scores` [methods, seeds, tasks], as rliable's manual asks."""
    wall, cpu = time.perf_counter(), time.process_time()
    iqms, _ = library.get_interval_estimates(
        dict(enumerate(scores)), lambda x: np.array([metrics.aggregate_iqm(x)]), reps=resamples
    )
    return {
        "seconds": np.array([time.perf_counter() - wall, time.process_time() - cpu]),
        "iqm": np.concatenate(list(iqms.values())),
        "mean": np.array([metrics.aggregate_mean(x) for x in scores]),
        "improvement": np.array(
            [[metrics.probability_of_improvement(x, y) for y in scores] for x in scores]
        ),
    }


if __name__ == "__main__":
    given = np.load(sys.argv[1])
    np.random.seed(0)  # rliable draws from NumPy's global generator.
    job = {"intervals": intervals, "timed": timed}[str(given["job"])]
    np.savez(sys.argv[2], **job(given["scores"], int(given["resamples"])))  # type: ignore[arg-type]
