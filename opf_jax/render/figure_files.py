"""Write figures into a folder, and replace or delete only those that opf-jax wrote there."""

import base64
import io
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from opf_jax.files.writing import atomic
from opf_jax.render.axes import STYLE
from opf_jax.render.figure_names import SIGNED, foreign_files

Drawings = Mapping[str, Callable[[], Any]]
_RIGHT_TO_LEFT = ("R", "AL")


def _legible(text: str) -> str:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))

    def can_be_drawn(letter: str) -> bool:
        is_reversed = unicodedata.bidirectional(letter) in _RIGHT_TO_LEFT
        return letter.isascii() or (bool(font.get_char_index(ord(letter))) and not is_reversed)

    return "".join(letter if can_be_drawn(letter) else anyascii(letter) for letter in text)


def transliterate(figure: Any) -> None:
    """Spell in Latin letters whatever the bundled font lacks, instead of drawing empty boxes."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_locator(), FixedLocator):
                labels = [label.get_text() for label in axis.get_ticklabels()]
                if not "".join(labels).isascii():
                    axis.set_ticklabels(list(map(_legible, labels)))
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(_legible(text.get_text()))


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
                kind: figure and _rendered(figure, kind, metadata)
                for kind, metadata in SIGNED.items()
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
