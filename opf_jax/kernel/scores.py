"""What an evaluation returns. Shapes are fixed, so what does not exist is NaN, with a status."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.choices import Protocol
from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    as_matrix,
    constant,
    fetch,
    is_traced,
    namespace,
    stack,
)
from opf_jax.kernel.statistics.bootstrap import Estimate

_WITH_CONTEXT = ("full_f", "shared_f", "custom_f")


@partial(jax.jit, static_argnames="index")
def _column(array: jax.Array, index: int) -> jax.Array:
    return jnp.where(array[..., index] == -jnp.inf, jnp.nan, array[..., index])


@jax.tree_util.register_pytree_node_class
class Named(Mapping[str, Any]):
    """A read-only mapping over arrays whose last axis is named.

    Hundreds of scalar outputs would each be compiled, and each be copied from the device.
    A number that does not exist may be stored as -inf, so that `jax_debug_nans` passes over it. It
    is read as NaN.
    """

    def __init__(self, names: tuple[str, ...], stacked: PyTree) -> None:
        self._names = names
        self.stacked = stacked

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> "Named":
        return cls(tuple(arrays), stack(list(arrays.values()), axis=-1))

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        index = self._names.index(name)

        def column(array: Any) -> Any:
            if isinstance(array, jax.Array):
                with jax.debug_nans(False):
                    return _column(array, index)
            values = array[..., index]
            return np.where(values == -np.inf, np.float32(np.nan), values)

        return jax.tree.map(column, self.stacked)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Named({self._names}, {self.stacked!r})"

    def tree_flatten(self) -> tuple[tuple[PyTree], tuple[str, ...]]:
        return (self.stacked,), self._names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], children: tuple[PyTree]) -> "Named":
        return cls(names, *children)


class _Unpackable:
    """A dataclass that unpacks like a named tuple of its `_fields`.

    Programs unpack these records, so a field that is added later must stay out of `_fields`.
    """

    _fields: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _replace(self, **changes: Any) -> Self:
        return replace(self, **changes)  # type: ignore[type-var]


@dataclass(frozen=True)
class Status(_Unpackable):
    """Whether there is a score, and if not, why. Every field is a boolean scalar.

    Attributes:
        finite_weights: The parameters hold no NaN or inf. This can explain why another field is
            false, but it does not decide `ok`: a stored attention mask holds -inf, for example.
        finite_latents: The true latents hold no NaN or inf.
        finite_rollout: The predicted latents hold no NaN or inf.
        finite_functionals: The heads, probes and your functionals gave no NaN or inf.
        collapsed: The true latent is constant.
        matches_plan: The episodes have the lengths that the plan was made for.
        enough_episodes: Both halves of the split have anchors.
    """

    _fields: ClassVar = (
        "finite_weights",
        "finite_latents",
        "finite_rollout",
        "finite_functionals",
        "collapsed",
    )

    finite_weights: jax.Array
    finite_latents: jax.Array
    finite_rollout: jax.Array
    finite_functionals: jax.Array
    collapsed: jax.Array
    matches_plan: jax.Array | bool = True
    enough_episodes: jax.Array | bool = True

    @property
    def ok(self) -> jax.Array:
        """Whether there is a score."""
        finite = self.finite_latents & self.finite_rollout & self.finite_functionals
        return finite & ~self.collapsed & self.matches_plan & self.enough_episodes


class ProbeScores(NamedTuple):
    """How the probes did. The O observables are the flat observation's entries, then the reward.

    Attributes:
        r2: R² [O] on the evaluation half, and NaN for a constant observable.
        strength: The λ or weight decay [O] that was chosen.
        converged: Whether the training of an MLP probe converged.
        squared_errors: e² [1+R, O] on the data and each resample, by the metrics' prefix.
    """

    r2: jax.Array
    strength: jax.Array
    converged: jax.Array
    squared_errors: dict[str, jax.Array]


@dataclass(frozen=True, kw_only=True)
class Design:
    """How some scores were measured, which is needed to interpret them.

    `samples` counts the rollouts from each anchor, and is None for a model that does not sample.
    """

    protocol: Protocol
    horizon: int
    probe: str | None
    fit_anchors: int
    evaluated_anchors: int
    control_anchors: int
    usable_episodes: int
    num_units: int
    samples: int | None = None

    @property
    def units(self) -> int | None:
        return self.num_units if self.protocol == "episode" else None


class ValidCounts(NamedTuple):
    """How many of a plan's first anchors and units are real, if that is known only as it runs."""

    fit: Array
    evaluated: Array
    units: Array
    episodes: Array  # all those that have an anchor


def fingerprint(batch: PyTree) -> Array:
    """Return a hash of some arrays [N, ...] that NumPy and JAX agree on."""
    bits = constant(as_matrix(batch)).ravel().view(np.uint32)
    odd_numbers = 2 * namespace(bits).arange(len(bits), dtype=np.uint32) + 1
    return ((bits ^ (bits >> 16)) * odd_numbers).sum(dtype=np.uint32)


class Jumps(NamedTuple):
    """The squared, standardised change of the observation in some steps. Padding comes last."""

    usual: Array  # [N], within episodes
    around_resets: Array  # [3, N], in the step before a marked reset, in it, and after it
    num_usual: Array
    num_resets: Array


class Sample(NamedTuple):
    """What some scores were measured on, as far as that is known only when the program runs.

    Attributes:
        fingerprint: A hash of the evaluated anchors' data, by which samples are told apart.
        reward_spread: The SD of their logged rewards, or 0.
        num_valid: The real anchors and units, if those of the design are only the most.
        jumps: How the observations move, where flags mark the episodes' ends.
    """

    fingerprint: jax.Array
    reward_spread: jax.Array
    num_valid: ValidCounts | None
    jumps: Jumps | None = None


@dataclass(frozen=True)
class Scores(_Unpackable):
    """The result of `evaluate`, as a pytree of arrays.

    Attributes:
        metrics: An `Estimate` by name, such as "full_f" or "persistence.full_f".
        resampled: Each metric's values [R] in the plan's resamples, for paired comparisons.
        status: Whether there is a score, and if not, why.
        functionals: The error e of each functional, by group. A constant one has NaN.
        curve: Each metric [S] after 1 … S calls of the predictor. It is on the controls' anchors,
            and is empty without them.
        episodes: The numbers [G] of the episodes that were evaluated on. From
            `evaluate_rollouts`, each may stand for several, and the unused places hold -1.
        episode_errors: Each metric [G] within each of those, with σ from all of them.
        episode_shares: Each one's share [G] of the squared error, and of the heads' variance.
        alignment: One-step errors [3] with the recorded "action" or "reward" taken from the row
            before, the right row and the row after. It is empty without controls.
        probes: The probes' own results, if the plan has a probe.
        all_episodes: Each metric [1+R′] on both halves together and on their resamples, which
            `paired_difference` takes. It is empty unless episodes are resampled.
        is_rank_estimated: Whether "effective_rank" is an estimate, as it is for wide latents.
        reward_products: The means [3] of r̂², r̂ r and r², for the model's and the logged rewards.
    """

    _fields: ClassVar = (
        "metrics",
        "resampled",
        "status",
        "functionals",
        "curve",
        "episodes",
        "episode_errors",
        "episode_shares",
        "alignment",
        "probes",
    )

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
    all_episodes: Mapping[str, jax.Array] = field(default_factory=dict, repr=False)
    design: Design | None = field(default=None, repr=False)
    sample: Sample | None = field(default=None, repr=False)
    pooled_probe_errors: dict[str, jax.Array] = field(default_factory=dict, repr=False)
    is_rank_estimated: jax.Array | bool = field(default=False, repr=False)
    reward_products: jax.Array | None = field(default=None, repr=False)

    @property
    def units(self) -> int | None:
        """The `units` of `shortlist` and `paired_difference` for these scores' protocol.

        Those of `evaluate_rollouts` depend on the data, and so can be read only outside `jit`.
        """
        return actual_design(self).units if self.design else None


def actual_design(scores: Scores) -> Design:
    """Return the design with the real numbers of anchors. Of stacked scores, take the least."""
    assert scores.design is not None
    if scores.sample is None or scores.sample.num_valid is None:
        return scores.design
    num_valid = ValidCounts(*(int(np.min(x)) for x in jax.device_get(scores.sample.num_valid)))
    return replace(
        scores.design,
        fit_anchors=num_valid.fit,
        evaluated_anchors=num_valid.evaluated,
        control_anchors=min(scores.design.control_anchors, num_valid.evaluated),
        usable_episodes=num_valid.episodes,
        num_units=num_valid.units,
    )


jax.tree_util.register_dataclass(
    Status, data_fields=[entry.name for entry in fields(Status)], meta_fields=[]
)
jax.tree_util.register_dataclass(
    Scores,
    data_fields=[
        *Scores._fields,
        "all_episodes",
        "sample",
        "pooled_probe_errors",
        "is_rank_estimated",
        "reward_products",
    ],
    meta_fields=["design"],
)


def scalars(scores: Scores, prefix: str = "opf/") -> dict[str, Any]:
    """Flatten scores for W&B or TensorBoard, under keys such as "opf/full_f".

    Every metric of the model gets a key. `full_f` also gets "_low" and "_high" for its interval,
    and "_persistence" and "_shuffled_actions" for its controls, as do `shared_f` and `custom_f`.
    "ok" is 1 if there is a score. Outside `jit` the values are Python floats, or NumPy arrays if
    the scores are stacked.
    """
    scores = fetch(scores)
    flat = {"ok": scores.status.ok.astype("float32")}
    for name, estimate in scores.metrics.items():
        control, _, metric = name.rpartition(".")
        if not control:
            flat[name] = estimate.value
        if metric not in _WITH_CONTEXT:
            continue
        if control:
            flat[f"{metric}_{control}"] = estimate.value
        elif scores.resampled[name].shape[-1] > 1:
            flat |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return {
        prefix + name: value if is_traced(value) or value.ndim else float(value)
        for name, value in flat.items()
    }
