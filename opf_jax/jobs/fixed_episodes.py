"""The episodes that a watch fixes at its start, and that a sweep of its copies is scored on too.

They are an episode file of our own. What such a file cannot say, as that they are training data,
stands in a note in the watch's hidden folder.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.episodes import read_recording, stored_arrays
from opf_jax.data.recording import Recording, named_leaves
from opf_jax.errors import Flag, InputError
from opf_jax.files.arrays import with_prefix, write_npz
from opf_jax.files.writing import write_text
from opf_jax.jobs.outputs import check_replaceable
from opf_jax.jobs.score import Scoring, scoring_on
from opf_jax.options import Options, names_for
from opf_jax.results.store.to_json import plain

FORMAT = 1
EPISODES = "watched.npz"
KEPT = "kept"
STATE = ".opf-watch"
MOST_BYTES = 4 << 30


def _note_of(file: Path) -> Path:
    return file.parent / STATE / "episodes.json"


def are_fixed(file: Path) -> bool:
    """Say whether a watch wrote this file of episodes."""
    return file.name == EPISODES and _note_of(file).is_file()


def fix_episodes(file: Path, recording: Recording) -> None:
    """Copy some episodes, since a replay grows and forgets while its run goes on."""
    arrays = stored_arrays(recording)
    for field in ("action", "pixels"):
        if isinstance(arrays[field], dict):
            arrays |= with_prefix(f"{field}/", named_leaves(arrays.pop(field), field))
    size = sum(
        math.prod(x.shape) * x.dtype.itemsize for x in arrays.values() if hasattr(x, "dtype")
    )
    if size > MOST_BYTES:
        raise InputError(
            f"{recording.name}: a watch copies its episodes, and these take {size / 2**30:.1f} GiB "
            f"where the limit is {MOST_BYTES >> 30}. Take fewer with --max-episodes."
        )
    note = {
        "format": FORMAT,
        "digest": recording.digest,
        "numbers": list(recording.numbers),
        "flags": [flag._asdict() for flag in recording.flags],
        "order_is_stated": recording.order_is_stated,
        "resets_are_known": recording.resets_are_known,
    }
    check_replaceable(file, is_ours=are_fixed)
    write_text(_note_of(file), json.dumps(plain(note)))
    write_npz(file, arrays)


def scoring_on_fixed(file: Path, options: Options) -> Scoring:
    """Read the episodes as they were fixed, unless the options say how to read them."""
    if options.changed(*names_for("reading")):
        return scoring_on(file, options)
    note = json.loads(_note_of(file).read_bytes())
    if note["format"] != FORMAT:
        raise InputError(f"{file}: a later release wrote it; upgrade opf-jax.")
    recording = read_recording(file)
    if recording.digest != note["digest"]:
        raise InputError(f"{file}: these are not the episodes that the watch has fixed.")
    recording = replace(
        recording,
        numbers=note["numbers"],
        flags=tuple(Flag(flag["code"], flag["message"]) for flag in note["flags"]),
        order_is_stated=note["order_is_stated"],
        resets_are_known=note["resets_are_known"],
    )
    return replace(scoring_on(recording, options), read=partial(scoring_on_fixed, file))


def fixed_episodes_of(refs: Sequence[CheckpointRef]) -> Path | None:
    """Return the episodes of the watch whose copies all these checkpoints are, if there is one."""
    folders = set.intersection(*(set(Path(ref.location).parents) for ref in refs))
    files = (folder.with_name(EPISODES) for folder in folders if folder.name == KEPT)
    return next((file for file in files if are_fixed(file) and file.is_file()), None)
