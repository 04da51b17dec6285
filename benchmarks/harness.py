"""What the cases share: their scale, a clock, and the record of a measurement."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks import workloads

Measurements = dict[str, dict[str, Any]]


class Bench(NamedTuple):
    """A run's scratch folder. A `smoke` run does everything at a size that only shows it works."""

    scratch: Path
    smoke: bool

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

    def episodes(self) -> Path:
        """The reference data: six episodes of 500 steps, for 1488 evaluated anchors."""
        data = workloads.episodes(6, self.pick(500, 30))
        return workloads.write_episodes(self.scratch / "episodes.npz", data)

    def time(
        self, contenders: Mapping[str, Callable[[], Any]], rounds: int = 5
    ) -> dict[str, float]:
        """Median seconds after a warm-up. Contenders take turns, so that drift hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + self.pick(rounds, 1)):
            for name, run in contenders.items():
                start = time.perf_counter()
                jax.block_until_ready(run())
                times[name].append(time.perf_counter() - start)
        return {name: statistics.median(own[1:]) for name, own in times.items()}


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


def milliseconds(seconds: float) -> dict[str, Any]:
    return measured(1000 * seconds, "ms", "lower")


def ratio(value: float, **targets: float) -> dict[str, Any]:
    return measured(value, "×", "higher", **targets)
