"""Whether two quantities correlate across checkpoints by more than chance and a trend explain.

Neighbouring checkpoints of one run resemble each other, so C of them count as fewer independent
ones. The test is float64 NumPy on a few hundred numbers, which is quicker than compiling it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from opf_jax.files.names import natural
from opf_jax.kernel.statistics.bootstrap import TAIL, Estimate
from opf_jax.kernel.statistics.ranks import centred_ranks, cosine
from opf_jax.kernel.statistics.selection import LEVEL
from opf_jax.results.records.checkpoint import MISSING, as_estimate, as_float

Doubt = Literal["constant", "too_few", "chance", "dependent", "untrusted"]
TOO_FEW = 4  # No order of so few checkpoints passes a permutation test.
_PERMUTATIONS = 9999
_FEWEST_PERMUTATIONS = 999
_PERMUTED_VALUES = 2_000_000
_LARGEST_RHO = 0.999
_REMEASUREMENTS = 200


@dataclass(frozen=True, kw_only=True)
class CorrelationTest:
    """Spearman's ρ across `count` checkpoints, and whether so few can support it.

    Attributes:
        rho: ρ, with the 95% interval for `independent` checkpoints.
        doubt: Why this is no finding, or None if it is one.
        follows_neighbours: Whether a finding holds for the second differences along the run too.
            None without a finding, or unless the checkpoints are of one run.
    """

    rho: Estimate
    count: int
    independent: float
    p_permutation: float
    doubt: Doubt | None
    follows_neighbours: bool | None = None


class RunOrder(NamedTuple):
    """Where some checkpoints [C] come from.

    Attributes:
        step: The training steps. Without any, the checkpoints count as independent runs.
        place: The places in the order of the names, which keeps a run's checkpoints together.
        group: The tasks, as numbers from 0 on.
    """

    step: np.ndarray
    place: np.ndarray
    group: np.ndarray

    @classmethod
    def of(
        cls, names: Sequence[str], steps: Sequence[float | None], group: np.ndarray | None = None
    ) -> "RunOrder":
        by_name = sorted(range(len(names)), key=lambda index: natural(names[index]))
        group = np.zeros(len(names), int) if group is None else group
        return cls(np.array(steps, float), np.argsort(by_name), group)

    def among(self, kept: np.ndarray) -> "RunOrder":
        _, group = np.unique(self.group[kept], return_inverse=True)
        return RunOrder(self.step[kept], self.place[kept], group)

    def orders(self) -> list[np.ndarray]:
        """List the orders in which neighbours may depend on each other."""
        if np.isnan(self.step).all():
            return []
        by_step = np.lexsort((self.place, self.step, self.group))
        return [by_step, np.lexsort((self.place, self.group))]

    def is_one_run(self) -> bool:
        steps_differ = len(np.unique(self.step[~np.isnan(self.step)])) == len(self.step)
        return steps_differ and not self.group.any()


def within_groups(ranks: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Subtract each group's mean from ranks [C]. The groups are numbered without gaps."""
    return ranks - (np.bincount(group, ranks) / np.bincount(group))[group]


def _num_permutations(count: int) -> int:
    return min(max(_PERMUTED_VALUES // count, _FEWEST_PERMUTATIONS), _PERMUTATIONS)


@lru_cache(maxsize=4)
def _shuffled(values: tuple[float, ...], group: tuple[int, ...]) -> np.ndarray:
    """Shuffle some values within their groups, many times. All the metrics share the result."""
    rng, table = np.random.default_rng(0), np.tile(values, (_num_permutations(len(values)), 1))
    for number in set(group):
        columns = np.equal(group, number)
        table[:, columns] = rng.permuted(table[:, columns], axis=1)
    return table


def _permutation_p(x: np.ndarray, y: np.ndarray, group: np.ndarray) -> float:
    shuffled = _shuffled(tuple(y.tolist()), tuple(group.tolist()))
    as_strong = np.abs(shuffled @ x) >= abs(y @ x) - 1e-9
    return as_float((1 + as_strong.sum()) / (1 + len(shuffled)))


def _independent(x: np.ndarray, y: np.ndarray, run_order: RunOrder) -> float:
    """Count the checkpoints as C(1-q)/(1+q), for the product q of both lag-1 autocorrelations."""

    def autocorrelation(ranks: np.ndarray, order: np.ndarray) -> float:
        are_neighbours = np.diff(run_order.group[order]) == 0
        return (ranks[order][:-1] * ranks[order][1:])[are_neighbours].sum() / (ranks @ ranks)

    products = [
        autocorrelation(x, order) * autocorrelation(y, order) for order in run_order.orders()
    ]
    shared = max([0, *products])
    free = len(x) - run_order.group.max()  # Each further group's mean uses one up.
    return as_float(free * (1 - shared) / (1 + shared))


def _fisher(rho: float, independent: float) -> NormalDist:
    """Return the distribution of atanh ρ, for more than three independent checkpoints."""
    clipped = float(np.clip(rho, -_LARGEST_RHO, _LARGEST_RHO))
    return NormalDist(math.atanh(clipped), math.sqrt((1 + clipped**2 / 2) / (independent - 3)))


def _with_interval(rho: float, independent: float) -> Estimate:
    if independent <= 3:
        return as_estimate(rho)
    low, high = (math.tanh(_fisher(rho, independent).inv_cdf(p)) for p in (TAIL, 1 - TAIL))
    return as_estimate(rho, min(low, rho), max(high, rho))


def _test(values: np.ndarray, against: np.ndarray, run_order: RunOrder) -> CorrelationTest:
    x, y = (within_groups(ranks, run_order.group) for ranks in centred_ranks(np, values, against))
    if not (x.any() and y.any()):
        return CorrelationTest(
            rho=MISSING,
            count=len(x),
            independent=math.nan,
            p_permutation=math.nan,
            doubt="constant",
        )
    independent = _independent(x, y, run_order)
    rho = _with_interval(cosine(np, x, y), independent)
    p_permutation = _permutation_p(x, y, run_order.group)
    doubt: Doubt | None = None
    if len(x) <= TOO_FEW:
        doubt = "too_few"
    elif not p_permutation < LEVEL:
        doubt = "chance"
    elif independent <= TOO_FEW or not (rho.low > 0 or rho.high < 0):
        doubt = "dependent" if round(independent) < len(x) - run_order.group.max() else "chance"
    return CorrelationTest(
        rho=rho, count=len(x), independent=independent, p_permutation=p_permutation, doubt=doubt
    )


def correlation_test(
    values: np.ndarray, against: np.ndarray, run_order: RunOrder
) -> CorrelationTest:
    """Test two quantities [C] for a correlation within the groups, where both are known."""
    known = ~np.isnan(values) & ~np.isnan(against)
    values, against = values[known].astype(float), against[known].astype(float)
    run_order = run_order.among(known)
    found = _test(values, against, run_order)
    if found.doubt or not run_order.is_one_run():
        return found
    order = np.argsort(run_order.step)
    with np.errstate(invalid="ignore"):
        bends = [np.diff(quantity[order], 2) for quantity in (values, against)]
    of_bends = _test(bends[0], bends[1], run_order.among(order[1:-1]))
    follows = of_bends.doubt is None and of_bends.rho.value * found.rho.value > 0
    return replace(found, follows_neighbours=bool(follows))


def _p_values(test: CorrelationTest) -> tuple[float, float]:
    """Return the p of a finding's permutation test, and the p that its interval stands for."""
    is_unbeaten = test.p_permutation * (1 + _num_permutations(test.count)) < 1.5
    by_interval = 2 * _fisher(abs(test.rho.value), test.independent).cdf(0)
    # More permutations might give any lower p, so that test then sets no limit.
    return 0 if is_unbeaten else test.p_permutation, by_interval


def holm_corrected(tests: Mapping[str, CorrelationTest]) -> dict[str, CorrelationTest]:
    """Withdraw findings by Holm's rule, so that all the tests together err in at most 5%."""
    p_values = {name: _p_values(test) for name, test in tests.items() if test.doubt is None}
    num_tested = sum(test.doubt != "constant" for test in tests.values())
    corrected, has_failed = dict(tests), False
    for place, name in enumerate(sorted(p_values, key=lambda name: max(p_values[name]))):
        if not has_failed:
            level = LEVEL / (num_tested - place)
            has_failed = not max(p_values[name]) < level
        if has_failed:
            test, (p_permutation, _) = tests[name], p_values[name]
            is_trend = p_permutation < level and round(test.independent) < test.count
            doubt: Doubt = "dependent" if is_trend else "chance"
            corrected[name] = replace(test, doubt=doubt, follows_neighbours=None)
    return corrected


def rho_ceiling(means: np.ndarray, standard_errors: np.ndarray) -> float:
    """Return the ρ that a perfect metric would typically show against returns [C] this noisy.

    The means are drawn together until they vary as little as the true returns must, and are then
    measured again many times.
    """
    known = ~np.isnan(means)
    means, errors = means[known], standard_errors[known]
    if len(means) <= TOO_FEW or np.isnan(errors).any() or not means.var() > 0:
        return math.nan
    reliability = 1 - np.mean(errors**2) / means.var(ddof=1)
    if reliability <= 0:
        return 0.0
    true_returns = means * math.sqrt(reliability)
    rng = np.random.default_rng(0)
    remeasured = rng.normal(true_returns, errors, (_REMEASUREMENTS, len(means)))
    rhos = [cosine(np, *centred_ranks(np, true_returns, noisy)) for noisy in remeasured]
    return round(float(np.mean(rhos)), 3)
