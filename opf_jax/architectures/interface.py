"""What an architecture provides.

This module, the registry and each architecture's `__init__.py` import nothing heavy, because
`--help` lists every architecture's options.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import GOAL_ADVICE, InputError

if TYPE_CHECKING:
    from opf_jax.agents.agent import Acting, Agent
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile

OptionValues = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Option:
    """A setting of one architecture. It becomes a row in the table of options.

    Attributes:
        name: The keyword.
        meaning: Its line in `--help`.
        is_file: Whether the value is a path.
        is_text: Whether it is some other text. If neither, it is a positive whole number.
        is_stored: Whether `opf convert` takes it and keeps it with the weights.
        affects_acting: Whether `opf collect` takes it, for the checkpoint that acts.
    """

    name: str
    meaning: str
    default: int | None = None
    is_file: bool = False
    is_text: bool = False
    is_stored: bool = True
    affects_acting: bool = False


@dataclass(frozen=True, kw_only=True)
class Save:
    """One checkpoint in the log folder of a training run.

    Attributes:
        architecture: The name of the architecture that has found it.
        source: The file or folder that is loaded.
        files: All that decides what it computes, such as the run's settings.
        run: The log folder.
        place: The file or folder that holds this save and no other.
        step: The training step, if the save tells it.
        is_finished: Whether training has written all of it.
    """

    architecture: str
    source: Path
    files: tuple[Path, ...]
    run: Path
    place: Path
    step: int | None
    is_finished: bool

    @property
    def name(self) -> str:
        return self.place.name if self.step is None else f"step_{self.step}"


class Architecture(ABC):
    """A family of checkpoints that opf-jax reads by itself.

    Attributes:
        name: The name in converted folders and results.
        title: The name in messages.
        companions: The names of files that belong to a checkpoint if they lie beside it.
        options: Its own settings. The methods get their values, after `read_options`.
        takes_unit_actions: Whether it is trained with continuous actions mapped onto [-1, 1].
        logs_simulator_steps: Whether its training log counts the simulator's steps where its saves
            count actions, which differ by the action repeat.
    """

    name: str
    title: str
    companions: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    takes_unit_actions: bool = False
    logs_simulator_steps: bool = False

    @abstractmethod
    def recognises(self, file: CheckpointFile) -> bool:
        """Say whether the file holds a model of this architecture."""

    @abstractmethod
    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        """Turn a recognised file into a parameter tree and a configuration."""

    @abstractmethod
    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        """Make the model for a task, and check it against the request's episodes."""

    @abstractmethod
    def store_config(self, config: Any) -> dict[str, Any]:
        """Return a configuration as JSON. Its keys are a stored format, so they never change."""

    @abstractmethod
    def restore_config(self, stored: Mapping[str, Any]) -> Any:
        """Read what `store_config` returned."""

    def read_options(self, options: OptionValues) -> OptionValues:
        """Replace the paths among the options by their content as JSON, once for a whole run."""
        return options

    def reopen(self, path: Path, weights: Weights, options: OptionValues) -> Weights:
        """Apply the options to the weights of a converted folder."""
        return weights

    def save_at(self, path: Path) -> Save | None:
        """Describe the save that a path stands for, if its training code writes log folders."""
        return None

    def digest(self, save: Save) -> str:
        """Hash all of a save that is read."""
        from opf_jax.files.digests import file_digest

        return file_digest(*save.files)

    def training_env(self, config: Any, task: str | None) -> TrainingEnv:
        """Say what the model was trained in, given any task that the user has named."""
        return TrainingEnv()

    def agent(self, weights: Weights, request: BindRequest, acting: Acting) -> Agent:
        """Make the model act for a simulator's rewards."""
        raise InputError(
            f"{request.path}: {self.title} has no policy or reward to act by, so it cannot play "
            f"for rewards. {GOAL_ADVICE}."
        )
