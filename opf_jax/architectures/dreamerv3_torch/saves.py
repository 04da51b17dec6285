"""Find dreamerv3-torch's `latest.pt` in a log folder, and the copies that its user has made."""

import glob
import zipfile
from pathlib import Path

from opf_jax.architectures.dreamerv3_torch import ARCHITECTURE
from opf_jax.architectures.interface import Save
from opf_jax.data.logs.dreamerv3_torch import LATEST, is_log_folder
from opf_jax.files.paths import first_bytes

_HEAD_BYTES = 1024  # Torch writes the pickle first, so these names are within its reach.
_FIRST_NAMES = (b"data.pkl", b"agent_state_dict", b"_wm.")


def _run_of(file: Path) -> Path | None:
    """Find the log folder that holds a file, perhaps in a folder of copies."""
    if is_log_folder(file.parent):
        return file.parent
    run = file.parent.parent
    # A save goes by its file's name. Files that share one are left to be named by their paths.
    namesakes = [*run.glob(f"*/{glob.escape(file.name)}")] if is_log_folder(run) else []
    return run if namesakes == [file] and not (run / file.name).exists() else None


def save_at(path: Path) -> Save | None:
    """Describe a save. It has no step, since neither the file nor the log tells that."""
    run = _run_of(path) if path.suffix == ".pt" else None
    if run is None:
        return None
    try:
        head = first_bytes(path, _HEAD_BYTES)
    except OSError:
        return None
    is_just_begun = path.name == LATEST and len(head) < _HEAD_BYTES
    if not (is_just_begun or all(name in head for name in _FIRST_NAMES)):
        return None
    return Save(
        architecture=ARCHITECTURE.name,
        source=path,
        files=(path,),
        run=run,
        place=path,
        step=None,
        # A zip's directory is written last. A copy that lacks it fails as a damaged file.
        is_finished=path.name != LATEST or zipfile.is_zipfile(path),
    )
