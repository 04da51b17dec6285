"""States that would fill the memory go to a file, and no number changes. The limit is lowered."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import jax
import ml_dtypes
import numpy as np
import pytest

from opf_jax.errors import InputError
from opf_jax.models import tables
from tests.own import twins
from tests.own.test_shapes import EPISODES, WEIGHTS, as_observe, scores_of
from tests.own.twins import JAX_MODEL


def check_equal_in_files(monkeypatch, num_files, *arguments):
    expected, files = scores_of(*arguments), []
    make_file = tables.tempfile.TemporaryFile
    monkeypatch.setattr(tables, "_LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(
        tables.tempfile, "TemporaryFile", lambda **options: files.append(1) or make_file(**options)
    )
    jax.tree.map(np.testing.assert_array_equal, scores_of(*arguments), expected)
    assert expected.status.ok
    assert len(files) == num_files


@pytest.mark.parametrize("model", [JAX_MODEL, as_observe(JAX_MODEL)], ids=["update", "observe"])
def test_states_in_a_file_give_the_same_scores(model, monkeypatch):
    check_equal_in_files(monkeypatch, 1, model)


def test_embeddings_of_images_in_a_file_give_the_same_scores(monkeypatch):
    def encode(w, image):
        return image[0, 0] / 255 @ w["place"]

    pixels = np.random.default_rng(0).integers(256, size=(12, 31, 2, 2, 3), dtype=np.uint8)
    model = replace(JAX_MODEL, encode=encode, reads_pixels=True)
    check_equal_in_files(monkeypatch, 2, model, WEIGHTS, EPISODES._replace(pixels=pixels))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_states_in_a_file_give_the_same_scores(dtype, monkeypatch):
    torch = pytest.importorskip("torch")
    net = {name: x.to(getattr(torch, dtype)) for name, x in twins.as_tensors(WEIGHTS).items()}
    check_equal_in_files(monkeypatch, 2, twins.torch_twin(), net)


def test_a_file_holds_rows_of_any_shape_and_type():
    rows = {"mode": np.arange(3), "seen": np.eye(3, dtype=bool)}
    rows["grid"] = np.arange(18).reshape(3, 2, 3).astype(ml_dtypes.bfloat16)
    table = tables.FileTable(rows, 9)
    table.write(np.array([8, 0, 4]), rows)
    for name, found in table.read(np.array([4, 8, 8])).items():
        np.testing.assert_array_equal(found, rows[name][[2, 0, 0]], strict=True)


def test_without_room_on_the_disk_the_states_stay_in_memory(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.warns(UserWarning, match="no room for 35.0 GB"):
        assert not tables.needs_a_file(35 * 10**9)


def test_a_disk_that_fills_up_is_named():
    table = tables.FileTable(np.ones((1, 4)), 1)
    table._file = SimpleNamespace(seek=lambda _: None, write=lambda row: len(row) // 2)
    with pytest.raises(InputError, match="TMPDIR"):
        table.write(np.array([0]), np.ones((1, 4)))
