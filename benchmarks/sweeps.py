"""The headline: 5M checkpoints on 32 episodes, for each checkpoint and as whole processes."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import peers
from benchmarks.against_peers import SAME_WORK, agree, sweeper
from benchmarks.harness import Bench, Measurements, measured, ratio_of, seconds_of
from opf_jax.data.episodes import load_episodes

EPISODES = 32
CHECKPOINTS = 200
ROOT = Path(__file__).parents[1]


def each_checkpoint(bench: Bench) -> Measurements:
    """Time the sweep's loop from files to saved results, in steady state, beside both peers."""
    count = bench.pick(4 if bench.torch_device == "cpu" else 64, 2)
    paths = [bench.checkpoint("5M", seed) for seed in range(count)]
    episodes = bench.episodes(EPISODES)
    resamples = bench.pick(1000, 50)
    variants: dict[str, Any] = {
        "default": {},
        "no_controls": {"controls": False},
        "bfloat16": {"precision": "bfloat16"},
        "same_work": SAME_WORK,
    }
    ours = {
        name: sweeper(bench, episodes, resamples=resamples, **variants[name])
        for name in bench.pick(variants, ["default", "same_work"])
    }
    anchors = peers.Anchors(load_episodes(episodes), bench.torch_device)
    stock = partial(peers.stock, paths[0], anchors, resamples)
    kinds = bench.pick({"tuned_eager": False, "tuned_compiled": True}, {"tuned_eager": False})
    tuned = {name: peers.tuned(anchors, resamples, compiled=own) for name, own in kinds.items()}
    (found,) = ours["same_work"](paths[:1])
    for expected in (stock(), *(peer(paths[0]) for peer in tuned.values())):
        agree(found, expected)

    contenders: dict[str, Any] = {name: partial(run, paths) for name, run in ours.items()}
    contenders |= {
        name: partial(lambda run: [*map(run, paths)], own) for name, own in tuned.items()
    }
    rounds = bench.rounds(contenders | {"stock": stock}, 3)
    each = {name: own / (1 if name == "stock" else count) for name, own in rounds.items()}
    results = {f"each.{name}": seconds_of(own) for name, own in each.items()}
    best_tuned = min((each[name] for name in tuned), key=statistics.median)
    results["each.against_stock"] = ratio_of(each["stock"], each["default"], cpu=3, gpu=50)
    results["each.against_tuned"] = ratio_of(best_tuned, each["same_work"], cpu=1.3, gpu=2)
    if not bench.smoke:
        controls = ratio_of(each["default"], each["no_controls"], "lower", cpu=1.3, gpu=1.3)
        results["each.cost_of_controls"] = controls
        results["each.gain_of_bfloat16"] = ratio_of(
            each["default"], each["bfloat16"], cpu=1.4, gpu=2
        )
    return results


class _Timing(NamedTuple):
    first_line: float
    whole: float


def _process(bench: Bench, *arguments: object, checkout: Path = ROOT) -> _Timing:
    """Time `python -m …` in a checkout, which has caches of its own."""
    cache = bench.scratch / f"cache-{'own' if checkout == ROOT else 'baseline'}"
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "OPF_JAX_PROGRAMS": str(cache / "programs"),
    }
    command = [sys.executable, "-u", "-m", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=checkout, env=os.environ | variables, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout is not None
        process.stdout.readline()
        first_line = time.perf_counter() - start
        process.stdout.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return _Timing(first_line, time.perf_counter() - start)


def _sweep_arguments(bench: Bench) -> tuple[list[Path], list[object]]:
    """Write the checkpoints and a table of returns, and give the files and the common options."""
    paths = [bench.checkpoint("5M", seed) for seed in range(bench.pick(CHECKPOINTS, 2))]
    returns = bench.scratch / "returns.csv"
    rows = (f"{path.name},{37 * index % 101}" for index, path in enumerate(paths))
    returns.write_text("\n".join(["name,return", *rows]))
    return paths, ["--episodes", bench.episodes(EPISODES), "--returns", returns]


def whole_sweep(bench: Bench) -> Measurements:
    """Time `opf sweep` of 200 checkpoints with a warm cache, between runs of the stock script.

    That script has no pipeline, so its time for 200 is its start-up plus 200 times that of a file.
    """
    paths, options = _sweep_arguments(bench)
    folders = (bench.scratch / f"sweep-{number}" for number in itertools.count())

    def sweep(files: list[Path], *flags: str) -> _Timing:
        return _process(bench, "opf_jax", "sweep", *files, *options, "--out", next(folders), *flags)

    def stock() -> float:
        files = paths[: bench.pick(2, 1)]
        start_up, whole = _process(bench, "benchmarks.peers", bench.episodes(EPISODES), *files)
        return start_up + (whole - start_up) / len(files) * len(paths)

    if bench.smoke:
        return {"sweep.stock": seconds_of([stock()]), "sweep.default": seconds_of(sweep(paths))}
    cold = sweep(paths, "--screen")
    stock_seconds = [stock()]
    screened = [sweep(paths, "--screen")]
    stock_seconds.append(stock())
    default = sweep(paths)
    stock_seconds.append(stock())
    screened.append(sweep(paths, "--screen"))
    typical = [statistics.median(stock_seconds)] * len(screened)
    seconds = [own.whole for own in screened]
    return {
        "sweep.stock": seconds_of(stock_seconds),
        "sweep.default": seconds_of([default.whole]),
        "sweep.against_stock": ratio_of(stock_seconds, [default.whole] * len(stock_seconds)),
        "screen.cold": seconds_of([cold.whole]),
        "screen.whole": seconds_of(seconds, gpu=10),
        "screen.verdict": seconds_of([own.first_line for own in screened]),
        "screen.against_stock": ratio_of(typical, seconds, cpu=15),
    }


def start_up(bench: Bench) -> Measurements:
    """Time a warm `opf score` on 6 episodes, and a finished sweep's rerun up to its verdict.

    With `--baseline`, another checkout takes turns with this one.
    """
    paths, options = _sweep_arguments(bench)
    checkouts = {"ours": ROOT} | ({"baseline": bench.baseline} if bench.baseline else {})

    def score(name: str) -> float:
        arguments = ("score", paths[0], "--episodes", bench.episodes())
        return _process(bench, "opf_jax", *arguments, checkout=checkouts[name]).whole

    def rerun(name: str) -> float:
        # The stride shortens only the first run, which is not timed.
        arguments = ("sweep", *paths, *options, "--stride", 250, "--out", bench.scratch / name)
        return _process(bench, "opf_jax", *arguments, checkout=checkouts[name]).first_line

    results: Measurements = {}
    for run, target in bench.pick({score: 1.7, rerun: 3}, {score: 1.7}).items():
        first = {name: run(name) for name in checkouts}
        rounds = [{name: run(name) for name in checkouts} for _ in range(bench.pick(3, 1))]
        seconds = {name: [own[name] for own in rounds] for name in checkouts}
        results |= {f"{run.__name__}.{name}": seconds_of(own) for name, own in seconds.items()}
        if run is score:
            results |= {f"cold.{name}": measured(own, "s", "lower") for name, own in first.items()}
        if bench.baseline:
            against = ratio_of(seconds["baseline"], seconds["ours"], cpu=target)
            results[f"{run.__name__}.against_baseline"] = against
    return results
