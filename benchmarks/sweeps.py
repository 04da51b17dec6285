"""The headline: 5M checkpoints on 32 episodes, for each checkpoint and as whole processes."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks import peers
from benchmarks.against_peers import SAME_WORK, agree, sweeper
from benchmarks.harness import Bench, Measurements, measured, ratio_of, seconds_of
from benchmarks.processes import ROOT, Process, run_module
from opf_jax.data.episodes import load_episodes
from opf_jax.jobs import running, score

EPISODES = 32
CHECKPOINTS = 200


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
    tuned = {
        name: peers.tuned(anchors, resamples, compiled=compiles) for name, compiles in kinds.items()
    }
    (found,) = ours["same_work"](paths[:1])
    for expected in (stock(), *(peer(paths[0]) for peer in tuned.values())):
        agree(found, expected)

    contenders: dict[str, Any] = {name: partial(run, paths) for name, run in ours.items()}
    contenders |= {
        name: partial(lambda run: [*map(run, paths)], peer) for name, peer in tuned.items()
    }
    rounds = bench.rounds(contenders | {"stock": stock}, 3)
    each = {name: times / (1 if name == "stock" else count) for name, times in rounds.items()}
    results = {f"each.{name}": seconds_of(times) for name, times in each.items()}
    best_tuned = min((each[name] for name in tuned), key=statistics.median)
    results["each.against_stock"] = ratio_of(each["stock"], each["default"], cpu=3, gpu=50)
    results["each.against_tuned"] = ratio_of(best_tuned, each["same_work"], cpu=1.5, gpu=2)
    if not bench.smoke:
        controls = ratio_of(each["default"], each["no_controls"], "lower", cpu=1.3, gpu=1.3)
        results["each.cost_of_controls"] = controls
        results["each.gain_of_bfloat16"] = ratio_of(
            each["default"], each["bfloat16"], cpu=1.4, gpu=2
        )
    return results


def host_work(bench: Bench) -> Measurements:
    """Measure the processor time around the kernel: digest, read, check, send, summarise, save."""
    paths = [bench.checkpoint("5M", seed) for seed in range(bench.pick(16, 2))]
    sweep = sweeper(bench, bench.episodes(EPISODES))
    found: list[Any] = []

    def only_send(checkpoint: Any, *arguments: Any, **keywords: Any) -> Any:
        jax.block_until_ready(jax.device_put(checkpoint.params))
        if not found:
            found.append(running.scores_of(checkpoint, *arguments, **keywords))
        return found[0]

    rounds = []
    with mock.patch.object(score, "scores_of", only_send):
        for _ in range(bench.pick(4, 2)):
            start = time.process_time()
            sweep(paths)
            rounds.append((time.process_time() - start) / len(paths))
    each = 1000 * statistics.median(rounds[1:])
    return {"each.host_work": measured(each, "ms", "lower", cpu=20, gpu=20)}


def _sweep_arguments(bench: Bench, count: int = CHECKPOINTS) -> tuple[list[Path], list[object]]:
    """Write the checkpoints and a table of returns, and return the files and the common options."""
    paths = [bench.checkpoint("5M", seed) for seed in range(bench.pick(count, 2))]
    returns = bench.scratch / "returns.csv"
    rows = (f"{path.name},{37 * index % 101}" for index, path in enumerate(paths))
    returns.write_text("\n".join(["name,return", *rows]))
    return paths, ["--episodes", bench.episodes(EPISODES), "--returns", returns]


def _sweep(bench: Bench, count: int, *options: object, checkout: Path = ROOT) -> Process:
    """Sweep the first `count` checkpoints into a new folder."""
    paths, common = _sweep_arguments(bench, count)
    out = tempfile.mkdtemp(prefix="sweep-", dir=bench.scratch)
    arguments = ("sweep", *paths, *common, "--out", out, *options)
    return run_module("opf_jax", *arguments, cache=bench.cache, checkout=checkout)


def _stock_seconds(bench: Bench) -> float:
    """Return the stock script's time for the sweep.

    That script has no pipeline, so its time for 200 is its start-up plus 200 times that of a file.
    """
    paths, _ = _sweep_arguments(bench)
    files = paths[: bench.pick(2, 1)]
    stock = run_module("benchmarks.peers", bench.episodes(EPISODES), *files, cache=bench.cache)
    return stock.first_line + (stock.whole - stock.first_line) / len(files) * len(paths)


def whole_sweep(bench: Bench) -> Measurements:
    """Time `opf sweep` of 200 checkpoints with a warm cache, between runs of the stock script."""
    _sweep(bench, 2)
    stock = [_stock_seconds(bench)]
    ours = _sweep(bench, CHECKPOINTS)
    if bench.process_rounds > 1:
        stock.append(_stock_seconds(bench))
    return {
        "sweep.stock": seconds_of(stock),
        "sweep.default": seconds_of([ours.whole], gpu=10),
        "sweep.verdict": seconds_of([ours.first_line]),
        "sweep.peak": measured(ours.peak_gb, "GB", "lower"),
        "sweep.against_stock": ratio_of(stock, [ours.whole] * len(stock)),
    }


def each_against_baseline(bench: Bench) -> Measurements:
    """Time what further checkpoints add to a warm `opf sweep`, in turns with the baseline."""
    if not bench.baseline:
        return {}
    few, many = 2, 10 if bench.torch_device == "cpu" else CHECKPOINTS

    def each(checkout: Path) -> tuple[float, float]:
        short, long = (_sweep(bench, count, checkout=checkout) for count in (few, many))
        return (long.first_line - short.first_line) / (many - few), long.peak_gb

    for checkout in bench.checkouts.values():
        _sweep(bench, few, checkout=checkout)
    rounds = [[each(x) for x in bench.checkouts.values()] for _ in range(bench.process_rounds)]
    (ours, baseline), (our_peak, baseline_peak) = np.transpose(rounds)
    return {
        "each.ours": seconds_of(ours),
        "each.baseline": seconds_of(baseline),
        "each.against_baseline": ratio_of(baseline, ours, cpu=1.25),
        "each.ours.peak": measured(our_peak.max(), "GB", "lower"),
        "each.baseline.peak": measured(baseline_peak.max(), "GB", "lower"),
    }


def screened_sweep(bench: Bench) -> Measurements:
    """Time the same sweep with `--screen`."""
    _sweep(bench, 2, "--screen")
    stock, screened = [], []
    for _ in range(min(2, bench.process_rounds)):
        stock.append(_stock_seconds(bench))
        screened.append(_sweep(bench, CHECKPOINTS, "--screen"))
    seconds = [process.whole for process in screened]
    return {
        "screen.whole": seconds_of(seconds),
        "screen.verdict": seconds_of([process.first_line for process in screened]),
        "screen.against_stock": ratio_of(stock, seconds, cpu=20),
    }


def rerun(bench: Bench) -> Measurements:
    """Time a finished sweep's rerun up to its verdict."""
    paths, options = _sweep_arguments(bench)

    def run(who: str) -> float:
        # The stride shortens only the first run, which is not timed.
        arguments = ("sweep", *paths, *options, "--stride", bench.pick(250, 5))
        arguments += ("--out", bench.scratch / f"rerun-{who}")
        checkout = bench.checkouts[who]
        return run_module("opf_jax", *arguments, cache=bench.cache, checkout=checkout).first_line

    rounds = [{who: run(who) for who in bench.checkouts} for _ in range(1 + bench.process_rounds)]
    return {f"rerun.{who}": seconds_of([x[who] for x in rounds[1:]]) for who in bench.checkouts}
