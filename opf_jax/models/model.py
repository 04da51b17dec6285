"""The interface between a world model and the kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import jax

from opf_jax.errors import InputError
from opf_jax.kernel.choices import BUILT_IN
from opf_jax.kernel.numerics.arrays import PyTree

Function = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class _ModelFields:
    encode: Function
    step: Function
    observe: Function | None = None
    features: Function | None = None
    heads: Function | None = None
    reward: Function | None = None
    policy: Function | None = None
    action_rows: int = 1
    frame_stack: int = 1
    reads_pixels: bool = False
    initial: Function | None = None
    update: Function | None = None
    terminal: Function | None = None
    with_obs: bool = False
    decode: Function | None = None
    goal_cost: Function | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_optional_function = field.default is None and value is not None
            if (is_optional_function or field.name in ("encode", "step")) and not callable(value):
                raise InputError(f"{field.name} must be a function, not a {type(value).__name__}.")
        if (self.initial is None) != (self.update is None):
            raise InputError("A model with memory needs both initial and update.")
        if self.update is not None and self.observe is not None:
            raise InputError("Give either initial and update, or observe, but not both.")
        if self.update is not None and self.action_rows != 1:
            raise InputError(
                "update takes one row at a time; with action_rows above 1, use observe."
            )
        if self.with_obs and not self.reads_pixels:
            raise InputError("with_obs adds the observation to the pixels; set reads_pixels too.")

    @property
    def has_memory(self) -> bool:
        return self.update is not None or self.observe is not None


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class WorldModel(_ModelFields):
    """A world model as pure JAX functions of one item, which the kernel batches and chunks.

    Parameters are an argument and never closed over, so that one compilation serves every
    checkpoint of a shape. States, observations and actions may be pytrees. A state keeps the float
    type that it began with. A Markov model needs only `encode` and `step`.

    To sample, give `encode`, `initial`, `update`, `observe` or `step` a last parameter named
    `key`, and score the model with `samples`. Every checkpoint gets the same keys. With `key=None`,
    a function gets its key only then, and should otherwise return its mean or its probabilities.

    Attributes:
        encode: `(params, obs) -> embedding` encodes one frame. Without memory, the embedding is
            the state.
        step: `(params, state, action) -> state` is one call of the model's own predictor.
        initial: `(params, embedding) -> state` begins the memory at an episode's first frame.
        update: `(params, state, action, embedding) -> state` takes in an action and the frame that
            it led to.
        observe: `(params, embeddings [T+1], actions [T]) -> states [T+1]` is the memory over a
            whole episode, in place of those two. It must be causal.
        features: `(params, state) -> [D]` gives what PCA and probes read. The default is the
            flattened state.
        heads: `(params, state) -> {"reward": r, "value": V}` gives either or both, as scalars.
        reward: `(params, state, action, next_state) -> []` gives the reward of one `step`.
        terminal: `(params, state) -> []` gives the probability that the episode has ended.
            Predicted rewards after that state count for that much less.
        policy: `(params, state) -> action` gives the action by which the model plays episodes.
        action_rows: One `step` covers this many rows of data. Above 1, `step` and `reward` get
            that many actions along a leading axis.
        frame_stack: Above 1, `encode` gets this many frames along a leading axis, oldest first.
            An episode's first frame is repeated at its start.
        reads_pixels: If true, `encode` gets `Episodes.pixels` instead of `Episodes.obs`.
        with_obs: If this is true as well, `encode` gets `{"obs": obs, "pixels": pixels}`.
        decode: `(params, state) -> obs` gives what `encode` takes, in the same units, for
            `explain`. A dict may leave keys out.
        goal_cost: `(params, state, goal_state) -> []` gives the cost of ending a plan in a state.
            The default is the squared distance between the two states' features.
    """


@dataclass(frozen=True, kw_only=True)
class TorchWorldModel(_ModelFields):
    """A world model as PyTorch functions of a batch, with the fields of `WorldModel`.

    The first argument of each function is the network, which is usually an `nn.Module`. The others
    are tensors on its device, or dicts or tuples of them, with the batch along the first axis. The
    functions run eagerly, in evaluation mode, without gradients and on copies of their tensors.
    Torch's random state is the same for every checkpoint, and a parameter named `key` gets a seeded
    `torch.Generator`.
    """


AnyModel = WorldModel | TorchWorldModel


@dataclass(frozen=True)
class Functional:
    """An observable of your own: `fn(params, state)` gives a scalar, or a vector of them.

    Each field counts with `weight` in `sqrt(Σ w e² / Σ w)`.
    """

    name: str
    fn: Callable[[PyTree, PyTree], jax.Array]
    weight: float = 1.0


jax.tree_util.register_dataclass(Functional, data_fields=["weight"], meta_fields=["name", "fn"])


def check_names(functionals: Sequence[Functional]) -> None:
    """Refuse functionals whose names would collide with each other or with the built-in groups."""
    names = [functional.name for functional in functionals]
    if len({*names, *BUILT_IN}) < len(names) + len(BUILT_IN):
        raise InputError(f"Functionals need distinct names other than {BUILT_IN}: {names}.")


def weights_of(functionals: Sequence[Functional]) -> dict[str, float]:
    return {functional.name: functional.weight for functional in functionals}
