"""A random DreamerV3 of the default size, scored from its log folder as a whole process."""

import math
import pickle
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import yaml

from benchmarks.harness import Bench, Measurements, measured
from benchmarks.processes import run_module
from benchmarks.throughput import matrix_rate, products
from opf_jax import evaluate, load_episodes, load_model, make_plan

ACTIONS, OBSERVED, BLOCKS, VARIABLES, BINS = 6, 24, 8, 32, 255
MULTIPLES = [2, 3, 4, 4]


class Preset(NamedTuple):
    deter: int
    hidden: int
    classes: int  # This is the depth of the image encoder too.


def _settings(preset: Preset) -> dict[str, Any]:
    style = {"act": "silu", "norm": "rms"}
    stack = style | {"units": preset.hidden, "layers": 3}
    two_hot = {"output": "symexp_twohot", "bins": BINS}
    images = {"depth": preset.classes, "mults": MULTIPLES, "kernel": 5}
    core = preset._asdict() | {"stoch": VARIABLES, "blocks": BLOCKS, "unimix": 0.01}
    core |= {"imglayers": 2, "obslayers": 1, "dynlayers": 1, "absolute": False}
    switches = {"symlog": True, "strided": False, "outer": False}
    agent = {
        "dyn": {"typ": "rssm", "rssm": style | core},
        "enc": {"typ": "simple", "simple": stack | images | switches},
        "rewhead": stack | two_hot | {"layers": 1},
        "conhead": stack | {"layers": 1, "output": "binary"},
        "value": stack | two_hot,
        "policy": stack | {"minstd": 0.1, "maxstd": 1.0},
        "policy_dist_cont": "bounded_normal",
        "valnorm": {"impl": "none"},
        "contdisc": True,
        "horizon": 333,
    }
    return {
        "agent": agent,
        "task": "dmc_walker_walk",
        "env": {"dmc": {"size": [64, 64], "camera": -1}},
    }


def _weights(preset: Preset, reads_images: bool) -> dict[str, np.ndarray]:
    """Draw the weights under upstream's names. The decoder is one matrix of about its size."""
    rng, weights = np.random.default_rng(0), {}
    deter, hidden, classes = preset
    sampled, block = VARIABLES * classes, deter // BLOCKS

    def add(name: str, *shape: int, outputs: int = 0, norm: str = "") -> None:
        inputs = shape[-2] * (math.prod(shape[:2]) if len(shape) == 4 else 1)
        weights[f"{name}/kernel"] = rng.standard_normal(shape, np.float32) / math.sqrt(inputs)
        weights[f"{name}/bias"] = np.zeros(outputs or shape[-1], np.float32)
        if norm:
            weights[f"{norm}/scale"] = np.ones(outputs or shape[-1], np.float32)

    def layer(name: str, *shape: int, outputs: int = 0) -> None:
        add(name, *shape, outputs=outputs, norm=f"{name}norm")

    depths = [3, *(classes * multiple for multiple in MULTIPLES)]
    for index in range(4 if reads_images else 3):
        if reads_images:
            layer(f"enc/cnn{index}", 5, 5, *depths[index : index + 2])
        else:
            layer(f"enc/mlp{index}", hidden if index else OBSERVED, hidden)
    token = 16 * depths[-1] if reads_images else hidden
    inputs = {"dynin0": deter, "dynin1": sampled, "dynin2": ACTIONS, "obs0": deter + token}
    for name, width in (inputs | {"prior0": deter, "prior1": hidden}).items():
        layer(f"dyn/{name}", width, hidden)
    layer("dyn/dynhid0", BLOCKS, block + 3 * hidden, block, outputs=deter)
    add("dyn/dyngru", BLOCKS, block, 3 * block, outputs=3 * deter)
    for head, count in {"rew": 1, "con": 1, "val": 3, "slowval": 3, "pol": 3}.items():
        for index in range(count):
            width = hidden if index else deter + sampled
            add(f"{head}/mlp/linear{index}", width, hidden, norm=f"{head}/mlp/norm{index}")
    outputs = {"dyn/obslogit": sampled, "dyn/priorlogit": sampled, "con/head/logit": 1}
    outputs |= {f"{head}/head/logits": BINS for head in ("rew", "val", "slowval")}
    outputs |= {f"pol/head/action/{part}": ACTIONS for part in ("mean", "stddev")}
    outputs |= {"dec/sp0": 3 * deter} if reads_images else {"dec/vec/state/pred": OBSERVED}
    for name, width in outputs.items():
        add(name, hidden, width)
    return weights


def _write_run(folder: Path, preset: Preset, reads_images: bool) -> Path:
    save = folder / "ckpt/20260101T000000F000000"
    save.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(_settings(preset)))
    weights = _weights(preset, reads_images)
    moments = {f"opt/{i}/{name}": np.zeros_like(x) for i in range(2) for name, x in weights.items()}
    with (save / "agent.pkl").open("wb") as stream:
        pickle.dump({"params": weights | moments, "counters": {"updates": 1}}, stream, protocol=4)
    (save / "done").touch()
    return folder


def _write_episodes(path: Path, count: int, steps: int, reads_images: bool) -> Path:
    rng = np.random.default_rng(0)
    arrays: dict[str, Any] = {"action": rng.uniform(-1, 1, (count, steps, ACTIONS))}
    arrays["reward"] = rng.random((count, steps))
    if reads_images:
        arrays["pixels"] = rng.integers(256, size=(count, steps + 1, 64, 64, 3), dtype=np.uint8)
    else:
        arrays["obs"] = rng.normal(size=(count, steps + 1, OBSERVED))
    np.savez(path, **arrays)
    return path


def _work(run: Path, file: Path) -> float:
    """Count the floating-point operations of a score's products and convolutions."""
    with warnings.catch_warnings(action="ignore"):
        model, params = load_model(run)
        episodes = jax.tree.map(np.asarray, load_episodes(file))
    program = jax.make_jaxpr(partial(evaluate, model))(params, episodes, make_plan(episodes))
    return float(sum(repeats * flops for repeats, flops in products(program)))


def dreamer(bench: Bench) -> Measurements:
    """Score the 200m preset on 16 episodes of 250 steps, from vectors and from frames."""
    preset = bench.pick(Preset(deter=8192, hidden=1024, classes=64), Preset(16, 8, 2))
    results = Measurements()
    for name, reads_images in bench.pick(
        {"vectors": False, "frames": True}, {"frames": True}
    ).items():
        run = _write_run(bench.scratch / f"dreamer-{name}", preset, reads_images)
        shape = (bench.pick(16, 2), bench.pick(250, 8))
        episodes = _write_episodes(run / "episodes.npz", shape[0], shape[1], reads_images)
        work = _work(run, episodes)
        score = partial(run_module, "opf_jax", "score", run, "--episodes", episodes)
        runs = [score(cache=run / "cache") for _ in range(bench.pick(2, 1))]
        cold, warm = runs[0].whole, runs[-1].whole
        rate = matrix_rate(bench)
        results |= {
            f"dreamer_{name}.cold": measured(cold, "s", "lower"),
            f"dreamer_{name}.warm": measured(warm, "s", "lower"),
            f"dreamer_{name}.peak": measured(max(x.peak_gb for x in runs), "GB", "lower", cpu=4),
            f"dreamer_{name}.work": measured(work / 1e9, "GFLOP", "lower"),
            f"dreamer_{name}.matrix_rate": measured(rate / 1e9, "GFLOP/s", "higher"),
            f"dreamer_{name}.share": measured(100 * work / warm / rate, "%", "higher"),
        }
        next(run.glob("ckpt/*/agent.pkl")).unlink()
    return results
