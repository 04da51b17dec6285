"""Statistics across models: ranking, shortlist, and each metric against known returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from opf_jax.formats.results import Json, estimate, in_order, number, value_of
from opf_jax.kernel.ranks import centred_ranks, leave_one_out, partial_spearman, spearman_interval
from opf_jax.kernel.selection import paired_difference, shortlist

Samples = Mapping[str, np.ndarray]  # a metric's values [C, 1+R]: on the data, then each resample
HIGHER_IS_BETTER = ("effective_rank", "rank_agreement", "certified")
_PERMUTATIONS = 9999


def stack_samples(
    rows: Sequence[Json], arrays: Sequence[Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Every metric's samples over the models, with NaN for a model that lacks it."""
    samples = {}
    for name in in_order({name for row in rows for name in row["metrics"]}):
        width = max(len(own.get(name, [0])) for own in arrays)
        table = np.full((len(rows), width), np.nan, np.float32)
        for index, (row, own) in enumerate(zip(rows, arrays, strict=True)):
            table[index] = own.get(name, value_of(row, name))
        samples[name] = table
    return samples


def exact_order(values: np.ndarray) -> np.ndarray:
    """Small whole numbers in the order of `values`, so that float32 makes no false ties."""
    return np.where(np.isnan(values), np.nan, np.unique(values, return_inverse=True)[1]).astype("f")


@jax.jit
def _correlate(samples: jax.Array, against: jax.Array) -> tuple[Any, jax.Array]:
    def one(own: jax.Array) -> tuple[Any, jax.Array]:
        return spearman_interval(own[:, 0], own[:, 1:], against), leave_one_out(own[:, 0], against)

    return jax.lax.map(one, samples)


def correlations(samples: Samples, against: np.ndarray) -> Json:
    """Spearman's ρ of each metric with `against` [C], its interval and leave-one-out values."""
    width = max(table.shape[1] for table in samples.values())
    padded = [
        np.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=np.nan)
        for x in samples.values()
    ]
    rho, left_out = jax.device_get(_correlate(np.stack(padded), exact_order(against)))
    return {
        name: estimate(rho.value[i], rho.low[i], rho.high[i])
        | {
            "p_negative": number(rho.p_negative[i]),
            "leave_one_out": number(left_out[i]),
            "n": int((~np.isnan(table[:, 0]) & ~np.isnan(against)).sum()),
        }
        for i, (name, table) in enumerate(samples.items())
    }


def partials(samples: Samples, against: np.ndarray, given: Any = None, group: Any = None) -> Json:
    """Each metric's partial Spearman with `against`, controlling for `given` and `group`."""
    each = jax.vmap(partial_spearman, (0, None, None, None))
    values = np.stack([table[:, 0] for table in samples.values()])
    found = np.asarray(each(values, exact_order(against), given, group))
    return {name: {"value": number(value)} for name, value in zip(samples, found, strict=True)}


def _permutation_p(values: np.ndarray, returns: np.ndarray) -> float:
    """How often shuffled returns correlate as strongly: the doubt that comes from few models."""
    known = ~np.isnan(values) & ~np.isnan(returns)
    x, y = centred_ranks(np, values[known], returns[known])
    shuffled = np.random.default_rng(0).permuted(np.tile(y, (_PERMUTATIONS, 1)), axis=1)
    return float((1 + (np.abs(shuffled @ x) >= abs(y @ x) - 1e-9).sum()) / (1 + _PERMUTATIONS))


def _return_lost(values: np.ndarray, returns: np.ndarray, top: int) -> float:
    """The best return, less the best among the metric's `top` picks."""
    known = np.flatnonzero(~np.isnan(values) & ~np.isnan(returns))
    picks = known[np.argsort(values[known], kind="stable")[:top]]
    return np.nanmax(returns) - returns[picks].max() if len(picks) else np.nan


def judge(samples: Samples, returns: np.ndarray) -> Json:
    """How well each of the models' own metrics tracks their returns [C]."""
    own = {
        n: x
        for n, x in samples.items()
        if "." not in n and len(set(x[np.isfinite(x[:, 0]), 0])) > 1
    }
    own.pop("random_regret", None)  # the bank's, not the model's
    if not own or np.isnan(returns).all():
        return {}
    spearman = correlations(own, returns)
    for name, entry in spearman.items():
        values = own[name][:, 0] * (-1 if name in HIGHER_IS_BETTER else 1)
        entry["p_permutation"] = None if entry["value"] is None else _permutation_p(values, returns)
        entry["return_lost"] = {
            f"top_{k}": number(_return_lost(values, returns, k)) for k in (1, 3)
        }
    if "reward_error" not in own:
        return {"spearman": spearman}
    partial = partials(own, returns, own["reward_error"][:, 0])
    del partial["reward_error"]
    return {"spearman": spearman, "partial": partial, "given": "reward_error"}


def rank(rows: Sequence[Json], table: np.ndarray, units: int | None) -> Json:
    """Order the rows by their samples [C, 1+R], noting each one's place and gap to the best."""
    values, resampled = table[:, 0], table[:, 1:]
    order = np.argsort(values, kind="stable")  # a model without a score comes last
    scored = ~np.isnan(values)
    decided = scored.any() and resampled.shape[1] > 1
    members = np.asarray(shortlist(values, resampled, units)) if decided else None
    gaps = jax.device_get(paired_difference(values, resampled, units))
    for place, index in enumerate(order):
        rows[index]["rank"] = place + 1
        rows[index]["shortlist"] = None if members is None else bool(members[index])
        rows[index]["difference_to_best"] = estimate(*(x[index] for x in gaps))
    names = [rows[index]["name"] for index in order]
    return {
        "best": names[0] if scored.any() else None,
        "ranking": names,
        "shortlist": None if members is None else [rows[i]["name"] for i in order if members[i]],
    }
