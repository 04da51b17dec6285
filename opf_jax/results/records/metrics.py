"""The table of metrics, in which results and reports look them up."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

Need = Literal[
    "reward head", "value head", "controls", "probe", "functionals", "samples", "bank", "play"
]


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One metric.

    Attributes:
        name: Its key in every result.
        meaning: What it measures, as a phrase for a legend.
        higher_is_better: Its direction. Most metrics are errors, for which lower is better.
        needs: What the model or the run must have for it to exist.
        ranks: Whether a sweep can be ranked by it, which takes resamples and a best value.
        is_operator_error: Whether it is normalised so that predicting the mean scores 1.
        is_customary: Whether people commonly choose by it, so that a verdict warns if it misleads.
        describes_model: Whether it depends on the model at all.
        has_direction: Whether one of its ends is the better, as judging it against return needs.
        has_fragile_interval: Whether its intervals often missed in the coverage benchmark.
    """

    name: str
    meaning: str
    higher_is_better: bool = False
    needs: tuple[Need, ...] = ()
    ranks: bool = False
    is_operator_error: bool = False
    is_customary: bool = False
    describes_model: bool = True
    has_direction: bool = True
    has_fragile_interval: bool = False

    def as_error(self, values: Any) -> Any:
        """Return the distance from the best value, which is 1 if higher is better, and else 0.

        A play score has no best value, so its errors may be negative.
        """
        if "play" in self.needs:
            return -values
        return 1 - values if self.higher_is_better else values

    @property
    def compares_architectures(self) -> bool:
        """Return whether the metric is measured on observables that all architectures share."""
        return "probe" in self.needs

    @property
    def lies_in_latent_space(self) -> bool:
        """Return whether the metric means something else in each architecture."""
        return not {"probe", "bank", "play"} & set(self.needs)


_TABLE = (
    Metric(
        name="full_f",
        meaning="Error of predicting some steps ahead, on the model's state and any heads.",
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="crps_f",
        meaning="Error of the samples as a forecast; rewards the right amount of spread.",
        needs=("samples",),
        ranks=True,
    ),
    Metric(
        name="coverage",
        meaning="Share of true values inside the samples' central 90%; 0.9 is right.",
        needs=("samples",),
        has_direction=False,
    ),
    Metric(
        name="shared_f",
        meaning="Error on the observation and any reward, as read from the model's state.",
        needs=("probe",),
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="restricted_f",
        meaning="shared_f on just the observables that every model holds well (R² ≥ 0.7).",
        needs=("probe",),
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="custom_f",
        meaning="Error of predicting some steps ahead, on your own functionals.",
        needs=("functionals",),
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="extended_f",
        meaning="Error on your own functionals together with those of full_f.",
        needs=("functionals",),
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="geometry",
        meaning="The state's part of full_f, on up to 16 main directions.",
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="value_slice",
        meaning="The part of full_f on the model's heads.",
        needs=("value head",),
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="reward_slice",
        meaning="The reward's part of full_f.",
        needs=("reward head",),
        ranks=True,
        is_operator_error=True,
    ),
    Metric(
        name="reward_error",
        meaning="Error on reward, in the reward's units; grows with the rewards.",
        needs=("reward head",),
        ranks=True,
        is_customary=True,
    ),
    Metric(
        name="value_only_error",
        meaning="Error on value, in the value's units; grows with the values.",
        needs=("value head",),
        has_fragile_interval=True,
        ranks=True,
    ),
    Metric(
        name="bellman_residual",
        meaning="Error on reward plus discounted value; grows with the values.",
        needs=("reward head", "value head"),
        has_fragile_interval=True,
        ranks=True,
        is_customary=True,
    ),
    Metric(
        name="kernel_divergence",
        meaning="Distance from the true state, with all dimensions scaled alike.",
        has_fragile_interval=True,
        ranks=True,
    ),
    Metric(
        name="latent_mse",
        meaning="Mean squared error of the predicted state, as in a training loss.",
        has_fragile_interval=True,
        ranks=True,
        is_customary=True,
    ),
    Metric(
        name="logged_reward_error",
        meaning="Error of the predicted rewards against the recorded ones.",
        needs=("controls",),
        ranks=True,
    ),
    Metric(
        name="effective_rank",
        meaning="Number of directions that the model's state uses; few may mean collapse.",
        higher_is_better=True,
    ),
    Metric(
        name="play_score",
        meaning="How well its copy plays in a fitted simulator; higher is better. It is no return.",
        higher_is_better=True,
        needs=("play",),
        ranks=True,
    ),
    Metric(
        name="copy_r2",
        meaning="Share of the planner's choices that the copy behind play_score explains.",
        higher_is_better=True,
        needs=("play",),
        has_direction=False,
    ),
    Metric(
        name="regret",
        meaning="Reward lost by following the model's favourite plan instead of the best.",
        needs=("bank",),
    ),
    Metric(
        name="normalised_regret",
        meaning="Regret as a share of the gap between the best and the worst plan.",
        needs=("bank",),
    ),
    Metric(
        name="elite_regret",
        meaning="Mean regret of the model's favourite plans, usually 30 of them.",
        needs=("bank",),
    ),
    Metric(
        name="random_regret",
        meaning="Regret of picking a plan at random, which a model should beat.",
        needs=("bank",),
        describes_model=False,
    ),
    Metric(
        name="mse",
        meaning="Mean squared error of the rewards that the model expects of the plans.",
        needs=("bank",),
    ),
    Metric(
        name="rank_agreement",
        meaning="How well the model orders the plans, from -1 to +1; higher is better.",
        higher_is_better=True,
        needs=("bank",),
        ranks=True,
    ),
    Metric(
        name="certified",
        meaning="Share of picks that a small error proves right; higher is better.",
        higher_is_better=True,
        needs=("bank",),
    ),
)
METRICS = {metric.name: metric for metric in _TABLE}
REGRET_METRICS = tuple(metric.name for metric in _TABLE if "bank" in metric.needs)


def in_order(names: Iterable[str]) -> list[str]:
    """Sort metrics as they are shown: the model's own first, and then those of each control."""
    places = {name: place for place, name in enumerate(METRICS)}

    def key(name: str) -> tuple[str, int]:
        control, _, metric = name.rpartition(".")
        return control, places[metric]

    return sorted(names, key=key)
