"""Write figures into a folder, and replace or delete only those that opf-jax wrote there."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import matplotlib

from opf_jax.errors import Flag, listed
from opf_jax.files.writing import atomic
from opf_jax.render.axes import STYLE
from opf_jax.render.spelling import transliterate
from opf_jax.results.folder import PAGE

Drawings = Mapping[str, Callable[[], Any]]
_SIGNATURE = "drawn by opf-jax"
_SIGNED = {"png": {"Software": _SIGNATURE}, "pdf": {"Creator": _SIGNATURE}}


def _is_ours(file: Path) -> bool:
    """Look for our signature. Figures from before it are known by being in the folder's page."""
    if not file.is_file():
        return False
    if _SIGNATURE.encode() in file.read_bytes():
        return True
    picture, page = file.with_suffix(".png"), file.with_name(PAGE)
    if not (picture.is_file() and page.is_file()):
        return False
    content = picture.read_bytes()
    return _SIGNATURE.encode() not in content and base64.b64encode(content) in page.read_bytes()


def _foreign(folder: Path, drawings: Drawings) -> list[Path]:
    files = [folder / f"{name}.{kind}" for name in drawings for kind in _SIGNED]
    return [file for file in files if file.exists() and not _is_ours(file)]


def kept_flags(folder: Path, drawings: Drawings) -> list[Flag]:
    """Flag the user's own files that have the names of these figures."""
    names = [file.name for file in _foreign(folder, drawings)]
    if not names:
        return []
    message = f"opf-jax did not write {listed(names)} in the output folder, and left it as it is."
    return [Flag("kept_files", message)]


def _rendered(figure: Any, kind: str, metadata: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=130, metadata=metadata)
    return stream.getvalue()


def save_figures(folder: Path, drawings: Drawings) -> dict[str, str]:
    """Write each figure that has something to show, and return its SVG in base 64."""
    foreign = _foreign(folder, drawings)
    images = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, draw in drawings.items():
            figure = draw()
            if figure is not None:
                images[name] = base64.b64encode(_rendered(figure, "svg", {"Date": None})).decode()
                transliterate(figure)
            contents = {
                kind: figure and _rendered(figure, kind, own) for kind, own in _SIGNED.items()
            }
            for kind, content in contents.items():
                file = folder / f"{name}.{kind}"
                if file in foreign:
                    continue
                if content is None:
                    file.unlink(missing_ok=True)  # An earlier run's figure would now mislead.
                    continue
                with atomic(file) as scratch:
                    scratch.write_bytes(content)
    return images
