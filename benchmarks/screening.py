"""Hold screened sweeps against full ones, on many splits of the bundled episodes.

Each checkpoint's networks run once, on every anchor. A round's `full_f` and its resamples are then
worked out from those readings in NumPy, which is checked against the kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.workloads import Size, write_checkpoint
from opf_jax.commands.demo import SAMPLE
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.models import Models
from opf_jax.jobs.running import anchor_latents
from opf_jax.jobs.score import Scoring, score_checkpoint, scoring_on, thinned
from opf_jax.jobs.screen import Rounds, ScoreSome, Screening
from opf_jax.kernel.anchors import anchor_starts
from opf_jax.kernel.numerics.pca import DIRECTIONS
from opf_jax.kernel.plan import Plan
from opf_jax.options import Options
from opf_jax.results.across.ranking import members_of, rank, stack_all_episodes, stack_samples
from opf_jax.results.records.checkpoint import CheckpointResult, Scored, as_estimate

_NEAR_TIES = 24
_RANDOM = 100
_SMALL = Size(64, 64, 64, 2, 2)
_LEADING = 32
_HEADS = 2
Rule = Callable[[Scoring, Sequence[str], ScoreSome], Screening]


def write_fields(scratch: Path) -> dict[str, Path]:
    """Return the folders of the bundled checkpoints, of noisy copies, and of random checkpoints."""
    (near_ties := scratch / "near_ties").mkdir()
    state = torch.load(SAMPLE / "models/step_40000.pt")["model"]
    torch.manual_seed(0)
    for number in range(_NEAR_TIES):
        noisy = {
            name: weights * (1 + 0.01 * torch.randn_like(weights))
            for name, weights in state.items()
            if name.startswith("_dynamics")
        }
        torch.save({"model": state | noisy}, near_ties / f"twin_{number}.pt")
    (random := scratch / "random").mkdir()
    for number in range(_RANDOM):
        write_checkpoint(random / f"random_{number}.pt", _SMALL, number)
    return {"bundled": SAMPLE / "models", "near_ties": near_ties, "random": random}


class Readings(NamedTuple):
    """The latent, the reward and the value [E, anchors, D+2] at the end of every anchor."""

    true: np.ndarray  # centred
    error: np.ndarray

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], episodes: int) -> "Readings":
        true, predicted = (
            np.column_stack([arrays[side], arrays[f"reward_{side}"], arrays[f"value_{side}"]])
            for side in ("target", "predicted")
        )
        shape = (episodes, -1, true.shape[1])
        return cls((true - true.mean(0)).reshape(shape), (predicted - true).reshape(shape))


def _widest(covariances: np.ndarray, count: int) -> np.ndarray:
    return np.linalg.eigh(covariances)[1][..., -count:]


def _moments(rows: np.ndarray, unit: np.ndarray, units: int) -> np.ndarray:
    """Return each unit's count, sums and sums of products [U, 1+K, 1+K] of some rows [N, K]."""
    rows = np.column_stack([np.ones_like(rows[:, 0]), rows])
    return np.stack([rows[unit == number].T @ rows[unit == number] for number in range(units)])


def _covariance(moments: np.ndarray) -> np.ndarray:
    means = moments / moments[..., :1, :1]
    return means[..., 1:, 1:] - means[..., 1:, :1] * means[..., :1, 1:]


def full_f(readings: Readings, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Return `full_f` and its resamples on the evaluation half, and on all episodes."""
    assert plan.all_episodes is not None
    half, units, anchors = plan.num_units, plan.num_all_units, plan.rolled_out

    def latents_at(ends: np.ndarray) -> np.ndarray:
        return readings.true[plan.frames.at(ends).later(-plan.horizon)][:, :-_HEADS]

    leading = _widest(np.cov(latents_at(plan.fit).T, dtype=np.float32), _LEADING)
    spread = _moments(latents_at(plan.all_episodes.end) @ leading, plan.all_episodes.unit, units)
    refitted = np.tensordot(plan.all_episodes.refit_counts, spread[half:], 1)

    def by_unit(table: np.ndarray) -> np.ndarray:
        rows = table[plan.frames.at(anchors.start)]
        rows = np.column_stack([rows[:, :-_HEADS] @ leading, rows[:, -_HEADS:]])
        weights = np.bincount(anchors.unit, anchors.weight) / np.bincount(anchors.unit)
        return _moments(rows, anchors.unit, units) * weights[:, None, None]

    true, error = by_unit(readings.true), by_unit(readings.error)

    def along(directions: np.ndarray, counts: np.ndarray) -> np.ndarray:
        functionals = np.zeros((_LEADING + _HEADS, DIRECTIONS + _HEADS))
        functionals[:_LEADING, :DIRECTIONS] = directions
        functionals[_LEADING:, DIRECTIONS:] = np.eye(_HEADS)
        drawn = np.vstack([np.ones(counts.shape[1]), counts])
        used = slice(counts.shape[1])
        total = drawn @ true[used, 0, :1]

        def mean_square(moments: np.ndarray) -> np.ndarray:
            return drawn @ (moments[used, 1:, 1:] @ functionals * functionals).sum(1) / total

        variance = mean_square(true) - (drawn @ true[used, 0, 1:] @ functionals / total) ** 2
        return np.sqrt((mean_square(error) / variance).mean(1))

    refits = _widest(_covariance(refitted), DIRECTIONS)
    moved = np.log([along(directions, plan.counts[:0])[0] for directions in refits])
    factors = np.exp((moved - moved.mean()) * np.sqrt(len(moved) / (len(moved) - 1)))
    evaluated = along(np.eye(_LEADING)[:, -DIRECTIONS:], plan.counts)
    on_all = along(_widest(_covariance(spread.sum(0)), DIRECTIONS), plan.all_episodes.counts)
    for samples in (evaluated, on_all):
        samples[1:] *= factors[np.arange(1, len(samples)) % len(factors)]
    return evaluated.astype(np.float32), on_all.astype(np.float32)


def read_field(folder: Path) -> tuple[list[Readings], Scored]:
    """Return each checkpoint's readings, and the kernel's score of the first in one round."""
    options = Options(controls=False)
    scoring = scoring_on(SAMPLE / "episodes.npz", options)
    recording, refs = scoring.recording, Models(options).many(folder)
    assert recording is not None
    read = partial(
        anchor_latents,
        recording=recording,
        starts=anchor_starts(recording.episodes, options.horizon),
        horizon=options.horizon,
        seed=0,
        chunk=None,
        precision="float32",
    )
    field = [Readings.of(read(ref.load(recording)), len(recording.numbers)) for ref in refs]
    # As a round, but not marked as one, so that it is scored in float32.
    one_round = replace(thinned(scoring, 16), thinning=1)
    scored = score_checkpoint(one_round, refs[0], Cache(), SharedDevice())
    expected = scored.samples["full_f"], scored.all_episodes["full_f"]
    np.testing.assert_allclose(full_f(field[0], one_round.plan), expected, rtol=2e-3)
    return field, scored


def in_rounds(scoring: Scoring, names: Sequence[str], score: ScoreSome) -> Screening:
    return Rounds(scoring, names, score).finish()


def in_one_round(scoring: Scoring, names: Sequence[str], score: ScoreSome) -> Screening:
    """Score all on every 19th anchor, and the best ten of a cautious shortlist in full."""
    outcomes: Any = list(
        score(scoring.read(replace(scoring.options, stride=19)), range(len(names)))
    )
    evaluated = np.stack([scores.samples["full_f"] for scores in outcomes])
    on_all = np.stack([scores.all_episodes["full_f"] for scores in outcomes])
    evaluated, on_all = (x[:, :1] * (x / x[:, :1]) ** 1.5 for x in (evaluated, on_all))
    kept = members_of(evaluated, scoring.design.units, on_all)
    leaders = sorted(kept, key=lambda index: evaluated[index, 0])[:10]
    screened: Any = ["kept" if index in kept else "dropped" for index in range(len(names))]
    for index, scores in zip(leaders, score(scoring, leaders), strict=True):
        outcomes[index], screened[index] = scores, None
    return Screening(outcomes, screened)


def one_trial(field: list[Readings], example: Scored, seed: int) -> dict[str, dict[str, float]]:
    """Screen a field by each rule on one split, and compare the result with the full sweep's."""
    scoring = scoring_on(SAMPLE / "episodes.npz", Options(seed=seed, controls=False))
    names = [str(index) for index in range(len(field))]

    def scored(plan: Plan, index: int) -> Scored:
        samples, on_all = full_f(field[index], plan)
        return replace(
            example,
            metrics={"full_f": as_estimate(samples[0], np.nan, np.nan)},
            samples={"full_f": samples},
            all_episodes={"full_f": on_all},
            evaluated_anchors=plan.num_evaluated,
        )

    in_full = [scored(scoring.plan, index) for index in range(len(field))]
    values = np.array([scores.samples["full_f"][0] for scores in in_full])
    true_best = np.argmin([scores.all_episodes["full_f"][0] for scores in in_full])

    def judged(rule: Rule) -> dict[str, float]:
        rolled_out = []

        def score(this_round: Scoring, positions: Sequence[int]) -> list[Scored]:
            rolled_out.append(len(positions) * len(this_round.plan.rolled_out.start))
            if this_round is scoring:
                return [in_full[index] for index in positions]
            return [scored(this_round.plan, index) for index in positions]

        outcomes: Any
        outcomes, screened = rule(scoring, names, score)
        rows = [
            CheckpointResult(name=name, scored=outcome, screened=how)
            for name, outcome, how in zip(names, outcomes, screened, strict=True)
        ]
        samples = stack_samples(rows), stack_all_episodes(rows)
        ranking = rank(rows, *samples, "full_f", scoring.design.units)
        assert ranking.shortlist is not None
        return {
            "winner_changed": ranking.order[0] != values.argmin(),
            "winner_dropped": values.argmin() not in ranking.shortlist,
            "true_best_dropped": true_best not in ranking.shortlist,
            "shortlist_size": len(ranking.shortlist),
            "scored_in_full": screened.count(None),
            "share_of_rollouts": sum(rolled_out) / len(field) / len(scoring.plan.rolled_out.start),
        }

    return {"in_rounds": judged(in_rounds), "in_one_round": judged(in_one_round)}


def screening(folder: Path, trials: int) -> dict[str, Any]:
    """Return each rule's mean of each figure over some splits."""
    field, example = read_field(folder)
    return means_of([one_trial(field, example, seed) for seed in range(trials)])


def means_of(trials: Sequence[dict[str, dict[str, float]]]) -> dict[str, Any]:
    def mean(rule: str, figure: str) -> float:
        return round(float(np.mean([trial[rule][figure] for trial in trials])), 3)

    means = {rule: {name: mean(rule, name) for name in trials[0][rule]} for rule in trials[0]}
    return {"trials": len(trials), **means}
