"""The caveats on a score, so that no misleading number looks clean. This needs only JAX."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np

from opf_jax.errors import Flag, InputError, listed
from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.functionals import GOOD_R2
from opf_jax.kernel.numerics.pca import DIRECTIONS
from opf_jax.kernel.numerics.probes import GRIDS
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.kernel.resets import jump_offset
from opf_jax.kernel.sampling import CENTRAL
from opf_jax.kernel.scores import Design, Jumps, ProbeScores, Scores, Status, actual_design
from opf_jax.kernel.statistics.bootstrap import Estimate, percentile_interval
from opf_jax.results.words.numbers import shown

FEW_EPISODES = 10
IGNORED_ACTIONS = 1.05  # Shuffled actions must raise the error by at least this factor.
SHIFTED = 0.85  # A neighbouring row must lower the one-step squared error below this share.
PLAINLY_SHIFTED = 0.25  # the same share, where no setting would take that row
FEW_RESAMPLES = 100
CALIBRATED = (0.8, 0.97)  # A coverage outside these is flagged, unless it may be chance.
MENDED = 0.5  # Another sign or scale must lower the reward's error below this share.
SCALED = 1.5  # A reward is on another scale if it is off by more than this factor.
_MISFITS_OF_REWARDS = ("foreign_rewards", "shifted_rewards")
_HEADLINES = ("full_f", "shared_f", "custom_f")


@dataclass(frozen=True, kw_only=True)
class Described:
    """What is known of the data that some scores were measured on.

    Attributes:
        episodes: The label of each episode, if that is not its number.
        observables: The name of each observable.
        alignment: How the file's "action" and "reward" were read, if a setting can change that.
    """

    episodes: Sequence[object] | None = None
    observables: Sequence[str]
    alignment: Mapping[str, str] = field(default_factory=dict)

    def labels(self, scores: Scores) -> list[object]:
        """Label the episodes that were evaluated on."""
        numbers = [int(number) for number in scores.episodes if number >= 0]
        return [self.episodes[n] for n in numbers] if self.episodes else list(numbers)


def status_flag(status: Status) -> Flag | None:
    """Return the flag for the earliest cause of there being no score, if any."""
    if status.ok:
        return None
    if not status.enough_episodes:
        message = "No score: a split needs two episodes that each last longer than the horizon."
        return Flag("too_few_episodes", message)
    if not status.matches_plan:
        message = "No score: the plan was made for episodes of other lengths; make a new one."
        return Flag("plan_mismatch", message)
    if status.finite_latents & status.finite_rollout & status.finite_functionals:
        return Flag("collapsed", "No score: the encoder has collapsed to a constant latent.")
    if not status.finite_latents:
        cause = "encoder gives"
    elif not status.finite_rollout:
        cause = "rollout reaches"
    else:
        cause = "heads or probes give"
    weights = "" if status.finite_weights else " Its weights hold NaN or inf too."
    return Flag("non_finite", f"No score: the model's {cause} NaN or inf.{weights}")


def skill_flags(
    metrics: Mapping[str, Estimate], name: str, samples: int | None = None
) -> list[Flag]:
    """Flag an operator error that is no better than that of a trivial predictor.

    The mean of N calibrated `samples` has 1 + 1/N times the squared error of the true mean.
    """
    flags, error = [], metrics[name].value
    is_narrow = "coverage" in metrics and metrics["coverage"].value < CALIBRATED[0]
    if samples and not is_narrow:
        error = error / math.sqrt(1 + 1 / samples)
    consequence = "the order of such errors means nothing."
    if error >= 1:
        message = f"{name} is 1 or more, no better than predicting the mean; {consequence}"
        flags.append(Flag("worse_than_mean", message))
    persistence = metrics.get(f"persistence.{name}")
    if persistence is not None and error >= persistence.value:
        message = f"{name} is no better than predicting no change; {consequence}"
        flags.append(Flag("no_better_than_persistence", message))
    return flags


def _functional_flags(scores: Scores) -> Iterator[Flag]:
    for name, errors in scores.functionals.items():
        if name in ("geometry", "probes") or not np.isnan(errors).all():
            continue
        what = f"The {name} head" if name in HEADS else f"The functional {name}"
        yield Flag(
            "constant_functional",
            f"{what} is constant on these episodes, so it is left out of every F and has no "
            "error of its own.",
        )
    directions = scores.functionals["geometry"]
    kept = np.isfinite(directions).sum()
    if kept < len(directions):
        yield Flag(
            "low_rank",
            f"Only {kept} of the top {DIRECTIONS} principal directions rise above numerical noise, "
            "and only those are scored.",
        )
    if scores.is_rank_estimated:
        message = "The latent is wide, so effective_rank is estimated, and may be 15% too high."
        yield Flag("estimated_rank", message)


def _samples(scores: Scores) -> int | None:
    return scores.design.samples if scores.design else None


def _sampling_flags(scores: Scores) -> Iterator[Flag]:
    if _samples(scores) == 1:
        yield Flag(
            "one_sample",
            "The model samples, and one sample of each rollout was scored. That counts its spread "
            "as error, and so favours an overconfident model. Add --samples 32 to judge it fairly.",
        )
    if "coverage" not in scores.metrics:
        return
    value, low, high = scores.metrics["coverage"]
    held = f"The central {CENTRAL:.0%} of the samples hold {value:.0%} of the true values"
    if value < CALIBRATED[0] and not high >= CENTRAL:
        yield Flag("overconfident", f"{held}: they spread too little for the model's errors.")
    if value > CALIBRATED[1] and not low <= CENTRAL:
        yield Flag("underconfident", f"{held}: they spread more than the real outcomes do.")


def _ignores_actions(scores: Scores) -> bool:
    """Hold the error under shuffled actions against that under the recorded ones.

    Noise adds to both and hides the actions' effect. So one sample tells nothing, and for the mean
    of many a small rise is enough, if it is beyond chance.
    """
    metrics, shuffled = scores.metrics, "shuffled_actions.full_f"
    recorded = "subset.full_f" if "subset.full_f" in metrics else "full_f"
    if shuffled not in metrics or _samples(scores) == 1:
        return False
    rise = metrics[shuffled].value - metrics[recorded].value
    rises = np.r_[rise, scores.resampled[shuffled] - scores.resampled[recorded]]
    if _samples(scores) and percentile_interval(rises).low > 0:
        return False
    return bool(metrics[shuffled].value < IGNORED_ACTIONS * metrics[recorded].value)


def _control_flags(scores: Scores) -> Iterator[Flag]:
    if _ignores_actions(scores):
        message = "The error barely changes under another anchor's actions: the model ignores them."
        yield Flag("ignores_actions", message)
    logged = scores.metrics.get("logged_reward_error")
    if logged is not None and not np.isfinite(logged.value):
        message = "The model's reward gives NaN or inf, so there is no logged_reward_error."
        yield Flag("non_finite_reward", message)


def _misscaled_reward(scores: Scores) -> Flag | None:
    """Flag a reward that fits the logged ones far better with another sign or scale."""
    if scores.reward_products is None or not scores.reward_products[0] > 0:
        return None
    own, shared, logged = map(float, scores.reward_products)
    missed = scores.metrics["logged_reward_error"].value

    def error_at(factor: float) -> float:
        return math.sqrt(max(factor**2 * own - 2 * factor * shared + logged, 0))

    misses = f"it misses the logged rewards by {shown(missed)}"
    if error_at(-1) < MENDED * missed:
        return Flag(
            "flipped_reward",
            f"The model's reward seems to have the wrong sign: {misses}, and its negative by "
            f"{shown(error_at(-1))}. It may be a cost.",
        )
    best = shared / own
    # A model that is still learning may well predict half the reward, but hardly a quarter.
    share = MENDED**2 if 1 / 4 < best < 4 else MENDED
    fits_then = error_at(best) ** 2 < min(share * missed**2, logged / 2)
    if 1 / SCALED < best < SCALED or not fits_then or skill_flags(scores.metrics, "full_f"):
        return None
    return Flag(
        "foreign_rewards",
        f"The model's reward seems to be on another scale: {misses}, and multiplied by "
        f"{shown(best)} by {shown(error_at(best))}. Check the units, and any action repeat.",
    )


def _reward_flags(metrics: Mapping[str, Estimate], logged_spread: float) -> Iterator[Flag]:
    """Flag rewards that a model misses by far more than its rollouts or their spread explain."""
    if not {"logged_reward_error", "reward_error"} <= metrics.keys():
        return
    missed, reward_error = metrics["logged_reward_error"].value, metrics["reward_error"].value
    relative_error = metrics["reward_slice"].value
    model_spread = reward_error / relative_error if relative_error > 0 else 0
    spread = max(logged_spread or 0.05, model_spread)
    is_far = missed > 2 * spread and missed > 5 * reward_error
    if is_far and relative_error < 1 and not skill_flags(metrics, "full_f"):
        yield Flag(
            "foreign_rewards",
            f"The model's rewards miss the logged ones by {shown(missed)}, though the logged "
            f"rewards vary by only {shown(logged_spread)}. The episodes may be of another task or "
            "reward scale, or lie far from what the model was trained on.",
        )


def _alignment_advice(field: str, errors: np.ndarray, in_force: str | None) -> str | None:
    before, right, after = errors
    row, alignment = ("next", "arriving") if after < before else ("previous", "leaving")
    # A poor model lags behind the state, and so fits the previous row a little better.
    can_be_set = alignment != (in_force or "leaving")
    if not min(before, after) < (SHIFTED if can_be_set else PLAINLY_SHIFTED) * right:
        return None
    gain = 1 - min(before, after) / right
    remedy = "Check how they were recorded."
    if can_be_set and in_force:
        remedy = f"Try --{field}-alignment {alignment}."
    return (
        f"The data look shifted by a row: the one-step error is {gain:.0%} lower with the {field} "
        f"of the {row} row. {remedy}"
    )


def _lags(scores: Scores) -> bool:
    """Return whether a predicted step lies nearer to its start than to its end, as under noise.

    The squares of those two distances add up to about that of persistence.
    """
    model, persistence = (
        scores.curve[name][0] if scores.curve else scores.metrics[name].value
        for name in ("full_f", "persistence.full_f")
    )
    return bool(persistence**2 < 2 * model**2)


def _alignment_flags(scores: Scores, in_force: Mapping[str, str]) -> Iterator[Flag]:
    advice = {
        field: _alignment_advice(field, np.asarray(errors), in_force.get(field))
        for field, errors in scores.alignment.items()
    }
    if message := advice.get("action"):
        yield Flag("shifted_actions", message)
    if message := advice.get("reward"):
        before, _, after = scores.alignment["reward"]
        if after < before or not _lags(scores):
            yield Flag("shifted_rewards", message)


def _dominance_flags(scores: Scores, labels: Sequence[object]) -> Iterator[Flag]:
    shares = {name: np.nan_to_num(by_episode) for name, by_episode in scores.episode_shares.items()}
    what = max(shares, key=lambda name: shares[name].max())
    largest = shares[what].max()
    if largest > max(1 / 3, 3 / len(labels)):
        quantity = "the squared error" if what == "error" else f"the {what} head's variance"
        label = labels[int(shares[what].argmax())]
        yield Flag(
            "dominant_episode",
            f"Episode {label} alone carries {largest:.0%} of {quantity}, so the interval is less "
            "reliable.",
        )


def _probe_flags(probes: ProbeScores, kind: str, names: Sequence[str]) -> Iterator[Flag]:
    def which(mask: np.ndarray) -> str:
        return listed([name for name, hit in zip(names, mask, strict=True) if hit], 8)

    used = np.isfinite(probes.squared_errors[""][0])
    if not used.all():
        message = f"These observables are constant and have no probe: {which(~used)}."
        yield Flag("constant_observable", message)
    poor = used & ~(probes.r2 >= GOOD_R2)
    if poor.any():
        yield Flag(
            "poor_probe",
            f"{poor.sum()} of {used.sum()} probes have R² below {GOOD_R2}, so shared_f says little "
            f"about those observables: {which(poor)}.",
        )
    at_edge = poor & np.isin(probes.strength, [GRIDS[kind].min(), GRIDS[kind].max()])
    if at_edge.any():
        message = f"R² is low, and the penalty sits at an end of its grid, for {which(at_edge)}."
        yield Flag("probe_grid_edge", message)
    if not probes.converged:
        yield Flag("probe_not_converged", "The MLP probe was still improving at its last step.")


def design_flags(design: Design, evaluated_episodes: int) -> list[Flag]:
    """Flag a sample of episodes that is too small for intervals to be trusted."""
    if design.protocol == "episode" and design.usable_episodes < MIN_EPISODES:
        how = "anchors are split instead and " if design.num_units > design.usable_episodes else ""
        message = f"With fewer than {MIN_EPISODES} episodes, {how}there is no interval."
        return [Flag("no_interval", message)]
    if evaluated_episodes < FEW_EPISODES:
        message = (
            f"Only {evaluated_episodes} episodes are evaluated on; with fewer than {FEW_EPISODES}, "
            "intervals are unreliable."
        )
        return [Flag("few_episodes", message)]
    return []


def resample_flags(resamples: int) -> list[Flag]:
    if not 0 < resamples < FEW_RESAMPLES:
        return []
    message = (
        f"{resamples} resamples are too few for a 95% interval, so no verdict rests on them; "
        f"--resamples needs at least {FEW_RESAMPLES}."
    )
    return [Flag("few_resamples", message)]


def score_flags(scores: Scores, data: Described) -> list[Flag]:
    """Return the flags of one model's scores, which are on the host."""
    cause = status_flag(scores.status)
    if cause:
        return [cause]
    flags = list(_functional_flags(scores))
    for name in _HEADLINES:
        if name in scores.metrics:
            flags += skill_flags(scores.metrics, name, _samples(scores))
    flags += _sampling_flags(scores)
    flags += _control_flags(scores)
    logged_spread = float(scores.sample.reward_spread) if scores.sample else 0
    flags += _reward_flags(scores.metrics, logged_spread)
    flags += _alignment_flags(scores, data.alignment)
    if misscaled := _misscaled_reward(scores):  # It explains any other misfit of the rewards.
        flags = [misscaled, *(flag for flag in flags if flag.code not in _MISFITS_OF_REWARDS)]
    flags += _dominance_flags(scores, data.labels(scores))
    if scores.probes and scores.design and scores.design.probe:
        flags += _probe_flags(scores.probes, scores.design.probe, data.observables)
    return flags


def on_host(scores: Scores, name: str = "These") -> Scores:
    """Fetch one model's scores from the device. A refusal begins with their `name`."""
    if not isinstance(scores, Scores):
        raise InputError(f"{name} must be opf.Scores, not a {type(scores).__name__}.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(scores)):
        raise InputError(f"{name} are traced; return them from jit, or use jax.debug.callback.")
    if np.ndim(scores.status.collapsed):
        raise InputError(
            f"{name} are stacked, as vmap and scan leave them; take one with "
            "jax.tree.map(lambda x: x[i], scores)."
        )
    return jax.device_get(scores)


def described(scores: Scores) -> Described:
    count = 0 if scores.probes is None else len(scores.probes.r2)
    return Described(observables=[f"observables[{index}]" for index in range(count)])


def _reset_flags(jumps: Jumps | None) -> list[Flag]:
    """Flag observations that jump a row beside the marked resets, and far less at them."""
    offset = 0 if jumps is None else jump_offset(jumps)
    if not offset:
        return []
    where = "before"
    remedy = (
        "If you passed autoreset, drop it. Otherwise `done` marks first rows, as CleanRL's does; "
        "roll it back by one row of time."
    )
    if offset > 0:
        where = "after"
        remedy = (
            'For Gymnasium 1.0, pass autoreset="next_step". If you did, `done` comes a row too '
            "early; roll it on by one row of time."
        )
    message = f"The observations jump a row {where} the marked resets, so resets count as steps."
    return [Flag("shifted_resets", f"{message} {remedy}")]


def data_flags(scores: Scores) -> list[Flag]:
    """Flag too few episodes or resamples, and misplaced resets."""
    if not scores.status.enough_episodes:
        return []
    evaluated = int((scores.episodes >= 0).sum())
    resamples = len(scores.resampled["full_f"])
    resets = _reset_flags(scores.sample.jumps if scores.sample else None)
    return design_flags(actual_design(scores), evaluated) + resample_flags(resamples) + resets


def flags(scores: Scores) -> list[Flag]:
    """Return the flags that a sweep would raise on these scores, each a `code` and a `message`.

    Call it outside `jit`. The flags on files are not among them.
    """
    scores = on_host(scores)
    return score_flags(scores, described(scores)) + data_flags(scores)
