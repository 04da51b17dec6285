"""What the cases share: their scale, a clock, and the record of a measurement."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import workloads
from benchmarks.processes import ROOT

Measurements = dict[str, dict[str, Any]]


class Bench(NamedTuple):
    """A run's scratch folder. A `smoke` run does everything at a size that only shows it works.

    `baseline` is the checkout of another release, to compare whole commands with.
    """

    scratch: Path
    smoke: bool
    baseline: Path | None = None
    process_rounds: int = 3

    @property
    def checkouts(self) -> dict[str, Path]:
        return {"ours": ROOT} | ({"baseline": self.baseline} if self.baseline else {})

    @property
    def cache(self) -> Path:
        """The compilation cache that the cases share when they need a warm one."""
        return self.scratch / "cache"

    @property
    def torch_device(self) -> str:
        return "cuda" if jax.default_backend() == "gpu" else "cpu"

    def pick(self, full: Any, smoke: Any) -> Any:
        return smoke if self.smoke else full

    def checkpoint(self, size: str, seed: int = 0, *, multitask: bool = False) -> Path:
        path = self.scratch / f"{'mt80-' * multitask}{size}-{seed}.pt"
        shape = self.pick(workloads.SIZES[size], workloads.TINY)
        return (
            path
            if path.exists()
            else workloads.write_checkpoint(path, shape, seed, multitask=multitask)
        )

    def episodes(self, count: int = 6) -> Path:
        """Episodes of 500 steps, which give 248 evaluated anchors each."""
        path = self.scratch / f"episodes-{count}.npz"
        data = workloads.episodes(self.pick(count, 6), self.pick(500, 30))
        return path if path.exists() else workloads.write_episodes(path, data)

    def rounds(self, contenders: Mapping[str, Callable[[], Any]], count: int) -> dict[str, Any]:
        """The seconds of each round after a warm-up. Taking turns lets drift hit all alike."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + self.pick(count, 1)):
            for name, run in contenders.items():
                start = time.perf_counter()
                jax.block_until_ready(run())
                times[name].append(time.perf_counter() - start)
        return {name: np.array(seconds[1:]) for name, seconds in times.items()}

    def time(
        self, contenders: Mapping[str, Callable[[], Any]], rounds: int = 5
    ) -> dict[str, float]:
        """The median seconds of some rounds."""
        return {
            name: statistics.median(seconds)
            for name, seconds in self.rounds(contenders, rounds).items()
        }


def measured(value: float, unit: str, better: str, **targets: float) -> dict[str, Any]:
    """One figure. `better` is "higher" or "lower"; `targets` are by JAX's name of the backend."""
    target = targets.get(jax.default_backend())
    entry = {"value": float(f"{value:.4g}"), "unit": unit, "better": better}
    if target is None:
        return entry
    return entry | {
        "target": target,
        "met": bool(value >= target if better == "higher" else value <= target),
    }


def _of_rounds(values: Any, unit: str, better: str, **targets: float) -> dict[str, Any]:
    spread = [float(f"{end:.4g}") for end in (min(values), max(values))]
    return measured(statistics.median(values), unit, better, **targets) | {"spread": spread}


def seconds_of(rounds: Sequence[float], **targets: float) -> dict[str, Any]:
    """The median of some rounds, with their lowest and highest."""
    return _of_rounds(rounds, "s", "lower", **targets)


def ratio_of(
    top: Sequence[float], bottom: Sequence[float], better: str = "higher", **targets: float
) -> dict[str, Any]:
    """The same for the ratio within each round."""
    return _of_rounds(np.divide(top, bottom), "×", better, **targets)


def milliseconds(seconds: float) -> dict[str, Any]:
    return measured(1000 * seconds, "ms", "lower")


def ratio(value: float, **targets: float) -> dict[str, Any]:
    return measured(value, "×", "higher", **targets)
