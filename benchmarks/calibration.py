"""How often intervals and shortlists hold the truth: `python -m benchmarks.calibration POOL...`.

The pool of episodes stands for the world: a model's true `full_f` is its score on all of it.
Datasets are drawn from the pool with replacement, and scored as a user's would be.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import jax
import numpy as np
from tqdm import tqdm

import opf_jax as opf
from opf_jax.commands.demo import SAMPLE
from opf_jax.data.latents import read_latents
from opf_jax.files.names import natural
from opf_jax.files.writing import write_text
from opf_jax.kernel.choices import USUAL_CHUNK, Protocol
from opf_jax.kernel.numerics.arrays import merge_leading_axes
from opf_jax.kernel.scoring import score
from opf_jax.models.latents_runner import LatentsRunner, as_episodes
from opf_jax.models.running import host_loop
from opf_jax.results.store.to_json import as_text

HORIZON = 5
TWINS = 4
_WIDTH_TRIALS = 50
Arrays = dict[str, np.ndarray]


def pool_latents(path: Path, pool: opf.Episodes, stride: int) -> Arrays:
    """A model's arrays [E, anchors, ...], so that no network runs again."""
    with tempfile.TemporaryDirectory() as folder:
        opf.export(path, pool, f"{folder}/latents.npz", horizon=HORIZON, stride=stride)
        arrays = read_latents(f"{folder}/latents.npz").arrays
        return {
            name: np.array(rows).reshape(pool.shape[0], -1, *rows.shape[1:])
            for name, rows in arrays.items()
            if "start" not in name
        }


def _plan(arrays: Arrays, rows: np.ndarray, **options: Any) -> opf.Plan:
    groups = np.arange(len(rows)).repeat(arrays["target"].shape[1])
    episodes = as_episodes(len(groups))
    return jax.device_get(
        opf.make_plan(episodes, horizon=1, controls=False, groups=groups, **options)
    )


def _scores(arrays: Arrays, rows: np.ndarray, plan: opf.Plan) -> opf.Scores:
    drawn = {name: merge_leading_axes(x[rows]) for name, x in arrays.items()}
    runner = LatentsRunner(drawn, plan.frames, USUAL_CHUNK)
    with host_loop():
        return score(runner, as_episodes(len(drawn["target"])), plan, discount=0.99)


def _twins(arrays: Arrays, rng: np.random.Generator) -> list[Arrays]:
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


class _Trials(NamedTuple):
    """One model's true metrics, and its scores on every dataset."""

    truth: dict[str, float]
    scores: list[opf.Scores]

    def holds(self, metric: str = "full_f") -> float:
        _, low, high = np.transpose([scored.metrics[metric] for scored in self.scores])
        return float(np.mean((low <= self.truth[metric]) & (self.truth[metric] <= high)))


class _Field(NamedTuple):
    """Several models' `full_f` on one dataset."""

    values: np.ndarray
    resampled: np.ndarray
    units: int | None
    all_episodes: np.ndarray | None

    @classmethod
    def of(cls, scores: tuple[opf.Scores, ...]) -> "_Field":
        pooled = [scored.all_episodes["full_f"] for scored in scores if scored.all_episodes]
        return cls(
            values=np.array([scored.metrics["full_f"].value for scored in scores]),
            resampled=np.array([scored.resampled["full_f"] for scored in scores]),
            units=scores[0].units,
            all_episodes=np.array(pooled) if pooled else None,
        )


def _across(models: list[_Trials]) -> dict[str, float]:
    """Say how often the shortlist holds the best model, and a paired interval the true gap."""
    truth = np.array([model.truth["full_f"] for model in models])
    members, gaps_held = [], []
    for field in map(_Field.of, zip(*(model.scores for model in models), strict=True)):
        members.append(opf.shortlist(*field))
        _, low, high = jax.device_get(opf.paired_difference(*field))
        best = field.values.argmin()
        true_gaps = truth - truth[best]
        gaps_held.append(np.delete((low <= true_gaps) & (true_gaps <= high), best))
    shares = np.mean(members, 0)
    return {
        "shortlist_holds_the_best": float(shares[truth.argmin()]),
        "mean_shortlist": round(float(shares.sum()), 2),
        "gaps_held": round(float(np.mean(gaps_held)), 3),
    }


def _widening(arrays: Arrays, trials: _Trials, datasets: np.ndarray, plan: opf.Plan) -> float:
    """Hold the median log width against that of resampling the evaluation half alone."""

    def width(scores: list[opf.Scores]) -> float:
        _, low, high = np.transpose([scored.metrics["full_f"] for scored in scores])
        return float(np.median(np.log(high / low)))

    plain = [
        _scores(arrays, rows, replace(plan, all_episodes=None)) for rows in datasets[:_WIDTH_TRIALS]
    ]
    return round(width(trials.scores[:_WIDTH_TRIALS]) / width(plain), 2)


def calibrate(
    pool: opf.Episodes, paths: list[Path], trials: int, size: int, stride: int
) -> dict[str, Any]:
    """Measure the coverage of intervals, shortlists and paired gaps under both protocols."""
    rng, everything = np.random.default_rng(0), np.arange(pool.shape[0])
    models = [pool_latents(path, pool, stride) for path in paths]
    models += _twins(models[-1], rng)
    whole = _plan(models[0], everything, protocol="paper", resamples=0)
    truths = [opf.scalars(_scores(arrays, everything, whole), "") for arrays in models]
    datasets = rng.choice(everything, (trials, size))
    report: dict[str, Any] = {"pool": len(everything), "episodes": size, "stride": stride}
    for protocol in get_args(Protocol):
        plan = _plan(models[0], everything[:size], protocol=protocol)
        # The paper's intervals miss by so much that fewer trials show it.
        drawn = datasets if protocol == "episode" else datasets[: max(2, trials // 4)]
        found = [
            _Trials(truth, [_scores(arrays, rows, plan) for rows in drawn])
            for arrays, truth in zip(tqdm(models, protocol, disable=None), truths, strict=True)
        ]
        named = dict(zip((path.name for path in paths), found, strict=False))
        report[protocol] = {
            "trials": len(drawn),
            "interval": {name: model.holds() for name, model in named.items()},
            "other_metrics": {
                metric: [model.holds(metric) for model in named.values()]
                for metric in found[0].scores[0].resampled
                if metric != "full_f"
            },
            "checkpoints": _across(found[: len(paths)]),
            "twins": _across(found[len(paths) :]),
        }
        if protocol == "episode":
            report[protocol]["widening"] = {
                name: _widening(arrays, model, datasets, plan)
                for arrays, (name, model) in zip(models, named.items(), strict=False)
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
    parser.add_argument("--trials", type=int, default=400)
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
