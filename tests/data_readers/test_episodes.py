import warnings

import h5py
import numpy as np
import pytest

from opf_jax import InputError, load_episodes
from opf_jax.data.episodes import read_recording
from opf_jax.files import arrays
from tests.helpers import save_torch

LENGTHS = [6, 3, 8]


@pytest.fixture
def ragged():
    """Three float64 episodes as (obs [n+1], action [n], reward [n])."""
    rng = np.random.default_rng(0)
    return [
        (rng.normal(size=(n + 1, 4)), rng.uniform(-1, 1, (n, 2)), rng.random(n)) for n in LENGTHS
    ]


def assert_holds(episodes, expected, dropped=0):
    assert episodes.lengths().tolist() == [len(action) - dropped for _, action, _ in expected]
    for index, (episode, n) in enumerate(zip(expected, episodes.lengths(), strict=True)):
        for found, wanted, rows in zip(episodes[:3], episode, (n + 1, n, n), strict=True):
            np.testing.assert_array_equal(found[index, :rows], np.float32(wanted[:rows]))
            assert not found[index, rows:].any()


def saved(path, **columns):
    if path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        with h5py.File(path, "w") as file:
            file.update(columns)
    return path


def table_of(ragged):
    obs, action, reward = zip(*ragged, strict=True)
    return {
        "observations": np.vstack([x[:-1] for x in obs]),
        "next_observations": np.vstack([x[1:] for x in obs]),
        "actions": np.vstack(action),
        "rewards": np.hstack(reward),
        "timeouts": np.isin(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS) - 1),
        "episode": np.repeat([5, 2, 9], LENGTHS),
    }


def padded_of(ragged):
    def pad(column, rows):
        return np.stack(
            [np.concatenate([x, np.full((rows - len(x), *x.shape[1:]), np.nan)]) for x in column]
        )

    obs, action, reward = zip(*ragged, strict=True)
    return {
        "obs": pad(obs, 9),
        "action": pad(action, 8),
        "reward": pad(reward, 8),
        "length": LENGTHS,
    }


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_padded_arrays(ragged, tmp_path, suffix):
    assert_holds(load_episodes(saved(tmp_path / f"x{suffix}", **padded_of(ragged))), ragged)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_large_members_stay_on_disk(ragged, tmp_path, monkeypatch, save):
    monkeypatch.setattr(arrays, "MAPPED_BYTES", 0)
    pixels = np.random.default_rng(0).integers(256, size=(3, 9, 5, 7, 3), dtype=np.uint8)
    save(tmp_path / "x.npz", **padded_of(ragged), pixels=np.asfortranarray(pixels))
    episodes = load_episodes(tmp_path / "x.npz")
    assert isinstance(arrays.Npz(tmp_path / "x.npz", mapped=True)["pixels"], np.memmap)
    assert_holds(episodes, ragged)
    index = np.array([[2], [0]]), np.array([6, 1, 2, 1])
    np.testing.assert_array_equal(episodes.pixels[index], pixels[index])


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    "kept", ["timeouts", "episode", "next_observations", "timeouts next_observations"]
)
def test_transition_tables(ragged, tmp_path, suffix, kept):
    table = {
        k: x
        for k, x in table_of(ragged).items()
        if k in f"observations actions rewards {kept}".split()
    }
    assert_holds(load_episodes(saved(tmp_path / f"x{suffix}", **table)), ragged, "next" not in kept)


def test_a_reset_observation_is_no_outcome(ragged, tmp_path):
    table = table_of(ragged)
    table["next_observations"] = np.roll(table["observations"], -1, 0)
    assert_holds(load_episodes(saved(tmp_path / "x.npz", **table)), ragged, 1)


def test_dict_observations_keep_their_order_or_take_one(ragged, tmp_path):
    columns = padded_of(ragged)
    obs = columns.pop("obs")
    columns |= {"obs/z": obs[..., :3], "obs/a": obs[..., 3]}
    recording = read_recording(saved(tmp_path / "x.npz", **columns))
    assert_holds(recording.flat, ragged)
    assert recording.observable_names == ["z[0]", "z[1]", "z[2]", "a", "reward"]
    assert [flag.code for flag in recording.flattening_flags] == ["assumed_obs_order"]
    assert_holds(load_episodes(saved(tmp_path / "x.h5", **columns), obs_keys=["z", "a"]), ragged)


def test_keys_shapes_and_integer_types_are_kept_unless_flattened(tmp_path):
    rng = np.random.default_rng(0)
    obs = {
        "joints": np.float32(rng.normal(size=(3, 9, 2, 2))),
        "view": rng.integers(256, size=(3, 9, 3, 4, 5), dtype=np.uint8),
        "phase": rng.integers(7, size=(3, 9)),
    }
    action = rng.integers(4, size=(3, 8))
    path = saved(tmp_path / "x.npz", action=action, **{f"obs/{key}": obs[key] for key in obs})
    kept = load_episodes(path, flatten=False)
    assert list(kept.obs) == list(obs)
    for key in obs:
        np.testing.assert_array_equal(np.asarray(kept.obs[key]), obs[key], strict=True)
    np.testing.assert_array_equal(kept.action, action, strict=True)
    flat = load_episodes(path)
    assert (flat.obs.shape, flat.pixels.shape) == ((3, 9, 5), (3, 9, 4, 5, 3))
    np.testing.assert_array_equal(flat.action, np.float32(action[..., None]), strict=True)


@pytest.mark.parametrize("action", ["leaving", "arriving"])
@pytest.mark.parametrize("reward", ["leaving", "arriving"])
def test_the_two_alignments_are_separate(ragged, tmp_path, action, reward):
    def filled(x, alignment):
        return np.insert(x, len(x) if alignment == "leaving" else 0, np.nan, axis=0)[None]

    obs, actions, rewards = ragged[0]
    path = saved(
        tmp_path / "x.npz",
        obs=obs[None],
        action=filled(actions, action),
        reward=filled(rewards, reward),
    )
    assert_holds(load_episodes(path, action_alignment=action, reward_alignment=reward), ragged[:1])
    if action == reward == "arriving":  # The blank first row leaves no doubt.
        return assert_holds(load_episodes(path), ragged[:1])
    with pytest.raises(InputError, match="--reward-alignment"):
        load_episodes(path, action_alignment=action)


def test_a_subset_is_seeded_and_reads_nothing_else(ragged, tmp_path):
    columns = padded_of(ragged)
    *chosen, left = np.random.default_rng(3).permutation(3)
    columns["obs"][left] = np.nan
    episodes = load_episodes(saved(tmp_path / "x.h5", **columns), max_episodes=2, seed=3)
    assert_holds(episodes, [ragged[index] for index in sorted(chosen)])


@pytest.mark.parametrize("version", ["0_1", "0_2", "0_8", "0_15"])
def test_tdmpc2_chunks(data, version):
    path, known = (
        data / f"tdmpc2/chunk_mt80_td{version}.pt",
        np.load(data / "tdmpc2/chunk_mt80.npz"),
    )
    for task, rows, obs_dim, action_dim in (
        ("cheetah-run", [0, 2], 17, 6),
        ("pendulum-swingup", [1], 3, 1),
    ):
        expected = [
            (
                known["obs"][i, :, :obs_dim],
                known["action"][i, 1:, :action_dim],
                known["reward"][i, 1:],
            )
            for i in rows
        ]
        assert_holds(load_episodes(path, task=task), expected)
    with pytest.raises(InputError, match="--task: cheetah-run, pendulum-swingup, mw-push"):
        load_episodes(path)


@pytest.mark.parametrize("name", ["episodes", "episodes_blosc"])
def test_stable_worldmodel(data, name):
    episodes, known = load_episodes(data / f"lewm/{name}.h5"), np.load(data / f"lewm/{name}.npz")
    spans = [
        slice(start, start + n)
        for start, n in zip(known["ep_offset"], known["ep_len"], strict=True)
    ]
    assert_holds(
        episodes,
        [(known["observation"][x], known["action"][x][:-1], known["reward"][x][1:]) for x in spans],
    )
    np.testing.assert_array_equal(episodes.pixels, [known["pixels"][x] for x in spans])


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_minari_as_minari_writes_it(ragged, tmp_path, monkeypatch, kind):
    import minari
    from gymnasium.spaces import Box, Dict, Tuple
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spaces = [("z", Box(-9, 9, (1, 2), float)), ("a", Tuple([Box(-9, 9, (1,), float)] * 2))]
    space = Dict([*spaces, ("view", Box(0, 255, (32, 32, 3), np.uint8))])
    buffers = []
    for obs, action, reward in ragged:
        frames = np.arange(len(obs), dtype=np.uint8)[:, None, None, None] * np.full(
            (32, 32, 3), 20, np.uint8
        )
        seen = {"z": obs[:, None, :2], "a": (obs[:, 2:3], obs[:, 3:]), "view": frames}
        ends = np.zeros(len(reward), bool)
        buffers.append(
            EpisodeBuffer(
                observations=seen,
                actions=action,
                rewards=reward,
                terminations=ends,
                truncations=ends,
            )
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        minari.create_dataset_from_buffers(
            "made-v0",
            buffers,
            observation_space=space,
            action_space=Box(-1, 1, (2,), float),
            data_format=kind,
        )
    episodes = load_episodes(tmp_path / "made-v0")
    assert_holds(episodes, ragged)
    np.testing.assert_allclose(np.asarray(episodes.pixels)[2], frames, atol=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.pop("action"), "need `obs`"),
        (lambda x: x["obs"].__setitem__((2, 7, 1), np.nan), "NaN or inf in row 7"),
        (
            lambda x: x["reward"].__setitem__((2, 4), 1e60),
            "reward of episode 2 holds NaN or inf in row 4",
        ),
        (lambda x: x.update(length=[6, 3, 9]), "between 0 and 8"),
        (lambda x: x.update(obs=x["obs"][:2]), "do not fit together"),
        (lambda x: x.update(obs=x["obs"].astype(object)), "pickled objects"),
        (lambda x: x.update(obs=x["obs"].astype(str)), "not numbers"),
        (lambda x: x.update(pixels=np.zeros((3, 9, 4, 4, 3))), "uint8"),
        (lambda x: x.update(format=2), "upgrade"),
    ],
)
def test_bad_arrays_are_named(ragged, tmp_path, change, message):
    change(columns := padded_of(ragged))
    with pytest.raises(InputError, match=message):
        load_episodes(saved(tmp_path / "x.npz", **columns))


def test_a_table_without_ends_is_refused(ragged, tmp_path):
    table = table_of(ragged)
    with pytest.raises(InputError, match="where its episodes end"):
        load_episodes(saved(tmp_path / "x.npz", obs=table["observations"], action=table["actions"]))


@pytest.mark.parametrize(
    "name", ["lewm/episodes.h5", "lewm/episodes.npz", "tdmpc2/chunk_mt80_td0_8.pt"]
)
def test_truncated_files_are_refused(data, tmp_path, name):
    (tmp_path / "cut").write_bytes((data / name).read_bytes()[:20_000])
    with pytest.raises(InputError, match="truncated"):
        load_episodes(tmp_path / "cut")


def test_a_checkpoint_is_no_episode_file(tmp_path):
    with pytest.raises(InputError, match="goes before --episodes"):
        load_episodes(save_torch(tmp_path / "x.pt", {"model": {}}))
