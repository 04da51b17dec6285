"""Real episodes, saved as other tools save them, are read as the clean file is."""

import h5py
import numpy as np
import pytest

import opf_jax
from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.selection import Selection
from tests.helpers import save_torch

COUNT, STEPS = 20, 60
LAST = np.broadcast_to(np.arange(STEPS) == STEPS - 1, (COUNT, STEPS))


@pytest.fixture(scope="module")
def clean(sample):
    full = np.load(sample / "episodes.npz")
    return {name: full[name][:COUNT, 100 : 100 + STEPS + (name == "obs")] for name in full}


@pytest.fixture
def read(tmp_path):
    """Save arrays, and read them as the commands do."""

    def save_and_read(arrays, /, **selection):
        np.savez(tmp_path / "x.npz", **arrays)
        return for_scoring(read_recording(tmp_path / "x.npz", Selection(**selection)))

    return save_and_read


def codes(recording):
    return [flag.code for flag in recording.flags]


def assert_clean(recording, clean, flags=(), steps=STEPS):
    assert codes(recording) == list(flags)
    assert recording.flat.lengths().tolist() == [steps] * COUNT
    for name, array in clean.items():
        rows = steps + (name == "obs")
        np.testing.assert_array_equal(getattr(recording.flat, name)[:, :rows], array[:, :rows])


def flat(arrays):
    return {name: np.concatenate(array) for name, array in arrays.items()}


def longer(array, before=0, after=0, **how):
    return np.pad(array, [(0, 0), (before, after), *[(0, 0)] * (array.ndim - 2)], **how)


def padded(clean, **how):
    return {name: longer(array, after=30, **how) for name, array in clean.items()}


def arriving(clean, filler=0.0):
    steps = {name: longer(clean[name], 1, constant_values=filler) for name in ("action", "reward")}
    return clean | steps


def transitions(clean):
    obs = clean["obs"]
    return clean | {"obs": obs[:, :-1], "next_obs": obs[:, 1:], "dones": LAST}


def side_by_side(arrays, lanes=2):
    return {name: array.reshape(lanes, -1, *array.shape[2:]) for name, array in arrays.items()}


def time_major(arrays):
    return {name: array.swapaxes(0, 1) for name, array in arrays.items()}


REAL = np.tile(np.arange(STEPS + 30) < STEPS, (COUNT, 1))


@pytest.mark.parametrize(
    "marks",
    [
        {"lengths": np.full(COUNT, STEPS)},
        {"seq_len": np.full((COUNT, 1), float(STEPS))},
        {"mask": REAL},
        {"valid": longer(REAL, 1, constant_values=True)[..., None]},
        {"padding_mask": ~REAL},
        {"pad_mask": REAL},
        {"dones": ~REAL | longer(LAST, after=30)},
        {"terminated": longer(LAST, after=30)},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_marked_padding(read, clean, marks):
    assert_clean(read(padded(clean) | marks), clean)


@pytest.mark.parametrize(
    "how", [{}, {"constant_values": np.nan}, {"constant_values": -1}, {"mode": "edge"}]
)
def test_unmarked_padding(read, clean, how):
    assert_clean(read(padded(clean, **how)), clean, ["unmarked_padding"])
    in_memory = read_recording(opf_jax.Episodes(**padded(clean, **how)))
    assert_clean(in_memory, clean, ["unmarked_padding"])


def test_unused_episodes_and_rows(read, clean):
    def half_filled(arrays):
        return {name: np.concatenate([array, 0 * array]) for name, array in arrays.items()}

    assert_clean(read(half_filled(clean)), clean, ["unmarked_padding"])
    assert_clean(read(half_filled(flat(transitions(clean)))), clean, ["unused_rows"])
    buffer = half_filled(time_major(side_by_side(transitions(clean))))
    assert_clean(read(buffer), clean, ["unused_rows"])


def test_other_arrays_are_not_taken_for_marks(read, clean):
    others = {"num_steps": COUNT * STEPS, "mask": clean["action"] > 0.9, "timeout": 1000}
    assert read(clean | others).flat.lengths().tolist() == [STEPS] * COUNT
    assert read(flat(transitions(clean)) | {"timeout": 1000}).flat.shape == (COUNT, STEPS)
    assert read(clean | {"obs": 0 * clean["obs"]}).flat.lengths().tolist() == [STEPS] * COUNT


def test_black_frames_are_padding(read, clean):
    frames = np.random.default_rng(0).integers(256, size=(COUNT, STEPS + 1, 4, 4, 3), dtype="u1")
    recording = read(padded({"pixels": frames, "action": clean["action"]}))
    np.testing.assert_array_equal(np.asarray(recording.episodes.pixels), frames)


def with_reset_rows(clean):
    rows = {name: longer(array, after=1) for name, array in transitions(clean).items()}
    following = np.roll(np.concatenate(clean["obs"]), -1, 0).reshape(clean["obs"].shape)
    return rows | {"obs": clean["obs"], "next_obs": following}


@pytest.mark.parametrize("without", ["nothing", "next_obs"])
@pytest.mark.parametrize("arrange", [flat, side_by_side, lambda x: time_major(side_by_side(x))])
def test_resets_that_take_a_row(read, clean, arrange, without):
    rows = {name: array for name, array in with_reset_rows(clean).items() if name != without}
    assert_clean(read(arrange(rows)), clean, ["inferred_layout"])


def test_a_sparse_reward_is_no_sign_of_reset_rows(read, clean):
    sparse = clean | {"reward": 0 * clean["reward"]}
    rows = transitions(sparse)
    del rows["next_obs"]
    assert_clean(read(flat(rows)), sparse, steps=STEPS - 1)


@pytest.mark.parametrize("lanes", [1, 2, COUNT])
@pytest.mark.parametrize("arrange", [time_major, dict])
def test_environments_side_by_side(read, clean, arrange, lanes):
    assert_clean(read(arrange(side_by_side(transitions(clean), lanes))), clean)


def test_environments_without_next_observations(read, clean):
    rows = time_major(side_by_side(transitions(clean)))
    del rows["next_obs"]
    assert_clean(read(rows), clean, steps=STEPS - 1)
    assert_clean(read(time_major(clean)), clean, steps=STEPS - 1)


def test_step_types(clean, tmp_path):
    with h5py.File(tmp_path / "x.hdf5", "w") as file:
        file.update(flat(arriving(clean)), step_type=np.tile([0] + [1] * (STEPS - 1) + [2], COUNT))
    assert_clean(read_recording(tmp_path / "x.hdf5"), clean)


def test_a_flat_torch_buffer(clean, tmp_path):
    rows = flat(arriving(clean, np.nan)) | {"episode": np.repeat(np.arange(COUNT), STEPS + 1)}
    save_torch(tmp_path / "x.pt", rows)
    assert_clean(read_recording(tmp_path / "x.pt"), clean)


@pytest.mark.parametrize("align", [dict, arriving])
def test_one_file_for_each_episode(clean, tmp_path, align):
    for number in range(COUNT):
        episode = {name: array[number] for name, array in align(clean).items()}
        np.savez(tmp_path / f"episode_{number}.npz", **episode, physics=episode["obs"])
    flags = ["ignored_arrays", "inferred_layout"][: 1 + (align is arriving)]
    assert_clean(read_recording(tmp_path), clean, flags)
    recording = read_recording(tmp_path / "episode_*.npz")
    assert_clean(recording, clean, flags)
    assert "physics" in recording.flags[0].message
    np.savez(tmp_path / "episode_7.npz", obs=clean["obs"][0, :, :3], action=clean["action"][0])
    with pytest.raises(opf_jax.InputError, match=r"episode_7\.npz: its layout, task or shapes"):
        read_recording(tmp_path)


def test_a_time_limit_that_nothing_marks(read, clean):
    rows = flat(clean | {"obs": clean["obs"][:, :-1], "terminals": np.zeros_like(LAST)})
    (flag,) = read(rows).flags
    assert flag.code == "unmarked_resets"
    assert flag.message.endswith(f"--resets {STEPS}.")
    for resets in (STEPS, "jumps"):
        assert_clean(read(rows, resets=resets), clean, steps=STEPS - 1)
    del rows["terminals"]
    with pytest.raises(opf_jax.InputError, match=r"nothing marks.*--resets"):
        read(rows)
    assert_clean(read(rows, resets=STEPS), clean, steps=STEPS - 1)


def test_resets_at_no_fixed_period(read):
    rng = np.random.default_rng(0)
    lengths = [41, 97, 23, 150, 64]
    walks = [rng.normal(size=6) + 0.01 * rng.normal(size=(n, 6)).cumsum(0) for n in lengths]
    obs = np.concatenate(walks)
    rows = {"obs": obs, "action": rng.normal(size=(len(obs), 2)), "dones": np.zeros(len(obs))}
    assert "jumps 4 times" in read(rows).flags[0].message
    recording = read(rows, resets="jumps")
    assert (recording.flat.lengths() + 1).tolist() == lengths
    assert "found 4 resets, 23 to 150 rows apart. It misses" in recording.flags[0].message


def test_copies_of_episodes_count_once(read, clean, tmp_path):
    recording = read({name: array[[3, 4] * 10] for name, array in clean.items()})
    assert (codes(recording), recording.numbers) == (["repeated_episodes"], [0, 1])
    with pytest.warns(UserWarning, match="18 of the 20 episodes are exact copies"):
        assert opf_jax.load_episodes(tmp_path / "x.npz").shape == (COUNT, STEPS)


def test_the_whole_clean_data_get_no_flag(sample):
    assert not for_scoring(read_recording(sample / "episodes.npz")).flags


def test_episodes_that_rest_get_no_flag(read):
    """A damped mass is pushed now and then, and comes to an exact halt in between."""
    rng = np.random.default_rng(0)
    action = rng.uniform(-1, 1, (12, 400, 2)) * (rng.random((12, 400, 1)) < 0.004)
    obs = np.zeros((12, 401, 4), np.float32)
    obs[:, 0, :2] = rng.normal(size=(12, 2))
    for time in range(400):
        velocity = 0.5 * obs[:, time, 2:] + action[:, time]
        velocity *= np.abs(velocity) > 1e-3
        obs[:, time + 1] = np.hstack([obs[:, time, :2] + velocity, velocity])
    recording = read({"obs": obs, "action": action, "reward": np.zeros((12, 400))})
    assert (codes(recording), recording.flat.lengths().tolist()) == ([], [400] * 12)
