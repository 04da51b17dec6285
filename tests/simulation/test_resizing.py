"""Frames reach a model through the filter that its episodes were made with."""

import gymnasium
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.data.episodes import read_recording
from opf_jax.jobs.play import PlayEnv
from opf_jax.jobs.resizing import for_frames
from opf_jax.options import Options
from opf_jax.simulation.defaults import FILTERS
from opf_jax.simulation.resizing import filter_of, resized
from opf_jax.simulation.simulator import Camera
from tests.goals import room


def scene(seed, place):
    """Draw a dot on a background of sharp patches."""
    patches = np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)
    frame = patches.repeat(3, 0).repeat(3, 1)
    frame[place : place + 2, place : place + 2] = 255
    return frame


def averaged(frame):
    return frame.reshape(12, 4, 12, 4, 3).mean((1, 3)).round().astype(np.uint8)


class Patterned(room.Room):
    def render(self):
        return scene(0, 9)


def make():
    return gymnasium.wrappers.TimeLimit(Patterned(), 3)


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_is_found_only_if_the_scene_stands_still(name):
    recorded = np.stack([resized(scene(0, place), 12, name) for place in (3, 20, 40)])
    assert filter_of(recorded, scene(0, 30)) == name
    assert filter_of(recorded, scene(1, 30)) is None


def test_play_takes_the_filter_of_the_episodes_and_says_so():
    pixels = np.broadcast_to(averaged(scene(0, 30)), (4, 4, 12, 12, 3))
    recording = read_recording(opf.Episodes(None, np.zeros((4, 3, 2)), pixels=pixels))
    usual = PlayEnv.of([], Options.of("sweep", task=make), "to play")
    matched, (flag,) = for_frames(usual, 12, recording)
    assert "48×48 were resized to 12×12 by the area filter" in flag.message
    assert matched.key != usual.key
    frame = matched.task.start(0).render(Camera(12))
    np.testing.assert_allclose(np.float32(frame), averaged(scene(0, 9)), atol=1)


@pytest.mark.example
def test_the_user_can_choose_the_filter(tmp_path):
    file = tmp_path / "episodes.npz"
    result = opf.collect(task=make, out=file, pixels=12, resize="nearest", num_episodes=1)
    np.testing.assert_array_equal(np.load(file)["pixels"][0, 0], scene(0, 9)[2::4, 2::4])
    assert not result["flags"]
