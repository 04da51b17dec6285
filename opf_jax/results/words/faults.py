"""What speaks against a checkpoint, whatever its place in the ranking.

Most errors hold a model against its own encoder. These faults come from the checks against the
world: the logged rewards, the simulator's costs and the spread of the real outcomes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.words.numbers import shown

_FAR_BEHIND = {"logged_reward_error": 2, "regret": 3}  # A rival must be better by this factor.
_SLIGHT = 1 / 4  # A reward error below this share of the logged rewards' SD is no fault.
_ROUNDING = 1e-4  # Errors below this count as equal.


class Fault(NamedTuple):
    """A fault as a few words for a table, and as a clause about the checkpoint."""

    label: str
    clause: str


_OF_FLAGS = {
    "flipped_reward": Fault("reward has the wrong sign", "its reward seems to have the wrong sign"),
    "foreign_rewards": Fault("misses the logged rewards", "its rewards are far from those logged"),
    "non_finite_reward": Fault("NaN or inf in its reward", "its reward gives NaN or inf"),
    "constant_costs": Fault("all plans cost the same", "it gives all plans one cost"),
    "ignores_actions": Fault("ignores or misreads actions", "it ignores or misreads its actions"),
    "overconfident": Fault("overconfident", "it is overconfident"),
    "underconfident": Fault("underconfident", "its samples spread too widely"),
}
FAULTS_OF_SPREAD = {_OF_FLAGS["overconfident"], _OF_FLAGS["underconfident"]}


def flagged_faults(checkpoint: CheckpointResult) -> list[Fault]:
    codes = {flag.code for flag in checkpoint.flags}
    return [fault for code, fault in _OF_FLAGS.items() if code in codes]


def _far_behind(
    checkpoint: CheckpointResult, rivals: Sequence[CheckpointResult], metric: str
) -> str | None:
    """Say how far a checkpoint is behind the best of its rivals on a metric, if that is far."""
    value, low, _ = checkpoint.estimate(metric)
    ahead = [
        rival
        for rival in rivals
        if value > _FAR_BEHIND[metric] * max(rival.value(metric), _ROUNDING)
        and not low <= rival.estimate(metric).high
    ]
    if not ahead:
        return None
    best = min(ahead, key=lambda rival: rival.value(metric))
    if best.value(metric) < _ROUNDING:
        return f"its {metric} is {shown(value)} where {best.name} has none"
    return f"its {metric} is {shown(value / best.value(metric), '.2g')} times that of {best.name}"


def _measured_faults(
    checkpoint: CheckpointResult, rivals: Sequence[CheckpointResult]
) -> Iterator[Fault]:
    spread = checkpoint.scored.reward_spread if checkpoint.scored else 0
    matters = checkpoint.value("logged_reward_error") > _SLIGHT * spread > 0
    if matters and (clause := _far_behind(checkpoint, rivals, "logged_reward_error")):
        yield Fault("misses the logged rewards", clause)
    regret, by_chance = checkpoint.estimate("regret"), checkpoint.value("random_regret")
    if regret.low > by_chance > 0:
        times = shown(regret.value / by_chance, "#.2g")
        yield Fault("chooses worse than chance", f"its regret is {times} times a random choice's")
    elif regret.value > by_chance / 2 and (clause := _far_behind(checkpoint, rivals, "regret")):
        yield Fault("chooses poor plans", clause)


def faults_of(checkpoint: CheckpointResult, rivals: Sequence[CheckpointResult]) -> list[Fault]:
    return [*flagged_faults(checkpoint), *_measured_faults(checkpoint, rivals)]
