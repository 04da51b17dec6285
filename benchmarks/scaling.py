"""What ten times the work costs, on a bundled checkpoint; and the effect of lower precision."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

import opf_jax as opf
from benchmarks import workloads
from benchmarks.against_peers import sweeper
from benchmarks.harness import Bench, Measurements, measured
from opf_jax.commands.demo import SAMPLE
from opf_jax.kernel.choices import Precision

CHECKPOINT = SAMPLE / "models/step_40000.pt"
_MANTISSA_BITS = {"tf32": 10, "bfloat16": 7}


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
    sweep = sweeper(bench, resamples=bench.pick(1000, 50))
    times = bench.time(
        {"few": partial(sweep, paths[: len(paths) // 10]), "many": partial(sweep, paths)}, 2
    )
    return results | {"scaling.10x_checkpoints": _growth(times["few"], times["many"])}


def _simulated(model: opf.WorldModel, bits: int) -> opf.WorldModel:
    """The model with the inputs of every product rounded, as an accelerator rounds them."""

    def rounded(x: jax.Array) -> jax.Array:
        return jax.lax.reduce_precision(x, 8, bits)

    def intercept(call: Any, args: tuple, kwargs: dict, context: Any) -> Any:
        dense = isinstance(context.module, nn.Dense) and context.method_name == "__call__"
        return call(*(map(rounded, args) if dense else args), **kwargs)

    def wrap(function: Any) -> Any:
        def wrapped(params: Any, *args: Any) -> Any:
            with nn.intercept_methods(intercept):
                return function(
                    jax.tree.map(lambda x: rounded(x) if x.ndim == 2 else x, params), *args
                )

        return wrapped

    return replace(model, encode=wrap(model.encode), step=wrap(model.step), heads=wrap(model.heads))


def precision(bench: Bench) -> Measurements:
    """The largest relative change of `full_f` over the trained sweep, simulated on a CPU."""
    data, on_cpu = (
        workloads.episodes(*bench.pick((32, 500), (6, 30))),
        jax.default_backend() == "cpu",
    )
    loaded = [
        opf.load_model(path) for path in sorted((SAMPLE / "models").iterdir())[: bench.pick(8, 1)]
    ]

    def errors(name: Precision) -> np.ndarray:
        model = loaded[0][0]
        model = _simulated(model, _MANTISSA_BITS[name]) if on_cpu and name != "float32" else model
        plan = opf.make_plan(
            data, controls=False, resamples=0, precision="float32" if on_cpu else name
        )
        return np.array(
            [opf.evaluate(model, p, data, plan).metrics["full_f"].value for _, p in loaded]
        )

    exact = errors("float32")
    return {
        f"precision.{name}{'_simulated' * on_cpu}": measured(
            np.abs(errors(name) / exact - 1).max(), "relative", "lower"
        )
        for name in bench.pick(_MANTISSA_BITS, ["bfloat16"])
    }
