"""What an explanation costs, against a score with probes of the same checkpoint."""

import tempfile
from pathlib import Path

from benchmarks.first_runs import EPISODES
from benchmarks.harness import Bench, Measurements, ratio_of, seconds_of
from benchmarks.processes import run_module


def explain(bench: Bench) -> Measurements:
    """Time both commands on a 5M checkpoint and 32 episodes, with an empty cache and a warm one."""
    inputs = (bench.checkpoint("5M"), "--episodes", bench.episodes(EPISODES))
    commands = {"explain": ("--out", bench.scratch / "explained"), "score": ("--probe", "ridge")}
    seconds: dict[tuple[str, str], list[float]] = {}
    for _ in range(bench.process_rounds):
        for command, options in commands.items():
            cache = Path(tempfile.mkdtemp(prefix="cache-", dir=bench.scratch))
            for run in ("cold", "warm"):
                process = run_module("opf_jax", command, *inputs, *options, cache=cache)
                seconds.setdefault((command, run), []).append(process.whole)
    results = Measurements()
    for run in ("cold", "warm"):
        explaining, scoring = seconds["explain", run], seconds["score", run]
        results[f"explain.{run}"] = seconds_of(explaining)
        results[f"explain.{run}.over_score"] = ratio_of(explaining, scoring, "lower", cpu=1.2)
    return results
