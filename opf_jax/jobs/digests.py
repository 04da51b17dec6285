"""Remember the digests of a sweep's checkpoints, so that a rerun need not read them all again."""

import re
import time
from contextlib import suppress
from pathlib import Path

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.files.digests import text_digest
from opf_jax.files.writing import write_text

_SETTLED_AFTER_NS = 2 * 10**9  # A file could change again within one tick of a coarse clock.


def remembered_digest(entry: CheckpointRef, folder: Path | None) -> str:
    """Hash a checkpoint, unless its files are as they were when a run in this folder did so."""
    revision = entry.revision()
    if folder is None or not revision:
        return entry.digest()
    note = folder / f"digest-{text_digest(str((entry.location, revision)))}.txt"
    with suppress(OSError, ValueError):
        if re.fullmatch("xxh128:[0-9a-f]{32}", digest := note.read_text()):
            return digest
    is_settled = time.time_ns() - max(own.changed for own in revision) > _SETTLED_AFTER_NS
    digest = entry.digest()
    if is_settled and entry.revision() == revision:
        write_text(note, digest)
    return digest
