"""The records that pass between an architecture and the rest of the program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from opf_jax.data.recording import Recording
from opf_jax.errors import Flag
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.model import AnyModel, Functional
from opf_jax.models.params import Params


@dataclass(frozen=True, eq=False)
class InMemory:
    """Weights that were passed in Python."""

    name: str
    params: Any

    def __str__(self) -> str:
        return self.name


Source = Path | InMemory
Loaded = TypeVar("Loaded")


class Weights(NamedTuple):
    """The content of a checkpoint's file, before it is bound to a task.

    Attributes:
        architecture: The architecture's name.
        config: The architecture's own description of the model's shape.
        params: Nested dicts of float32 NumPy arrays.
        flags: What had to be assumed in reading them.
    """

    architecture: str
    config: Any
    params: dict[str, Any]
    flags: tuple[Flag, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BindRequest:
    """What some weights are to be used for.

    Attributes:
        path: Their file, for messages.
        task: The task that the user named.
        discount: The discount that the user gave, or else the task's.
        discount_is_given: Whether the user gave it.
        recording: The episodes that the model will run on, if they are known.
        options: The values of the architecture's own options.
    """

    path: Path
    task: str | None
    discount: float
    discount_is_given: bool
    recording: Recording | None
    options: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A model that is ready to run. This is all that the jobs know of one.

    Attributes:
        model: Its functions.
        params: Their first argument.
        num_parameters: The number of learned weights.
        discount: The γ of its Bellman residual.
        reads_vectors: Whether it takes each observation and action as one float32 vector, and not
            with the keys and types of the file.
        takes_unit_actions: Whether an environment's actions are mapped onto [-1, 1] for it.
        action_stats: The mean and SD of its training actions, if it plans in those units.
        convert: What turns a simulator's episodes into the form that a user's model takes.
        frame_size: The side at which it encodes frames, if that is known.
        screens_in_bfloat16: Whether bfloat16 is known to leave the order of such models alone.
        program: The `Preflight.program` of a user's own code. Compiled code is shared only by
            checkpoints for which it is equal.
        functionals: The user's own functionals of its states.
        settings: What was inferred about it, for a result's settings.
        flags: What had to be assumed, and how it differs from the episodes.
    """

    model: AnyModel
    params: PyTree
    num_parameters: int
    discount: float
    reads_vectors: bool = True
    takes_unit_actions: bool = False
    action_stats: tuple[np.ndarray, np.ndarray] | None = None
    convert: Callable[[Episodes], Episodes] | None = None
    frame_size: int | None = None
    screens_in_bfloat16: bool = False
    program: str | None = None
    functionals: tuple[Functional, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    flags: tuple[Flag, ...] = ()

    @property
    def code_key(self) -> dict[str, Any]:
        """Return what the user's own code adds to the key of a cached result."""
        weights = [(functional.name, float(functional.weight)) for functional in self.functionals]
        return {"program": self.program, "functionals": weights, "flags": self.flags}

    def episodes_of(self, recording: Recording) -> Episodes:
        """Return the recording's episodes in the form that this model takes."""
        if self.convert is not None:
            return self.convert(recording.episodes)
        recording = recording.in_unit_range if self.takes_unit_actions else recording
        return recording.flat if self.reads_vectors else recording.episodes

    def actions_of(self, recording: Recording, sequences: np.ndarray) -> np.ndarray:
        """Return candidates [B, Q, H, ...] for the recording's task in that form too."""
        sequences = recording.to_unit_range(sequences) if self.takes_unit_actions else sequences
        if not self.reads_vectors:
            return sequences
        return sequences.reshape(*sequences.shape[:3], -1).astype(np.float32, copy=False)


class Opened(NamedTuple, Generic[Loaded]):
    """A checkpoint or its agent, known well enough to look up a cached result.

    A built-in checkpoint has not been read yet. A user's has been loaded, since only the loaded
    model tells what will run.

    Attributes:
        key: All that decides what it computes, besides the bytes of its files.
        load: A function that returns the model or the agent. It reads nothing a second time.
        settings: What describes it in a result, and may change while the key stays the same.
    """

    key: Mapping[str, Any]
    load: Callable[[], Loaded]
    settings: Mapping[str, Any] = {}


def count_parameters(params: PyTree) -> int:
    return sum(int(np.size(leaf)) for leaf in jax.tree.leaves(Params.split(params)))
