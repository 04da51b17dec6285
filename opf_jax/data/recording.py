"""Episodes together with what is known about them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from opf_jax.agents.agent import Spec, to_unit_range
from opf_jax.data.frames import Frames
from opf_jax.data.selection import Alignment
from opf_jax.errors import Flag
from opf_jax.files.digests import array_digest
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree, take

_FRAMES_AT_ONCE = 64
_DUMMY_STEPS = 32


def named_leaves(tree: PyTree, name: str) -> dict[str, Any]:
    """List the arrays of a field by key, in the field's own order. A plain array gets `name`."""
    if tree is None:
        return {}
    if isinstance(tree, list | tuple):
        tree = dict(enumerate(tree))
    if not isinstance(tree, Mapping):
        return {name: tree}
    leaves = {}
    for key, child in tree.items():
        for inner, leaf in named_leaves(child, "").items():
            leaves[f"{key}/{inner}" if inner else str(key)] = leaf
    return leaves


def on_host(tree: PyTree, numbers: np.ndarray | None) -> PyTree:
    """Return a field as NumPy arrays of the chosen episodes. A dict keeps its keys' order."""
    if isinstance(tree, Mapping):
        return {key: on_host(child, numbers) for key, child in tree.items()}

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Frames):
            return leaf if numbers is None else leaf.of_episodes(numbers)
        array = leaf if isinstance(leaf, np.ndarray) else np.asarray(leaf)
        array = array if numbers is None else array[numbers]
        return array.astype(np.float32) if array.dtype == np.float64 else array

    return jax.tree.map(convert, tree)


def is_frames(leaf: Any) -> bool:
    """Return whether an array [E, T+1, ...] holds images."""
    if isinstance(leaf, Frames):
        return True
    return leaf.dtype == np.uint8 and len(leaf.shape) == 5 and bool({3, 9} & set(leaf.shape[2::2]))


def entry_names(widths: Mapping[str, int]) -> list[str]:
    """Name each entry of the vector that joins arrays of these widths."""
    names = []
    for key, width in widths.items():
        names += [f"{key}[{index}]" for index in range(width)] if width > 1 else [key]
    return names


def _joined(leaves: Sequence[np.ndarray]) -> np.ndarray | None:
    """Join arrays [E, T, ...] into one float32 array [E, T, width]."""
    matrices = [
        leaf.reshape(*leaf.shape[:2], math.prod(leaf.shape[2:])).astype(np.float32, copy=False)
        for leaf in leaves
    ]
    if len(matrices) > 1:
        return np.concatenate(matrices, axis=-1)
    return matrices[0] if matrices else None


@dataclass(frozen=True, kw_only=True)
class Recording:
    """Episodes on the host, with their provenance.

    Attributes:
        episodes: The episodes, with the keys, shapes and integer types that their file has.
        name: The file's path, or another description for messages.
        numbers: Each episode's number in the file.
        action_bounds: The lowest and highest actions [2, A] of the environment, if they are known.
        order_is_stated: Whether the user has said in which order the observation's entries join.
        alignment: How the file's "action" and "reward" were taken to be aligned.
        resets_are_known: Whether the file marks every reset, or the user has said where they are.
    """

    episodes: Episodes
    name: str
    numbers: Sequence[int]
    task: str | None = None
    action_repeat: int | None = None
    action_bounds: np.ndarray | None = None
    policy: str | None = None
    flags: tuple[Flag, ...] = ()
    order_is_stated: bool = False
    alignment: Mapping[str, Alignment] = field(default_factory=dict)
    resets_are_known: bool = False

    def of_episodes(self, indices: Sequence[int]) -> "Recording":
        episodes = Episodes(*(on_host(tree, np.array(indices)) for tree in self.episodes))
        return replace(self, episodes=episodes, numbers=[self.numbers[i] for i in indices])

    def pieces(self, indices: np.ndarray, starts: np.ndarray, steps: np.ndarray) -> "Recording":
        """Return new episodes, which are so many `steps` of some of these, from their `starts`."""

        def cut(tree: PyTree, rows: np.ndarray) -> PyTree:
            if isinstance(tree, Mapping):
                return {key: cut(child, rows) for key, child in tree.items()}
            if isinstance(tree, Frames):
                return tree.pieces(indices, starts, int(rows.max()))
            offsets = np.minimum(np.arange(rows.max()), np.maximum(rows[:, None] - 1, 0))
            return take(tree, (indices[:, None], starts[:, None] + offsets))

        obs, action, reward, _, pixels = self.episodes
        episodes = Episodes(
            cut(obs, steps + 1),
            cut(action, steps),
            cut(reward, steps),
            steps,
            cut(pixels, steps + 1),
        )
        return replace(self, episodes=episodes, numbers=[self.numbers[i] for i in indices])

    def to_unit_range(self, actions: np.ndarray) -> np.ndarray:
        """Map some of the environment's actions [..., A] from its bounds onto [-1, 1]."""
        if self.action_bounds is None or actions.dtype.kind != "f":
            return actions
        return to_unit_range(actions, *self.action_bounds)

    @cached_property
    def in_unit_range(self) -> "Recording":
        """Return these episodes with their actions mapped onto [-1, 1]."""
        if self.action_bounds is None:
            return self
        episodes = self.episodes._replace(action=self.to_unit_range(self.episodes.action))
        return replace(self, episodes=episodes, action_bounds=None)

    @cached_property
    def action_rows(self) -> np.ndarray:
        """List the flat actions [N, A] that are not padding."""
        _, steps = self.episodes.shape
        return self.flat.action[np.arange(steps) < self.episodes.lengths()[:, None]]

    @property
    def frame_arrays(self) -> list[Any]:
        """List the arrays of frames, both beside the observation and in it."""
        in_obs = [leaf for leaf in named_leaves(self.episodes.obs, "").values() if is_frames(leaf)]
        return [*named_leaves(self.episodes.pixels, "").values(), *in_obs]

    @property
    def _vectors(self) -> dict[str, np.ndarray]:
        entries = named_leaves(self.episodes.obs, "obs")
        return {key: leaf for key, leaf in entries.items() if not is_frames(leaf)}

    @cached_property
    def flat(self) -> Episodes:
        """Return the episodes with each observation and action as one float32 vector."""
        actions = named_leaves(self.episodes.action, "action")
        return self.episodes._replace(
            obs=_joined(list(self._vectors.values())), action=_joined(list(actions.values()))
        )

    @property
    def flattening_flags(self) -> tuple[Flag, ...]:
        """Return the flags for a model that reads the flat observation."""
        if self.order_is_stated or len(self._vectors) < 2:
            return ()
        keys = ", ".join(self._vectors)
        message = f"The observation joins {keys} in that order; --obs-keys sets another."
        return (Flag("assumed_obs_order", message),)

    @property
    def observable_names(self) -> list[str]:
        """Name what probes predict: the flat observation's entries, and then the reward."""
        names = entry_names({key: math.prod(leaf.shape[2:]) for key, leaf in self._vectors.items()})
        return names if self.episodes.reward is None else [*names, "reward"]

    @cached_property
    def observables(self) -> np.ndarray | None:
        """Return the flat observation at each time, with the reward for arriving: [E, T+1, O]."""
        columns = [] if self.flat.obs is None else [self.flat.obs]
        if self.episodes.reward is not None:
            columns.append(np.pad(self.episodes.reward, [(0, 0), (1, 0)]))
        return _joined(columns)

    @cached_property
    def digest(self) -> str:
        """Hash the numbers that were read, so that equal data in any layout have one digest."""
        arrays = (self.flat.obs, self.flat.action, self.flat.reward, self.flat.lengths())
        return array_digest(array for array in arrays if array is not None)

    @property
    def structure(self) -> list[str]:
        """Describe the keys, shapes and types, which the digest does not cover."""
        fields = {"obs": self.episodes.obs, "action": self.episodes.action}
        return [f"{key} {x.dtype} {x.shape}" for key, x in named_leaves(fields, "").items()]

    @cached_property
    def frames_digest(self) -> str:
        """Hash all the frames. They can be huge, so do this only for a model that reads them."""

        def blocks() -> Iterator[np.ndarray]:
            for frames in self.frame_arrays:
                for episode, steps in enumerate(self.episodes.lengths()):
                    num_blocks = steps // _FRAMES_AT_ONCE + 1
                    for times in np.array_split(np.arange(steps + 1), num_blocks):
                        yield frames[episode, times]

        return array_digest(blocks())


def dummy_episode(spec: Spec, frame_size: int | None, steps: int = _DUMMY_STEPS) -> Recording:
    """Return an episode in a simulator's shapes, to try a model on before anything is played."""
    rng, steps = np.random.default_rng(0), max(steps, _DUMMY_STEPS)

    def wobbling(first: np.ndarray) -> np.ndarray:
        """Vary an observation a little, so that it matters how many of them a model remembers."""
        rows = np.stack([first] * (steps + 1))[None]
        if rows.dtype.kind == "f":  # The first stays real, to be held against a file's ranges.
            rows[:, 1:] *= rng.uniform(0.99, 1, rows[:, 1:].shape)
        return rows

    pixels = np.zeros((1, steps + 1, frame_size, frame_size, 3), np.uint8) if frame_size else None
    episodes = Episodes(
        action=spec.applicable(spec.random_actions(rng, 1, steps)),
        obs=jax.tree.map(wobbling, spec.obs),
        reward=np.zeros((1, steps), np.float32),
        pixels=pixels,
    )
    return Recording(
        episodes=episodes,
        name=spec.task,
        numbers=[0],
        task=spec.task,
        action_bounds=spec.action_bounds,
    )
