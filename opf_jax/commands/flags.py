"""The caveats that a score needs, so that no misleading number looks clean."""

from collections.abc import Iterator, Sequence

import numpy as np

from opf_jax.errors import Flag, listed
from opf_jax.kernel.functionals import GOOD_R2, HEADS
from opf_jax.kernel.pca import DIRECTIONS
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.kernel.probes import GRIDS
from opf_jax.kernel.scores import ProbeScores, Scores, Status

FEW_EPISODES = 10
IGNORED_ACTIONS = 1.05  # shuffled actions raise the error by less than this factor
SHIFTED = 0.85  # a shifted row lowers the one-step squared error below this share
NO_SKILL = ("worse_than_mean", "no_better_than_persistence")


def status_flag(status: Status) -> Flag | None:
    """Why there is no score, by the earliest cause."""
    for finite, where in (
        (status.finite_weights, "weights hold"),
        (status.finite_latents, "encoder gives"),
        (status.finite_rollout, "rollout reaches"),
        (status.finite_functionals, "heads or probes give"),
    ):
        if not finite:
            return Flag("non_finite", f"No score: the model's {where} NaN or inf.")
    if status.collapsed:
        return Flag("collapsed", "No score: the encoder has collapsed to a constant latent.")
    return None


def _functional_flags(scores: Scores) -> Iterator[Flag]:
    for head in HEADS:
        if head in scores.functionals and np.isnan(scores.functionals[head]).all():
            yield Flag(
                "constant_functional",
                f"The {head} head is constant on these episodes, so it is left out of every F "
                "and has no error of its own.",
            )
    directions = scores.functionals["geometry"]
    if (kept := np.isfinite(directions).sum()) < len(directions):
        yield Flag(
            "low_rank",
            f"Only {kept} of the top {DIRECTIONS} principal directions rise above numerical noise, "
            "and only those are scored.",
        )


def _skill_flags(scores: Scores) -> Iterator[Flag]:
    value = {name: estimate.value for name, estimate in scores.metrics.items()}
    for name in [name for name in ("full_f", "shared_f") if name in value]:
        tail = "the order among such models means nothing."
        if value[name] >= 1:
            yield Flag(
                NO_SKILL[0], f"{name} is 1 or more, no better than predicting the mean; {tail}"
            )
        if value[name] >= value.get(f"persistence.{name}", np.nan):
            yield Flag(NO_SKILL[1], f"{name} is no better than predicting no change; {tail}")
    if value.get("shuffled_actions.full_f", np.nan) < IGNORED_ACTIONS * value["full_f"]:
        message = "The error barely changes under another anchor's actions: the model ignores them."
        yield Flag("ignores_actions", message)


def _data_flags(scores: Scores, numbers: Sequence[object]) -> Iterator[Flag]:
    for field, errors in scores.alignment.items():
        if errors.min() < SHIFTED * errors[1]:
            later, gain = errors.argmin() == 2, 1 - errors.min() / errors[1]
            yield Flag(
                f"shifted_{field}s",
                f"The data look shifted by a row: the one-step error is {gain:.0%} "
                f"lower with the {field} of the {'next' if later else 'previous'} row. Try "
                f"--{field}-alignment {'arriving' if later else 'leaving'}.",
            )
    limit = max(1 / 3, 3 / len(scores.episodes))
    what, shares = max(scores.episode_shares.items(), key=lambda x: np.nan_to_num(x[1]).max())
    if shares.max() > limit:
        subject = "the squared error" if what == "error" else f"the {what} head's variance"
        yield Flag(
            "dominant_episode",
            f"Episode {numbers[int(scores.episodes[shares.argmax()])]} "
            f"alone carries {shares.max():.0%} "
            f"of {subject}, so the interval is less reliable.",
        )


def sample_flags(evaluated: int, total: int, protocol: str) -> Iterator[Flag]:
    """For `evaluated` episodes with evaluation anchors, of `total` with any anchors."""
    if protocol == "episode" and total < MIN_EPISODES:
        yield Flag(
            "no_interval",
            f"With fewer than {MIN_EPISODES} episodes, anchors are split instead "
            "and there is no interval.",
        )
    elif evaluated < FEW_EPISODES:
        yield Flag(
            "few_episodes",
            f"Only {evaluated} episodes are evaluated on; with fewer than {FEW_EPISODES}, "
            "intervals are unreliable.",
        )


def _probe_flags(probes: ProbeScores, kind: str, names: Sequence[str]) -> Iterator[Flag]:
    def which(mask: np.ndarray) -> str:
        return listed([name for name, hit in zip(names, mask, strict=True) if hit], 8)

    used = np.isfinite(probes.squared_errors[""][0])
    if not used.all():
        yield Flag("constant_observable", f"These are constant and have no probe: {which(~used)}.")
    if (poor := used & ~(probes.r2 >= GOOD_R2)).any():
        yield Flag(
            "poor_probe",
            f"{poor.sum()} of {used.sum()} probes have R² below {GOOD_R2}, so shared_f says little "
            f"about those observables: {which(poor)}.",
        )
    if (edge := used & np.isin(probes.strength, GRIDS[kind][[0, -1]])).any():
        yield Flag("probe_grid_edge", f"The penalty sits at an end of its grid for {which(edge)}.")
    if not probes.converged:
        yield Flag("probe_not_converged", "The MLP probe was still improving at its last step.")


def score_flags(
    scores: Scores, numbers: Sequence[object], probe: str | None, observables: Sequence[str]
) -> list[Flag]:
    """The flags of scores on the host; `numbers` label the episodes."""
    if cause := status_flag(scores.status):
        return [cause]
    flags = [*_functional_flags(scores), *_skill_flags(scores), *_data_flags(scores, numbers)]
    if scores.probes and probe:
        flags += _probe_flags(scores.probes, probe, observables)
    return flags
