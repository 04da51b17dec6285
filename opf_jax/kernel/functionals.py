"""The functionals φ of one model as a single vector, and the sets F that are made of them."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.chunks import Moments
from opf_jax.kernel.model import Functional, PyTree, WorldModel, features_of, flatten
from opf_jax.kernel.pca import Basis
from opf_jax.kernel.probes import Probe

HEADS = ("reward", "value")
GOOD_R2 = 0.7
_BUILT_IN = (*HEADS, "geometry", "probes")


class Readout:
    """All that is read from a state. `columns` says where each group lies in the vector [K]."""

    def __init__(
        self,
        model: WorldModel,
        params: PyTree,
        basis: Basis,
        probe: Probe | None,
        custom: Sequence[Functional],
        example: PyTree,
    ) -> None:
        names = [functional.name for functional in custom]
        if len({*names, *_BUILT_IN}) < len(names) + len(_BUILT_IN):
            raise InputError(f"Functionals need distinct names other than {_BUILT_IN}: {names}.")

        @jax.jit  # so that the heads are traced once, however often they are called
        def groups(params: PyTree, state: PyTree) -> dict[str, jax.Array]:
            heads = dict(model.heads(params, state)) if model.heads else {}
            if any(name not in HEADS or jnp.size(head) != 1 for name, head in heads.items()):
                shapes = {name: jnp.shape(head) for name, head in heads.items()}
                raise InputError(
                    f"heads must return scalars named 'reward' or 'value', not {shapes}; "
                    "pass anything else as a Functional."
                )
            latent = features_of(model, params, state)
            found = (
                heads | {"geometry": basis(latent)} | ({"probes": probe(latent)} if probe else {})
            )
            found |= {functional.name: functional.fn(params, state) for functional in custom}
            return {name: flatten(values) for name, values in found.items()}

        self._groups, self._params, self._custom = groups, params, custom
        sizes = {name: x.shape[0] for name, x in groups.eval_shape(params, example).items()}
        ends = np.cumsum(list(sizes.values())).tolist()
        self.columns = {n: slice(end - sizes[n], end) for n, end in zip(sizes, ends, strict=True)}
        self.size = ends[-1]

    def __call__(self, state: PyTree) -> jax.Array:
        groups = self._groups(self._params, state)
        return jnp.concatenate([groups[name] for name in self.columns])

    def head(self, name: str) -> int | None:
        """The column of r or V, if the model has it."""
        return self.columns[name].start if name in self.columns else None

    def _mask(self, *groups: str) -> np.ndarray:
        mask = np.zeros(self.size, np.float32)
        for group in self.columns.keys() & set(groups):
            mask[self.columns[group]] = 1
        return mask

    def usable(self, truth: Moments) -> jax.Array:
        """Which functionals [K] vary on the true latents; r and V need σ > 1e-4 as well."""
        return truth.varies & (truth.variance > 1e-8 * self._mask(*HEADS))

    def sets(self, r2: jax.Array | None) -> dict[str, jax.Array | np.ndarray]:
        """The weights [K] of every F that the model has; `r2` is that of the probes."""
        sets: dict[str, jax.Array | np.ndarray] = {
            "full_f": self._mask("geometry", *HEADS),
            "geometry": self._mask("geometry"),
        }
        if "reward" in self.columns:
            sets["reward_slice"] = self._mask("reward")
        if "value" in self.columns:
            sets["value_slice"] = self._mask(*HEADS)
        if r2 is not None:
            sets["shared_f"] = self._mask("probes")
            none = jnp.zeros(self.size, jnp.float32)
            sets["restricted_f"] = none.at[self.columns["probes"]].set(jnp.float32(r2 >= GOOD_R2))
        if self._custom:
            weights = jnp.stack([jnp.float32(f.weight) * self._mask(f.name) for f in self._custom])
            sets["custom_f"] = weights.sum(0)
            sets["extended_f"] = sets["custom_f"] + sets["full_f"]
        return sets
