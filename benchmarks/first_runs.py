"""What a new user waits for: whole commands with an empty cache, and then with a warm one.

With `--baseline`, another checkout takes turns with this one.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Measurements, measured, ratio_of, seconds_of
from benchmarks.processes import ROOT, Process, run_module

EPISODES = 32
OTHER_EPISODES = 29
TORCH_ADAPTER = Path(__file__).with_name("torch_adapter.py")
Runs = dict[str, list[Process]]


def _empty_cache(bench: Bench) -> Path:
    return Path(tempfile.mkdtemp(prefix="cache-", dir=bench.scratch))


def _score(bench: Bench, checkout: Path, cache: Path, episodes: int, *options: object) -> Process:
    arguments = (bench.checkpoint("5M"), "--episodes", bench.episodes(episodes), *options)
    return run_module("opf_jax", "score", *arguments, "--json", cache=cache, checkout=checkout)


def _three_scores(bench: Bench, checkout: Path, *options: object) -> dict[str, Process]:
    """Score with an empty cache, once more, and then on another number of episodes."""
    cache = _empty_cache(bench)
    counts = {"cold": EPISODES, "warm": EPISODES, "other_episodes": OTHER_EPISODES}
    return {name: _score(bench, checkout, cache, count, *options) for name, count in counts.items()}


def _in_turns(bench: Bench, run: Callable[[Path], dict[str, Process]]) -> Runs:
    """Run some rounds in every checkout. The names are such as "ours.cold"."""
    runs: Runs = {}
    for _ in range(bench.process_rounds):
        for who, checkout in bench.checkouts.items():
            for name, process in run(checkout).items():
                runs.setdefault(f"{who}.{name}", []).append(process)
    return runs


def _seconds(runs: Runs, name: str) -> list[float]:
    return [process.whole for process in runs[name]]


def _times_and_peaks(case: str, runs: Runs) -> Measurements:
    results = Measurements()
    for name, processes in runs.items():
        results[f"{case}.{name}"] = seconds_of(_seconds(runs, name))
        peak = max(process.peak_gb for process in processes)
        results[f"{case}.{name}.peak"] = measured(peak, "GB", "lower")
    return results


def _gains(case: str, runs: Runs, **targets: float) -> Measurements:
    """Return how many times as fast as the baseline each named run is, if there is a baseline."""
    return {
        f"{case}.{name}.against_baseline": ratio_of(
            _seconds(runs, f"baseline.{name}"), _seconds(runs, f"ours.{name}"), cpu=target
        )
        for name, target in targets.items()
        if f"baseline.{name}" in runs
    }


def _full_f(process: Process) -> float:
    return json.loads(process.printed)["metrics"]["full_f"]["value"]


def first_score(bench: Bench) -> Measurements:
    """Time `opf score` of a 5M checkpoint on 32 episodes, beside the stock script."""
    files = (bench.episodes(EPISODES), bench.checkpoint("5M"))

    def run(checkout: Path) -> dict[str, Process]:
        processes = _three_scores(bench, checkout)
        if checkout == ROOT:
            processes["stock"] = run_module("benchmarks.peers", *files, cache=bench.scratch)
        return processes

    runs = _in_turns(bench, run)
    runs["stock"] = runs.pop("ours.stock")
    cold, warm, other = (_seconds(runs, f"ours.{x}") for x in ("cold", "warm", "other_episodes"))
    return {
        **_times_and_peaks("score", runs),
        "score.cold.against_stock": ratio_of(_seconds(runs, "stock"), cold, cpu=1),
        "score.other_episodes.over_warm": ratio_of(other, warm, "lower", cpu=1.3),
        **_gains("score", runs, cold=1, warm=1 / 1.05),
    }


def torch_score(bench: Bench) -> Measurements:
    """Time the same checkpoint through a PyTorch adapter, which must give the same score."""
    runs = _in_turns(bench, lambda path: _three_scores(bench, path, "--model", TORCH_ADAPTER))
    built_in = _score(bench, ROOT, bench.cache, EPISODES)
    np.testing.assert_allclose(_full_f(runs["ours.cold"][0]), _full_f(built_in), rtol=1e-3)
    gains = _gains("torch_score", runs, cold=2, warm=1 / 1.05, other_episodes=2)
    return _times_and_peaks("torch_score", runs) | gains


def demo(bench: Bench) -> Measurements:
    """Time `opf demo` with an empty cache."""

    def run(checkout: Path) -> dict[str, Process]:
        cache = _empty_cache(bench)
        arguments = ("demo", "--out", cache / "demo")
        return {"cold": run_module("opf_jax", *arguments, cache=cache, checkout=checkout)}

    runs = _in_turns(bench, run)
    return _times_and_peaks("demo", runs) | _gains("demo", runs, cold=1.5)


def many_episodes(bench: Bench) -> Measurements:
    """Measure the peak memory of `opf score` on ten times the episodes."""
    runs = {
        f"{who}.cold": [_score(bench, checkout, _empty_cache(bench), 10 * EPISODES)]
        for who, checkout in bench.checkouts.items()
    }
    return _times_and_peaks("320_episodes", runs)
