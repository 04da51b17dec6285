"""The functionals φ of one model as a single vector [K], and the sets F that are made of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.numerics.moments import CONSTANT_BELOW, Moments
from opf_jax.kernel.numerics.pca import Basis
from opf_jax.kernel.numerics.probes import Probe
from opf_jax.kernel.passes.refits import Refits
from opf_jax.kernel.subject import Reading
from opf_jax.models.model import Functional

GOOD_R2 = 0.7
POOLED_GEOMETRY = "geometry of all episodes"  # This group serves only the intervals.
BUILT_IN = (*HEADS, "geometry", "probes")


def check_names(functionals: Sequence[Functional]) -> None:
    """Refuse functionals whose names would collide with each other or with the built-in groups."""
    names = [functional.name for functional in functionals]
    if len({*names, *BUILT_IN}) < len(names) + len(BUILT_IN):
        raise InputError(f"Functionals need distinct names other than {BUILT_IN}: {names}.")


class Layout:
    """Where each group of functionals, such as "geometry" or "reward", lies in the vector."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.columns: dict[str, slice] = {}
        self.size = 0
        for name in sorted(sizes):
            self.columns[name] = slice(self.size, self.size + sizes[name])
            self.size += sizes[name]

    def head(self, name: str) -> int | None:
        """Give the column of r or V, if the model has that head."""
        return self.columns[name].start if name in self.columns else None

    def mask(self, *groups: str) -> np.ndarray:
        """Give weights [K] that are 1 in whichever of these groups exist, and 0 elsewhere."""
        mask = np.zeros(self.size, np.float32)
        for group in self.columns.keys() & set(groups):
            mask[self.columns[group]] = 1
        return mask

    def with_pooled_geometry(self) -> np.ndarray:
        """Give the columns [K] that put the directions of all episodes in the usual ones' place."""
        columns = np.arange(self.size)
        columns[self.columns["geometry"]] = columns[self.columns[POOLED_GEOMETRY]]
        return columns

    def usable(self, truth: Moments) -> jax.Array:
        """Say which functionals [K] vary on the true latents. r and V also need σ > 1e-4."""
        return truth.varies & (truth.variance > CONSTANT_BELOW**2 * self.mask(*HEADS))

    def sets(self, r2: jax.Array | None, own_weights: Mapping[str, Any]) -> dict[str, Any]:
        """Give the weights [K] of every F that the model has, by the name of its metric.

        `r2` [O] is that of the probes, and `own_weights` are those of the user's functionals.
        """
        sets: dict[str, Any] = {
            "full_f": self.mask("geometry", *HEADS),
            "geometry": self.mask("geometry"),
        }
        if "reward" in self.columns:
            sets["reward_slice"] = self.mask("reward")
        if "value" in self.columns:
            sets["value_slice"] = self.mask(*HEADS)
        if r2 is not None:
            good = jnp.where(r2 >= GOOD_R2, 1.0, 0.0)
            nothing = jnp.zeros(self.size, jnp.float32)
            sets["shared_f"] = self.mask("probes")
            sets["restricted_f"] = nothing.at[self.columns["probes"]].set(good)
        if own_weights:
            weighted = [
                jnp.float32(weight) * self.mask(name) for name, weight in own_weights.items()
            ]
            sets["custom_f"] = jnp.stack(weighted).sum(0)
            sets["extended_f"] = sets["custom_f"] + sets["full_f"]
        return sets


class Point(NamedTuple):
    """One state, as all the errors see it."""

    latent: jax.Array  # [D]
    functionals: jax.Array  # [K]


class Readout:
    """The fitted directions and probe, which complete a model's reading of a state to a point."""

    def __init__(
        self, basis: Basis, refits: Refits | None, probe: Probe | None, example: Reading
    ) -> None:
        self.basis = basis
        self.refits = refits
        self.probe = probe
        shapes = jax.eval_shape(self._groups, example)
        self.layout = Layout({name: group.size for name, group in shapes.items()})

    def _groups(self, reading: Reading) -> dict[str, jax.Array]:
        groups = reading.outputs | {"geometry": self.basis(reading.latent)}
        if self.refits is not None:
            groups[POOLED_GEOMETRY] = self.refits.of_all_episodes(reading.latent)
        if self.probe is not None:
            groups["probes"] = self.probe(reading.latent)
        return groups

    def __call__(self, reading: Reading) -> Point:
        groups = self._groups(reading)
        functionals = jnp.concatenate([groups[name] for name in self.layout.columns])
        return Point(reading.latent, functionals)
