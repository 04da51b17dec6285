"""Write figures into a folder, and replace or delete only those that opf-jax wrote there."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import matplotlib

from opf_jax.files.writing import atomic
from opf_jax.render.axes import STYLE
from opf_jax.render.figure_names import SIGNED, foreign_files
from opf_jax.render.spelling import transliterate

Drawings = Mapping[str, Callable[[], Any]]


def _rendered(figure: Any, kind: str, metadata: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=130, metadata=metadata)
    return stream.getvalue()


def save_figures(folder: Path, drawings: Drawings) -> dict[str, str]:
    """Write each figure that has something to show, and return its SVG in base 64."""
    foreign = foreign_files(folder, drawings)
    images = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, draw in drawings.items():
            figure = draw()
            if figure is not None:
                images[name] = base64.b64encode(_rendered(figure, "svg", {"Date": None})).decode()
                transliterate(figure)
            contents = {
                kind: figure and _rendered(figure, kind, own) for kind, own in SIGNED.items()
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
