"""The functionals φ of one model as a single vector [K], and the sets F that are made of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    as_matrix,
    compiled,
    concatenate,
    constant,
    matmul,
    namespace,
    take,
)
from opf_jax.kernel.numerics.chunks import Batched
from opf_jax.kernel.numerics.mlp import fit_mlp
from opf_jax.kernel.numerics.moments import CONSTANT_BELOW, Moments
from opf_jax.kernel.numerics.probes import Examples, Probe
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.readings import Reading, Runner

GOOD_R2 = 0.7
GEOMETRY_OF_ALL = "geometry of all episodes"  # This group serves only the intervals.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Groups:
    """Where each group of functionals, such as "geometry" or "reward", lies in the vector [K]."""

    sizes: tuple[tuple[str, int], ...]

    @cached_property
    def columns(self) -> dict[str, slice]:
        ends = np.cumsum([size for _, size in self.sizes]).tolist()
        pairs = zip(self.sizes, ends, strict=True)
        return {name: slice(end - size, end) for (name, size), end in pairs}

    @property
    def size(self) -> int:
        return sum(size for _, size in self.sizes)

    def head(self, name: str) -> int | None:
        """Return the column of r or V, if the model has that head."""
        return self.columns[name].start if name in self.columns else None

    def mask(self, *names: str) -> np.ndarray:
        """Return weights [K] that are 1 in whichever of these groups exist, and 0 elsewhere."""
        mask = np.zeros(self.size, np.float32)
        for name in self.columns.keys() & set(names):
            mask[self.columns[name]] = 1
        return mask

    def with_geometry_of_all(self) -> np.ndarray:
        """Return column indices [K] that replace the fit half's directions with all episodes'."""
        indices = np.arange(self.size)
        indices[self.columns["geometry"]] = indices[self.columns[GEOMETRY_OF_ALL]]
        return indices

    def usable(self, true: Moments) -> Array:
        """Return which functionals [..., K] vary on true latents. r and V also need σ > 1e-4."""
        least = np.broadcast_to(CONSTANT_BELOW**2 * self.mask(*HEADS), true.variance.shape)
        return true.varies & (true.variance > least)


def sets_of(groups: Groups, r2: Array | None, user_weights: Mapping[str, Any]) -> dict[str, Array]:
    """Return the weights [K] of every F that a model has, by the name of its metric.

    `r2` [O] is that of the probes, and `user_weights` are those of the user's functionals.
    """
    sets = {"full_f": groups.mask("geometry", *HEADS), "geometry": groups.mask("geometry")}
    if "reward" in groups.columns:
        sets["reward_slice"] = groups.mask("reward")
    if "value" in groups.columns:
        sets["value_slice"] = groups.mask("reward", "value")
    if r2 is not None:
        probes = groups.columns["probes"]
        is_good = (r2 >= GOOD_R2).astype(np.float32)
        sets["shared_f"] = groups.mask("probes")
        sets["restricted_f"] = namespace(r2).pad(is_good, (probes.start, groups.size - probes.stop))
    if user_weights:
        xp = namespace(user_weights)
        weighted = [xp.float32(weight) * groups.mask(name) for name, weight in user_weights.items()]
        sets["custom_f"] = xp.stack(weighted).sum(0)
        sets["extended_f"] = sets["custom_f"] + sets["full_f"]
    return sets


class Points(NamedTuple):
    """Some states, as all the errors see them."""

    latent: Array  # [..., D]
    functionals: Array  # [..., K]
    groups: Groups


class Functionals(NamedTuple):
    """The fitted functionals. With a model's own outputs, they make up φ.

    Attributes:
        centre: The mean latent [D] of the fit half. Predictions share it, so that an offset counts.
        directions: The whitened principal directions [D, P], by the name of their group.
        probe: The probe of the observables, if there is one.
    """

    centre: Array
    directions: dict[str, Array]
    probe: Probe | None

    @compiled
    def __call__(self, reading: Reading) -> Points:
        centred = reading.latent - self.centre[None]
        values = reading.outputs | {name: matmul(centred, x) for name, x in self.directions.items()}
        if self.probe is not None:
            values["probes"] = self.probe(reading.latent)
        names = sorted(values)
        groups = Groups(tuple((name, values[name].shape[1]) for name in names))
        return Points(reading.latent, concatenate([values[name] for name in names], axis=1), groups)


def observables_at(episodes: Episodes, plan: Plan, given: PyTree) -> Batched:
    """Return a map from frame ids to observables [N, O].

    Unless some are `given`, they are the observation and the reward for arriving at it.
    """
    obs = episodes.obs if given is None else given
    reward = episodes.reward if given is None else None
    if not jax.tree.leaves((obs, reward)):
        raise InputError("Probes need observables, and the episodes have no obs and no reward.")

    def read(frame_ids: Array) -> Array:
        frames = plan.frames.at(frame_ids)
        return as_matrix((take(obs, frames), take(reward, frames.later(-1))))

    return read


def fit_probe(runner: Runner, plan: Plan, observables: Batched, width: int) -> Probe:
    """Fit the plan's kind of probe from the fit half's true latents, which are `width` wide."""

    def read(frame_ids: Array) -> Array:
        return constant(concatenate([runner.latents(frame_ids), observables(frame_ids)], axis=1))

    examples = Examples(read, plan.fit, plan.num_training, width, runner.chunk)
    return fit_ridge(examples) if plan.probe == "ridge" else fit_mlp(examples, plan.key)
