"""Check episodes once, before any model runs on them."""

from dataclasses import replace

import numpy as np

from opf_jax.data.recording import Recording, named_leaves
from opf_jax.data.resets import jump_flags
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.digests import array_digest

_FILE_REMEDY = (
    "mark padding with --arrays length=NAME or mask=NAME, or if the row is filler, set "
    "--action-alignment and --reward-alignment"
)


def check_finite(recording: Recording) -> None:
    """Refuse NaN and inf anywhere but in padding."""
    episodes = recording.episodes
    _, steps = episodes.shape
    lengths = episodes.lengths()[:, None]
    fields = {
        **named_leaves(episodes.obs, "obs"),
        **{f"the {key}": leaf for key, leaf in named_leaves(episodes.action, "action").items()},
        **named_leaves(episodes.reward, "the reward"),
    }
    for name, leaf in fields.items():
        if leaf.dtype.kind != "f" or not leaf.size:
            continue
        rows = leaf.shape[1]
        is_real = (np.arange(rows) < lengths + (rows - steps)) & (lengths > 0)
        is_finite = np.isfinite(leaf).reshape(len(leaf), rows, -1).all(2)
        bad = np.argwhere(is_real & ~is_finite)
        if len(bad):
            episode, row = bad[0]
            field = "reward" if leaf is episodes.reward else "action"
            if rows == steps and recording.alignment.get(field) == "arriving":
                row += 1  # The file has a row of filler before the first step.
            remedy = _FILE_REMEDY if recording.alignment else "mark padding with `length`"
            raise InputError(
                f"{recording.name}: {name} of episode {recording.numbers[episode]} holds NaN or "
                f"inf in row {row}. Mend the data, or {remedy}."
            )


def check_action_bounds(recording: Recording) -> None:
    bounds, action = recording.action_bounds, recording.episodes.action
    if bounds is None:
        return
    fits = bounds.dtype.kind in "iuf" and bounds.shape == (2, *np.shape(action)[2:])
    if not (fits and np.isfinite(bounds).all() and (bounds[0] <= bounds[1]).all()):
        raise InputError(
            f"{recording.name}: action_bounds must hold the lowest and then the highest action."
        )


def _fingerprints(recording: Recording) -> list[str]:
    """Hash each episode's vectors. Of its frames, the first and the last stand for all."""
    flat = recording.flat
    frames = recording.frame_arrays if flat.obs is None else []
    fingerprints = []
    for episode, steps in enumerate(flat.lengths()):
        arrays = [flat.action[episode, :steps]]
        arrays += [] if flat.obs is None else [flat.obs[episode, : steps + 1]]
        arrays += [pixels[episode, np.array([0, steps])] for pixels in frames]
        fingerprints.append(array_digest(arrays))
    return fingerprints


def _without_copies(recording: Recording) -> Recording:
    """Keep one of each set of equal episodes, because copies are not independent units."""
    lengths = recording.episodes.lengths()
    originals: dict[str, int] = {}
    kept, copies = [], []
    for index, fingerprint in enumerate(_fingerprints(recording)):
        original = originals.setdefault(fingerprint, index)
        if original == index or lengths[index] < 2:
            kept.append(index)
        else:
            copies.append(f"{recording.numbers[index]} of {recording.numbers[original]}")
    if not copies:
        return recording
    message = (
        f"{len(copies)} of the {len(lengths)} episodes are exact copies ({listed(copies, 3)}), as "
        f"a fixed seed records them. Copies are not independent, so only {len(kept)} count."
    )
    distinct = recording.of_episodes(kept)
    return replace(distinct, flags=(*recording.flags, Flag("repeated_episodes", message)))


def for_scoring(recording: Recording) -> Recording:
    """Return the episodes that count, with flags for whatever is suspect about them."""
    recording = _without_copies(recording)
    if recording.resets_are_known:
        return recording
    return replace(recording, flags=(*recording.flags, *jump_flags(recording)))
