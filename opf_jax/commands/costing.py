"""Judge models on one candidate bank, and describe their regret as JSON."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.commands.frames import frames_digest
from opf_jax.commands.loading import Loaded
from opf_jax.commands.options import Options
from opf_jax.commands.scoring import kernel_inputs, naming
from opf_jax.errors import Flag, InputError
from opf_jax.formats.bank import Bank
from opf_jax.formats.results import Json, Part, estimate, flag_list, in_order, number, value_of
from opf_jax.kernel.bootstrap import TAIL, draw_counts
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.kernel.predictions import predicted_costs
from opf_jax.kernel.regret import Regret, planning_regret, regret_interval, resampled_means
from opf_jax.kernel.rollout import steps_for

METRICS = Regret._fields[1:]
MAX_REVERSALS = 1000
RELATIVE = "Regret is relative to these candidates only; another bank gives other numbers."


def unit_counts(units: int, options: Options) -> np.ndarray:
    """The resamples of source episodes or starts, which every model shares."""
    resamples = options.resamples if units >= MIN_EPISODES else 0
    return draw_counts(np.random.default_rng(options.seed), units, resamples)


@jax.jit
def summarise(values: jax.Array, unit: jax.Array, counts: jax.Array) -> tuple[jax.Array, Any]:
    """The means [..., 1+R] of `values` [starts, ...], and their estimates [...]."""
    means = jnp.moveaxis(resampled_means(values, unit, counts), 0, -1)
    return means, regret_interval(means, counts.shape[1])


@jax.jit
def _regrets(true: jax.Array, predicted: jax.Array) -> jax.Array:
    """Each metric [starts, metrics, steps] from costs [starts, candidates, steps]."""
    return jnp.stack(planning_regret(true.swapaxes(1, 2), predicted.swapaxes(1, 2))[1:], axis=1)


def zero_flags(regret: float, units: int, unit_name: str) -> list[Flag]:
    """An all-zero sample resamples to [0, 0], which needs saying; too few units give nothing."""
    if units < MIN_EPISODES:
        return [
            Flag("no_interval", f"With fewer than {MIN_EPISODES} {unit_name} there is no interval.")
        ]
    if regret != 0:
        return []
    message = (
        f"No regret was seen in {units} {unit_name}, so the interval is [0, 0]; the data still "
        f"allow regret in up to {1 - TAIL ** (1 / units):.0%} of them."
    )
    return [Flag("zero_regret", message)]


class Coster:
    """The bank, horizon and resamples that every model of a run shares."""

    def __init__(self, bank: Bank, options: Options) -> None:
        self.bank, self.options = bank, options
        name, (starts, candidates, own) = bank.recording.name, bank.costs.shape
        if options.horizon > own:
            raise InputError(f"{name}: it holds costs up to horizon {own}; lower --horizon.")
        self.unit = np.unique(bank.start_episode, return_inverse=True)[1]
        self.counts = unit_counts(self.unit.max() + 1, options)
        self.settings = {
            "bank": name,
            "bank_digest": bank.digest(),
            "task": bank.recording.task,
            "policy": bank.recording.policy,
            "proposal": bank.proposal,
            "starts": starts,
            "candidates": candidates,
            "discount": bank.discount,
        } | options.pick("horizon", "seed", "resamples", "precision", "context")

    @cached_property
    def frames_digest(self) -> str | None:
        episodes = self.bank.recording.episodes
        return None if episodes.pixels is None else frames_digest(episodes)

    def predict(self, loaded: Loaded, device: Any = None) -> np.ndarray:
        """A model's costs [starts, candidates, steps], on the host."""
        bank, episodes = self.bank, self.bank.recording.episodes
        count, steps = episodes.shape
        starts = bank.start_episode * (steps + 1) + bank.start_time
        frames = starts if loaded.model.reward else np.arange(count * (steps + 1))
        with naming(loaded.path):
            steps_for(loaded.model, self.options.horizon)
            params = jax.device_put(loaded.params, device)
            model, inputs = kernel_inputs(loaded, params, episodes, frames, self.options)
            arrays = (
                params,
                inputs,
                starts,
                bank.sequences[:, :, : self.options.horizon],
                bank.discount,
            )
            return np.asarray(
                predicted_costs(model, *arrays, **self.options.pick("chunk", "precision"))
            )

    def part(self, predicted: np.ndarray, loaded: Loaded | None = None) -> Part:
        """The regret of these predicted costs, at the horizon and at each step up to it."""
        horizon, flags = self.options.horizon, list(loaded.flags if loaded else ())
        rows = horizon // predicted.shape[-1]
        if not np.isfinite(predicted).all():
            predicted = np.full_like(predicted, np.nan)
            flags.append(
                Flag("non_finite", "No regret: the model's predicted costs hold NaN or inf.")
            )
        elif not np.ptp(predicted[..., -1], axis=1).any():
            message = "The model gives all candidates one cost, so it chooses the first: at random."
            flags.append(Flag("constant_costs", message))
        if loaded and not loaded.model.reward:
            message = "It has no reward head, so a probe fitted on the bank's episodes gives costs."
            flags.append(Flag("reward_probe", message))
        values = _regrets(self.bank.costs[..., rows - 1 : horizon : rows], predicted)
        means, estimates = jax.device_get(summarise(values, self.unit, self.counts))
        place = {name: METRICS.index(name) for name in in_order(METRICS)}
        flags += zero_flags(means[place["regret"], -1, 0], self.counts.shape[1], "source episodes")
        curve: Json = {"horizon": list(range(rows, horizon + 1, rows))}
        result: Json = {
            "metrics": {n: estimate(*(x[i, -1] for x in estimates)) for n, i in place.items()},
            "curve": curve | {name: number(means[index, :, 0]) for name, index in place.items()},
            "flags": flag_list(flags),
            "settings": {"frames_digest": self.frames_digest}
            if loaded and loaded.model.reads_pixels
            else {},
        }
        return Part(result, {name: means[index, -1] for name, index in place.items()})


def reversals(rows: Sequence[Json], samples: Mapping[str, np.ndarray], units: int) -> Json:
    """The pairs of models in which the lower MSE has the higher regret, the widest gaps first."""
    mse, regret = (np.array([value_of(row, name) for row in rows]) for name in ("mse", "regret"))
    pairs = np.argwhere((mse[:, None] < mse) & (regret[:, None] > regret))
    pairs = pairs[np.argsort(regret[pairs[:, 1]] - regret[pairs[:, 0]], kind="stable")]
    shown = pairs[:MAX_REVERSALS]
    listing = []
    if len(shown):
        gaps = samples["regret"][shown[:, 0]] - samples["regret"][shown[:, 1]]
        _, lows, highs = jax.device_get(regret_interval(gaps, units))
        listing = [
            {"lower_mse": rows[a]["name"], "lower_regret": rows[b]["name"]}
            | {"regret_difference": estimate(regret[a] - regret[b], low, high)}
            for (a, b), low, high in zip(shown, lows, highs, strict=True)
        ]
    return {"note": RELATIVE, "reversal_count": len(pairs), "reversals": listing}
