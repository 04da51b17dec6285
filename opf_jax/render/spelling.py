"""Make a figure's text legible in files, which carry only the bundled font."""

import unicodedata
from typing import Any

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

_RIGHT_TO_LEFT = ("R", "AL")


def _legible(text: str) -> str:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))

    def can_be_drawn(letter: str) -> bool:
        is_reversed = unicodedata.bidirectional(letter) in _RIGHT_TO_LEFT
        return letter.isascii() or (bool(font.get_char_index(ord(letter))) and not is_reversed)

    return "".join(letter if can_be_drawn(letter) else anyascii(letter) for letter in text)


def transliterate(figure: Any) -> None:
    """Spell in Latin letters whatever the font lacks, in place of drawing empty boxes."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_locator(), FixedLocator):
                labels = [label.get_text() for label in axis.get_ticklabels()]
                if not "".join(labels).isascii():
                    axis.set_ticklabels(list(map(_legible, labels)))
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(_legible(text.get_text()))
