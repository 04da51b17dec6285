"""Read episodes in any known layout or from memory, and write them in our layout."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data import resets as unmarked
from opf_jax.data.alignment import aligned
from opf_jax.data.assemble import assemble
from opf_jax.data.checks import check_action_bounds, check_finite, for_scoring
from opf_jax.data.layouts.detect import FORMAT, open_source
from opf_jax.data.layouts.source import Source
from opf_jax.data.padding import padding_flag, real_steps
from opf_jax.data.recording import Recording, named_leaves, on_host
from opf_jax.data.selection import Alignment, ArrayRoles, Resets, Selection, stated_roles
from opf_jax.errors import InputError
from opf_jax.files.arrays import reading
from opf_jax.files.paths import StrPath, is_path, local_path
from opf_jax.kernel.episodes import Episodes

_WARNED = (
    *("unused_rows", "unmarked_padding", "repeated_episodes"),
    *("unmarked_resets", "shifted_resets", "moved_ends", "inferred_layout"),
)


def _read(
    file: Path,
    source: Source,
    numbers: Sequence[int],
    selection: Selection,
    steps: np.ndarray | None = None,
) -> Recording:
    stated_obs = stated_roles(selection.arrays).get("obs", ())
    return Recording(
        episodes=assemble(file, source, numbers, selection.obs_keys, steps),
        name=str(file),
        numbers=numbers,
        task=source.task,
        action_repeat=source.action_repeat,
        action_bounds=source.action_bounds,
        policy=source.policy,
        flags=source.flags,
        order_is_stated=bool(selection.obs_keys) or len(stated_obs) > 1,
        alignment={"action": source.action_alignment, "reward": source.reward_alignment},
        resets_are_known=source.marks_all_resets
        or bool(selection.resets and not selection.autoreset),
    )


def _without_padding(
    file: Path, source: Source, padded: Recording, selection: Selection
) -> Recording:
    """Read the episodes again without their padding, so that they equal those of a clean file."""
    lengths, steps = padded.episodes.lengths(), real_steps(padded)
    if (steps == lengths).all():
        return padded
    if not steps.any():
        raise InputError(f"{file}: its frames are all black, as padding is.")
    numbers = [number for number, count in zip(padded.numbers, steps, strict=True) if count]
    flag = padding_flag(lengths, steps, "store each episode's steps, and set --arrays length=NAME")
    source = replace(source, flags=(*source.flags, flag))
    return _read(file, source, numbers, selection, steps[steps > 0])


def _cut_at_resets(file: Path, source: Source, selection: Selection) -> Source:
    if isinstance(selection.resets, int):
        return unmarked.cut(source, unmarked.every(selection.resets, source))
    if selection.autoreset and not source.is_table:
        raise InputError(f"{file}: --resets {selection.resets} is only for tables and buffers.")
    if selection.resets != "jumps":
        return source
    numbers = range(source.count)
    whole = _read(file, aligned(file, source, numbers, selection), numbers, selection)
    check_finite(whole)
    first_rows = unmarked.inner_jumps(whole)
    source = replace(source, flags=source.flags + unmarked.cut_flags(first_rows))
    return unmarked.cut(source, first_rows)


def _with_padding_marked(recording: Recording) -> Recording:
    lengths, steps = recording.episodes.lengths(), real_steps(recording)
    if (steps == lengths).all():
        return recording
    episodes = recording.episodes._replace(length=steps)
    flag = padding_flag(lengths, steps, "give `length`")
    return replace(recording, episodes=episodes, flags=(flag,))


def _from_memory(episodes: Episodes, selection: Selection) -> Recording:
    """Take all the episodes, or the seeded subset that a file of them would give."""
    if episodes.length is not None:
        episodes = episodes._replace(length=np.asarray(episodes.length))
    episodes.check()
    count, _ = episodes.shape
    numbers = selection.episode_numbers(count)
    subset = np.array(numbers) if len(numbers) < count else None
    chosen = Episodes(*(on_host(field, subset) for field in episodes))
    if selection.obs_keys:
        if not isinstance(chosen.obs, Mapping) or not set(selection.obs_keys) <= chosen.obs.keys():
            held = list(named_leaves(chosen.obs, "obs"))
            raise InputError(f"obs_keys names {list(selection.obs_keys)}, but obs has {held}.")
        chosen = chosen._replace(obs={key: chosen.obs[key] for key in selection.obs_keys})
    if selection.action_alignment or selection.reward_alignment:
        raise InputError("Episodes in memory are aligned already; drop the alignment.")
    if selection.arrays:
        raise InputError("Episodes in memory have their roles already; drop `arrays`.")
    if selection.autoreset:
        raise InputError("Episodes in memory have no done flags; drop `resets`.")
    recording = Recording(
        episodes=chosen,
        name="the episodes",
        numbers=numbers,
        order_is_stated=bool(selection.obs_keys),
        resets_are_known=selection.resets is not None,
    )
    if chosen.length is None:
        recording = _with_padding_marked(recording)
    check_finite(recording)
    return unmarked.cut_in_memory(recording, selection.resets) if selection.resets else recording


def _from_file(path: StrPath, selection: Selection) -> Recording:
    if not is_path(path):
        raise InputError(f"Episodes must be a path or opf.Episodes, not a {type(path).__name__}.")
    file = local_path(path)
    with reading(file):
        source = _cut_at_resets(file, open_source(file, selection), selection)
        if not source.count:
            raise InputError(f"{file}: it holds no episodes.")
        numbers = selection.episode_numbers(source.count)
        source = aligned(file, source, numbers, selection)
        is_unmarked = source.is_one_episode and source.alignment_is != "stated"
        if is_unmarked and source.count == 1 and selection.resets is None:
            raise InputError(
                f"{file}: nothing marks where its episodes end. If no array does, set --resets to "
                f"the rows of an episode, or to `jumps`. {source.inventory()}"
            )
        recording = _read(file, source, numbers, selection)
        if source.may_be_padded:
            recording = _without_padding(file, source, recording, selection)
    check_finite(recording)
    check_action_bounds(recording)
    return recording


def read_recording(path: StrPath | Episodes, selection: Selection | None = None) -> Recording:
    """Read episodes, together with what their file says about them."""
    selection = selection or Selection()
    if isinstance(path, Episodes):
        recording = _from_memory(path, selection)
    else:
        recording = _from_file(path, selection)
    return unmarked.without_reset_steps(recording) if selection.resets == "jumps" else recording


def load_episodes(
    path: StrPath,
    *,
    task: str | None = None,
    max_episodes: int | None = None,
    seed: int = 0,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    arrays: ArrayRoles | None = None,
    flatten: bool = True,
) -> Episodes:
    """Read episodes from `.npz`, HDF5 or Torch files, a Minari dataset or a run's replay.

    What was inferred or left out, and episodes that look wrong, are reported as warnings.

    Frames stay on the disk, and `evaluate` reads them as needed. `pixels[episodes, times]` reads
    some frames, and `numpy.asarray(pixels)` reads all.

    Args:
        path: The file, folder or glob.
        task: The task whose episodes are taken from a chunk.
        max_episodes: The size of a random subset to take, without reading the rest.
        seed: The seed of that subset.
        obs_keys: The entries that make up the observation, in order.
        action_alignment: Whether the action in a row is "leaving" that row's observation or
            "arriving" at it. Each known layout has its default.
        reward_alignment: The same choice for the reward.
        resets: Where episodes begin if nothing marks it: after this many rows, or at "jumps".
            Or whether a reset follows a done flag in the "same_step" or in the "next_step".
        arrays: The array that plays each role, where its name is not a usual one, as in
            `{"obs": ["position", "velocity"], "action": "ctrl"}`.
        flatten: Whether each observation and action becomes one float32 vector. If false, they
            keep the file's keys, shapes and integer types.
    """
    selection = Selection(
        task=task,
        max_episodes=max_episodes,
        seed=seed,
        obs_keys=obs_keys,
        action_alignment=action_alignment,
        reward_alignment=reward_alignment,
        resets=resets,
        arrays=arrays,
    )
    recording = read_recording(path, selection)
    for flag in for_scoring(recording).flags:
        if flag.code in _WARNED:
            warnings.warn(f"{recording.name}: {flag.message}", stacklevel=2)
    return recording.flat if flatten else recording.episodes


def obs_arrays(obs: Any) -> dict[str, Any]:
    """Name the observation's arrays as our files do."""
    return {f"obs/{key}" if key else "obs": leaf for key, leaf in named_leaves(obs, "").items()}


def stored_arrays(recording: Recording) -> dict[str, Any]:
    """Return the arrays of our own file, for episodes that were played here."""
    episodes = recording.episodes
    return {
        "format": FORMAT,
        **obs_arrays(episodes.obs),
        "action": episodes.action,
        "reward": episodes.reward,
        "length": episodes.length,
        "pixels": episodes.pixels,
        "task": recording.task,
        "action_repeat": recording.action_repeat,
        "action_bounds": recording.action_bounds,
        "policy": recording.policy,
    }
