"""What an evaluation returns. Shapes are fixed: what does not exist is NaN, with a status."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

from opf_jax.kernel.bootstrap import Estimate
from opf_jax.kernel.model import PyTree


@jax.tree_util.register_pytree_node_class
class Named(Mapping[str, Any]):
    """A read-only mapping over arrays whose last axis is named.

    Hundreds of scalar outputs would each be compiled, and each be copied from the device.
    """

    def __init__(self, names: tuple[str, ...], stacked: PyTree) -> None:
        self._names, self._stacked = names, stacked

    def __getitem__(self, name: str) -> Any:
        index = {name: index for index, name in enumerate(self._names)}[name]

        def column(x: Any) -> Any:
            on_device = isinstance(x, jax.Array)  # where x[..., index] would transfer the index
            return jax.lax.index_in_dim(x, index, x.ndim - 1, False) if on_device else x[..., index]

        return jax.tree.map(column, self._stacked)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Named({self._names}, {self._stacked!r})"

    def tree_flatten(self) -> tuple[tuple[PyTree], tuple[str, ...]]:
        return (self._stacked,), self._names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], children: tuple[PyTree]) -> "Named":
        return cls(names, *children)


class Status(NamedTuple):
    """Why there may be no score. Every field is a boolean scalar."""

    finite_weights: jax.Array
    finite_latents: jax.Array
    finite_rollout: jax.Array
    finite_functionals: jax.Array
    collapsed: jax.Array

    @property
    def ok(self) -> jax.Array:
        finite = self.finite_weights & self.finite_latents & self.finite_rollout
        return finite & self.finite_functionals & ~self.collapsed


class ProbeScores(NamedTuple):
    """The probes, for K observables: the entries of the flat observation, then the reward.

    Attributes:
        r2: [K] on the evaluation half; NaN for a constant observable.
        strength: [K], the chosen λ or weight decay.
        converged: whether the MLP's training did.
        squared_errors: e² [1+R, K] on the data and each resample, by the metrics' prefix.
    """

    r2: jax.Array
    strength: jax.Array
    converged: jax.Array
    squared_errors: dict[str, jax.Array]


class Scores(NamedTuple):
    """The result of `evaluate`, as a pytree of arrays.

    Attributes:
        metrics: `(value, low, high)` by name, such as "full_f" or "persistence.full_f".
        resampled: each metric's values [R] in the plan's resamples, for paired comparisons.
        status: whether there is a score, and if not, why.
        functionals: e for each functional, by group; NaN where one was left out as constant.
        curve: each metric [S] after 1 … S calls of the predictor; empty without controls.
        episodes: the numbers [M] of the episodes that were evaluated on.
        episode_errors: each metric within each of those [M], with σ from all of them.
        episode_shares: each one's share [M] of the squared error, and of the heads' variance.
        alignment: one-step errors [3] with the recorded "action" or "reward" taken from the row
            before, the right row and the row after; empty without controls.
        probes: None unless the plan has a probe.
    """

    metrics: Mapping[str, Estimate]
    resampled: Mapping[str, jax.Array]
    status: Status
    functionals: dict[str, jax.Array]
    curve: Mapping[str, jax.Array]
    episodes: jax.Array
    episode_errors: Mapping[str, jax.Array]
    episode_shares: Mapping[str, jax.Array]
    alignment: dict[str, jax.Array]
    probes: ProbeScores | None
