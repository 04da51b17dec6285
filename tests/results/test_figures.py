"""Figures stay legible with crowded points and with names in any script."""

import base64
import itertools
import warnings

import numpy as np
import pytest
from matplotlib.text import Text

from opf_jax.render import figures
from opf_jax.render.figure_files import save_figures, transliterate
from opf_jax.render.figure_names import REPORT_FIGURES
from opf_jax.render.page import _drawings


def models(count, name="run/step_{}.pt"):
    rng = np.random.default_rng(0)

    def metrics():
        drawn = {key: rng.lognormal(0, 0.01) for key in ("regret", "mse")} | {"random_regret": 2}
        return {key: {"value": value, "ci": [0.9, 2]} for key, value in drawn.items()}

    return [{"name": name.format(number), "metrics": metrics()} for number in range(count)]


@pytest.mark.parametrize(("count", "fewest"), [(8, 8), (100, 4)])
def test_crowded_points_get_labels_that_do_not_overlap(count, fewest):
    figure = figures.regret_against_mse(models(count))
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for axes in figure.axes for text in axes.texts]
    assert len(boxes) >= fewest
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_the_page_keeps_any_script_and_files_spell_it(tmp_path):
    checkpoints = models(20, "模型_ש_Ж{}")
    images = save_figures(tmp_path, {"regret": lambda: figures.regret_against_mse(checkpoints)})
    assert "模型_ש_Ж" in base64.b64decode(images["regret"]).decode()
    figure = figures.regret_against_mse(checkpoints)
    transliterate(figure)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Matplotlib warns of each glyph that it lacks.
        figure.savefig(tmp_path / "again.png")
    assert figure.axes[0].get_yticklabels()[0].get_text().startswith("MoXing_s_Ж")


def test_every_figure_is_known_before_drawing():
    assert tuple(_drawings({"checkpoints": [], "metric": "full_f"})) == REPORT_FIGURES
