"""What ten times the work costs, on a bundled checkpoint; and the effect of lower precision."""

import time
from functools import partial
from typing import Any, get_args

import jax
import numpy as np

import opf_jax as opf
from benchmarks import workloads
from benchmarks.against_peers import SAME_WORK, sweeper
from benchmarks.harness import Bench, Measurements, measured
from opf_jax.commands.demo import SAMPLE
from opf_jax.kernel.choices import Precision
from opf_jax.models.precision import gains_from

CHECKPOINT = SAMPLE / "models/step_40000.pt"


def _growth(small: float, large: float) -> dict[str, Any]:
    return measured(large / small, "× the time", "lower", cpu=11, gpu=11)


def scaling(bench: Bench) -> Measurements:
    """Up to a million anchors and 100,000 resamples, by episode and without controls."""
    model, params = opf.load_model(CHECKPOINT)
    count, resamples = bench.pick((2017, 100_000), (40, 100))
    shapes = {"large": (count, resamples), "fewer_anchors": (count // 10 + 1, resamples)}
    shapes |= {"fewer_resamples": (count, resamples // 10)}
    seconds, results = {}, {}
    for name in bench.pick(shapes, ["large"]):
        data = jax.device_put(workloads.episodes(shapes[name][0], bench.pick(500, 10)))
        plan = partial(opf.make_plan, data, resamples=shapes[name][1], controls=False)
        program = jax.jit(opf.evaluate).lower(model, params, data, plan()).compile()
        start = time.perf_counter()
        scores = jax.block_until_ready(program(model, params, data, plan()))
        seconds[name] = time.perf_counter() - start
        assert np.isfinite(scores.metrics["full_f"]).all()
        sizes = {"data": data, "plan": plan(), "scores": scores}
        held = {key: sum(x.nbytes for x in jax.tree.leaves(tree)) for key, tree in sizes.items()}
        held["working"] = program.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
        results[f"scaling.{name}.time"] = measured(seconds[name], "s", "lower")
        results |= {
            f"scaling.{name}.{key}": measured(x / 1e6, "MB", "lower") for key, x in held.items()
        }
    for what in bench.pick(("anchors", "resamples"), ()):
        results[f"scaling.10x_{what}"] = _growth(seconds[f"fewer_{what}"], seconds["large"])
    paths = [bench.checkpoint("1M", seed) for seed in range(bench.pick(40, 10))]
    sweep = sweeper(bench, bench.episodes(), **SAME_WORK, resamples=bench.pick(1000, 50))
    times = bench.time(
        {"few": partial(sweep, paths[: len(paths) // 10]), "many": partial(sweep, paths)}, 2
    )
    return results | {"scaling.10x_checkpoints": _growth(times["few"], times["many"])}


def precision(bench: Bench) -> Measurements:
    """The largest relative change of `full_f` over the trained sweep, where the device has it."""
    data = workloads.episodes(*bench.pick((32, 500), (6, 30)))
    paths = sorted((SAMPLE / "models").iterdir())[: bench.pick(8, 1)]
    loaded = [opf.load_model(path) for path in paths]

    def errors(name: Precision) -> np.ndarray:
        plan = opf.make_plan(data, controls=False, resamples=0, precision=name)
        return np.array(
            [opf.evaluate(*pair, data, plan).metrics["full_f"].value for pair in loaded]
        )

    exact = errors("float32")
    return {
        f"precision.{name}": measured(np.abs(errors(name) / exact - 1).max(), "relative", "lower")
        for name in get_args(Precision)
        if gains_from(name)
    }
