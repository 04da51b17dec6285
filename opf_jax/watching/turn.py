"""One save's turn: name it, copy it out of the run, and score the copy."""

import errno
import math
import os
import time
from dataclasses import replace
from pathlib import Path, PurePath

from opf_jax.errors import InputError
from opf_jax.files.digests import array_digest
from opf_jax.files.names import without_suffix
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.failures import as_failure
from opf_jax.jobs.models import Models
from opf_jax.jobs.score import Scoring, score_checkpoint
from opf_jax.results.records.checkpoint import Failed
from opf_jax.watching.copies import Stamps, copy_files, files_beside
from opf_jax.watching.history import Entry, History
from opf_jax.watching.lookout import Sighting, own_files, revision_of

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


def _name(sighting: Sighting, history: History) -> str:
    """Choose a name that no other save has, and that nothing in `kept` has."""
    name, number = sighting.name, history.next_number
    if not sighting.has_numbered_name:
        name = f"save_{number}" if sighting.step is None else f"step_{sighting.step}"
    is_in_kept = any((history.kept / copy).exists() for copy in (name, without_suffix(name)))
    if is_in_kept or any(entry.name == name for entry in history.entries):
        return f"{without_suffix(PurePath(name).name)}_save_{number}"
    return name


def _copy(sighting: Sighting, history: History, has_adapter: bool) -> tuple[Entry, Stamps]:
    """Copy a save to the history's `incoming`, and describe it but for its score."""
    name, place = _name(sighting, history), sighting.place
    beside = files_beside(sighting, has_adapter)
    if name == sighting.name and not (beside or sighting.save):
        root, copy = place, Path(name)
    else:  # In a folder of its own, it keeps the name and the neighbours that a loader expects.
        above = sighting.save.run if sighting.save else place.parent
        root = Path(os.path.commonpath([above, place.parent, *beside]))
        copy = Path(without_suffix(name))
    stamps = copy_files([*own_files(sighting.found), *beside], root, copy, history.incoming)
    entry = Entry(
        number=history.next_number,
        name=name,
        step=sighting.step,
        is_step_logged=sighting.is_step_logged,
        time=time.time(),
        value=None,
        found_as=sighting.name,
        place=str(place),
        source=str(sighting.source),
        revision=sighting.revision,
        digests=(),
        copy=copy.as_posix(),
        loaded=(copy / sighting.source.relative_to(root)).as_posix(),
    )
    return entry, stamps


def _repeated(sighting: Sighting, history: History, digest: str) -> Entry | None:
    """Find the save that this one repeats, as latest.pt may. One of another step repeats none."""
    step = None if sighting.is_step_logged else sighting.step
    may_be_any = step is None and not sighting.has_numbered_name
    for entry in history.entries:
        if digest in entry.digests and (may_be_any or (step is not None and step == entry.step)):
            return entry
    return None


def _failure(sighting: Sighting, history: History, error: Exception) -> Failed:
    """Record why a save has no score, without the path of its copy, which is about to go."""
    if isinstance(error, OSError) and error.errno not in _FULL_DISK:
        error = InputError(f"{sighting.source}: {error.strerror or error}.")
    failure = as_failure(sighting.source, error)
    return replace(failure, cause=failure.cause.replace(f"{history.incoming}{os.sep}", ""))


def take_turn(
    sighting: Sighting, history: History, models: Models, scoring: Scoring, device: SharedDevice
) -> Entry | Failed | None:
    """Return the save's new entry in the history, or the old one that it repeats.

    None means that training has changed the save while it was being copied. A full disk is raised.
    """
    try:
        entry, stamps = _copy(sighting, history, models.adapter is not None)
    except OSError as error:
        has_changed = revision_of(sighting.found) != sighting.revision
        return None if has_changed else _failure(sighting, history, error)
    if revision_of(sighting.found) != sighting.revision:
        return None
    try:
        ref = models.one(history.incoming / entry.loaded, entry.name)
        digests = [ref.digest()]
        if original := _repeated(sighting, history, digests[0]):
            return original
        scored = score_checkpoint(scoring, ref, Cache(), device)
    except Exception as error:
        return _failure(sighting, history, error)
    value = scored.metrics[scoring.options.metric].value
    if math.isfinite(value):  # The same weights give other bytes when they are saved again.
        digests.append(array_digest(scored.samples.values()))
        if original := _repeated(sighting, history, digests[1]):
            return original
    entry = entry._replace(value=value if math.isfinite(value) else None, digests=digests)
    history.add(entry, scored, stamps)
    return entry
