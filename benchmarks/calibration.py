"""How often intervals and shortlists hold the truth: `python -m benchmarks.calibration POOL...`.

The pool of episodes stands for the world: a model's true `full_f` is its score on all of it.
Datasets are drawn from the pool with replacement, and scored as a user's would be.
"""

import argparse
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from tqdm import trange

import opf_jax as opf
from opf_jax.commands.demo import SAMPLE
from opf_jax.files.names import natural
from opf_jax.files.writing import write_text
from opf_jax.kernel.anchor_latents import LATENTS, place_anchors
from opf_jax.kernel.choices import Protocol
from opf_jax.kernel.latents import REPLAY, as_episodes
from opf_jax.kernel.plan import anchor_starts
from opf_jax.kernel.running import ask
from opf_jax.kernel.subject import Work
from opf_jax.results.to_json import as_text

HORIZON = 5
TWINS = 4


def pool_latents(path: Path, pool: opf.Episodes, stride: int) -> dict[str, np.ndarray]:
    """A model's arrays [E, anchors, ...], so that no network runs again."""
    model, params = opf.load_model(path)
    anchors = place_anchors(pool, anchor_starts(pool, HORIZON, stride), horizon=HORIZON)
    arrays = ask(LATENTS, model, params, pool, anchors, Work(512, "float32"))
    return {
        k: np.reshape(x, (pool.shape[0], -1, *x.shape[1:]))
        for k, x in jax.device_get(arrays).items()
        if "start" not in k
    }


def _posed(arrays: dict[str, np.ndarray], rows: np.ndarray) -> opf.Episodes:
    return as_episodes({name: x[rows].reshape(-1, *x.shape[2:]) for name, x in arrays.items()})


def _plan(arrays: dict[str, np.ndarray], rows: np.ndarray, **options: Any) -> opf.Plan:
    groups = np.arange(len(rows)).repeat(arrays["target"].shape[1])
    return opf.make_plan(_posed(arrays, rows), horizon=1, controls=False, groups=groups, **options)


def _score(
    arrays: dict[str, np.ndarray], rows: np.ndarray, plan: opf.Plan
) -> tuple[Any, np.ndarray]:
    scores = jax.device_get(opf.evaluate(REPLAY, None, _posed(arrays, rows), plan))
    return scores.metrics["full_f"], scores.resampled["full_f"]


def _twins(arrays: dict[str, np.ndarray], rng: np.random.Generator) -> list[dict[str, np.ndarray]]:
    """Models that are all but equally good: this one, with each episode's errors scaled at random.

    Trained checkpoints differ so clearly that any shortlist holds the best. These test the level.
    """
    twins = []
    for _ in range(TWINS):
        scale, twin = rng.lognormal(0, 0.1, len(arrays["target"])).astype("f"), dict(arrays)
        for name in [name for name in arrays if name.endswith("predicted")]:
            target = arrays[name.replace("predicted", "target")]
            twin[name] = target + (scale * (arrays[name] - target).T).T
        twins.append(twin)
    return twins


def calibrate(
    pool: opf.Episodes, paths: list[Path], trials: int, size: int, stride: int
) -> dict[str, Any]:
    """Coverage by protocol: of each model's interval, and of the true best by the shortlist."""
    rng, everything = np.random.default_rng(0), np.arange(pool.shape[0])
    models = [pool_latents(path, pool, stride) for path in paths]
    models += _twins(models[-1], rng)
    whole = _plan(models[0], everything, protocol="paper", resamples=0)
    truth = np.array([_score(arrays, everything, whole)[0].value for arrays in models])
    fields = {"checkpoints": slice(len(paths)), "twins": slice(len(paths), None)}
    report: dict[str, Any] = {
        "pool": pool.shape[0],
        "episodes": size,
        "stride": stride,
        "trials": trials,
    }
    for protocol in get_args(Protocol):
        plan = _plan(models[0], everything[:size], protocol=protocol)
        units = size - size // 2 if protocol == "episode" else None
        covered, listed = [], {name: list[np.ndarray]() for name in fields}
        for _ in trange(trials, desc=protocol, disable=None):
            rows = rng.choice(everything, size)
            estimates, draws = map(
                np.array, zip(*(_score(x, rows, plan) for x in models), strict=True)
            )
            covered.append((estimates[:, 1] <= truth) & (truth <= estimates[:, 2]))
            for name, field in fields.items():
                listed[name].append(
                    np.asarray(opf.shortlist(estimates[field, 0], draws[field], units))
                )
        report[protocol] = {
            "interval": dict(
                zip((p.name for p in paths), np.mean(covered, 0).tolist(), strict=False)
            )
        }
        for name, field in fields.items():
            shares = np.mean(listed[name], 0)
            report[protocol][f"shortlist_of_{name}"] = {
                "holds_the_best": float(shares[truth[field].argmin()]),
                "mean_size": round(float(shares.sum()), 2),
            }
    return report


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pools", nargs="+", help="cheetah-run episode files from `opf collect`, of one length"
    )
    parser.add_argument(
        "--checkpoints", nargs="+", type=Path, default=list((SAMPLE / "models").iterdir())
    )
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--episodes", type=int, default=32, help="in each dataset")
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args(argv)
    pool = jax.tree.map(
        lambda *x: np.concatenate(x),
        *(opf.load_episodes(p)._replace(pixels=None) for p in args.pools),
    )
    paths = sorted(args.checkpoints, key=lambda path: natural(path.name))
    text = as_text({"format": 1} | calibrate(pool, paths, args.trials, args.episodes, args.stride))
    print(text)
    if args.out:
        write_text(args.out, text + "\n")


if __name__ == "__main__":
    main()
