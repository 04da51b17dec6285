"""Episodes as public libraries store them, and the advice that their flags and refusals give."""

import json
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.selection import Selection
from tests.data_readers.test_layouts import (  # noqa: F401 (the fixtures)
    COUNT,
    LAST,
    REAL,
    STEPS,
    arriving,
    assert_clean,
    clean,
    codes,
    flat,
    longer,
    padded,
    read,
    side_by_side,
    time_major,
    transitions,
    with_reset_rows,
)
from tests.helpers import save_torch, values

# ruff: noqa: F811 (the fixtures again)

FIRST = np.roll(LAST, 1, axis=1)
LENGTHS = np.array([STEPS - 3 * (e % 7) - e % 3 for e in range(COUNT)])
INFERRED = ["inferred_layout"]


def advice(text):
    """The options that a message ends with, as keywords."""
    words = shlex.split(re.search(r"(?:set|roles:) (--(?!.*(?:set|roles:) --).*)", text)[1])
    pairs = zip(words[::2], words[1::2], strict=True)
    return {option[2:].replace("-", "_"): value.removesuffix(".") for option, value in pairs}


def refusal(function, *arguments, **keywords):
    with pytest.raises(opf.InputError) as error:
        function(*arguments, **keywords)
    return str(error.value)


def opened(path, **selection):
    return for_scoring(read_recording(path, Selection(**selection)))


def table(clean, **marks):
    """Rows end to end, without each episode's last observation."""
    return flat(clean | {"obs": clean["obs"][:, :-1]} | marks)


def renamed(arrays, **names):
    return {names.get(name, name): array for name, array in arrays.items()}


def in_groups(path, arrays, name="data/demo_{}"):
    with h5py.File(path, "w") as file:
        for number in range(len(next(iter(arrays.values())))):
            file.create_group(name.format(number)).update({k: x[number] for k, x in arrays.items()})
    return path


def in_files(folder, arrays):
    for number in range(len(next(iter(arrays.values())))):
        np.savez(folder / f"{number}.npz", **{name: x[number] for name, x in arrays.items()})
    return folder


class TestEndsARowOff:
    @pytest.mark.parametrize("arrange", [flat, lambda x: time_major(side_by_side(x, 4))])
    @pytest.mark.parametrize(
        "marks",
        [
            {"dones": FIRST},
            {"terminated": 0 * FIRST, "truncated": FIRST},
            {"timeouts": np.roll(LAST, -1, axis=1)},
            {"episode_starts": LAST},
            {"episode": np.arange(1, COUNT * STEPS + 1).reshape(COUNT, STEPS) // STEPS},
        ],
        ids=lambda marks: next(iter(marks)),
    )
    def test_a_table_is_mended_and_the_advice_undoes_that(self, read, clean, arrange, marks):
        rows = arrange(clean | {"obs": clean["obs"][:, :-1]} | marks)
        recording = read(rows)
        assert_clean(recording, clean, ["moved_ends"], STEPS - 1)
        assert list(marks)[-1] in recording.flags[0].message
        as_marked = read(rows, **advice(recording.flags[0].message))
        assert set(codes(as_marked)) - {"ignored_arrays"} == {"shifted_resets"}

    def test_stated_first_rows(self, read, clean):
        assert_clean(read(table(clean, dones=FIRST), arrays="first=dones"), clean, steps=STEPS - 1)

    def test_late_flags_beside_next_observations(self, read, clean):
        assert_clean(read(flat(transitions(clean) | {"dones": FIRST})), clean, ["moved_ends"])

    @pytest.mark.parametrize("where", ["first", "last"])
    @pytest.mark.parametrize("layout", ["padded", "files", "groups", "memory"])
    def test_any_other_layout_is_flagged_and_the_advice_mends_it(
        self, clean, tmp_path, layout, where
    ):
        obs, before = clean["obs"], int(where == "first")
        late = [obs, np.roll(obs[:, :1], -1, axis=0)]
        early = [np.roll(obs[:, -1:], 1, axis=0), obs]
        arrays = {name: longer(x, before, 1 - before) for name, x in clean.items()}
        arrays["obs"] = np.hstack(early if before else late)
        np.savez(tmp_path / "padded", **arrays)
        (tmp_path / "files").mkdir()
        path = {
            "padded": tmp_path / "padded.npz",
            "files": in_files(tmp_path / "files", arrays),
            "groups": in_groups(tmp_path / "x.h5", arrays),
            "memory": opf.Episodes(**arrays),
        }[layout]
        *others, flag = opened(path).flags
        assert (flag.code, f"{where} step" in flag.message) == ("shifted_resets", True)
        assert_clean(opened(path, **advice(flag.message)), clean, [x.code for x in others])

    @pytest.mark.parametrize("before", [0, 1])
    def test_frames(self, read, before):
        rng = np.random.default_rng(0)
        drift = rng.integers(3, size=(12, 21, 4, 4, 3)).cumsum(1)
        frames = np.uint8(rng.integers(200, size=(12, 1, 4, 4, 3)) + drift)
        action = rng.normal(size=(12, 21, 2))
        stream = np.roll(np.concatenate(frames), 2 * before - 1, 0).reshape(frames.shape)
        arrays = {"pixels": stream, "action": action[:, 1:]}
        assert codes(read(arrays)) == ["shifted_resets"]
        mended = np.asarray(read(arrays, resets="jumps").episodes.pixels)
        np.testing.assert_array_equal(mended, frames[:, :-1] if before else frames[:, 1:])
        rows = flat({"pixels": frames, "action": action, "done": np.arange(21) == [[0]] * 12})
        np.testing.assert_array_equal(np.asarray(read(rows).episodes.pixels), frames)

    @pytest.mark.parametrize("count", [6, 12, 40])
    @pytest.mark.parametrize("world", ["walk", "noise", "grid", "contacts", "crash", "dot"])
    def test_healthy_episodes_are_left_alone(self, read, world, count):
        for seed in range(3):
            rng = np.random.default_rng(seed)
            noise = rng.normal(size=(count, 30, 6))
            cells = (rng.integers(-1, 2, (count, 30)).cumsum(1) * (np.arange(30) > 0)) % 8
            at_the_edges = np.isin(np.arange(30), [1, 29])[:, None] * (np.arange(6) == 0)
            obs = {
                "walk": noise.cumsum(1),
                "noise": noise,
                "grid": cells,
                "contacts": noise.cumsum(1) + 1e3 * at_the_edges,
                "crash": noise.cumsum(1) * np.where(np.arange(30) == 29, 50, 1)[:, None],
                "dot": np.uint8(255 * np.eye(8)[cells][..., None, None] * np.ones((2, 3))),
            }[world]
            rows = {"obs": obs, "action": noise, "reward": noise[..., 0]}
            recording = read(flat(rows | {"dones": np.arange(30) == [[29]] * count}))
            assert recording.flat.shape == (count, 29)
            # A crash that tears every entry is pointed out, though no end moves.
            assert codes(recording) == ["unmarked_resets"] * (world == "crash")

    def test_a_time_limit_in_memory(self, clean):
        episodes = opf.Episodes(**side_by_side(clean | {"obs": clean["obs"][:, :-1]}))
        episodes = episodes._replace(action=episodes.action[:, :-1], reward=episodes.reward[:, :-1])
        (flag,) = opened(episodes).flags
        assert flag.message.endswith(f"--resets {STEPS}.")
        assert_clean(opened(episodes, resets=STEPS), clean, steps=STEPS - 1)


class TestResetRows:
    """Gymnasium 1.0 spends a row on each reset. These tables have no rewards to show that."""

    def ring(self, rng, count, start):
        """One-hot walks among nine cells."""
        moves = rng.integers(-1, 2, (count, 31))
        moves[:, 0] = rng.integers(9, size=count) if start == "anywhere" else 0
        return np.eye(9)[moves.cumsum(1) % 9]

    def rows(self, obs, done_row):
        action = np.random.default_rng(1).normal(size=obs.shape[:2])
        return flat(
            {"obs": obs, "action": action, "done": np.arange(31) == [[done_row]] * len(obs)}
        )

    @pytest.mark.parametrize("count", [8, 24])
    @pytest.mark.parametrize("start", ["fixed", "anywhere"])
    @pytest.mark.parametrize(("done_row", "flags"), [(29, INFERRED), (30, [])])
    def test_one_hot_observations(self, read, start, count, done_row, flags):
        for seed in range(5):
            obs = self.ring(np.random.default_rng(seed), count, start)
            recording = read(self.rows(obs, done_row))
            assert codes(recording) == flags
            np.testing.assert_array_equal(recording.flat.obs, obs)

    @pytest.mark.parametrize("width", [1, 3, 8])
    def test_noise_is_read_as_marked_unless_the_option_says_otherwise(self, read, width):
        for seed in range(20):
            obs = np.float32(np.random.default_rng(seed).normal(size=(4 + seed, 31, width)))
            np.testing.assert_array_equal(read(self.rows(obs, 30)).flat.obs, obs)
        np.testing.assert_array_equal(read(self.rows(obs, 29), resets="next_step").flat.obs, obs)

    def test_the_option_overrides_the_rule_and_is_checked(self, read, clean):
        rows = flat(with_reset_rows(clean))
        assert_clean(read(rows, resets="next_step"), clean)
        as_marked = read(rows, **advice(read(rows).flags[0].message))
        assert codes(as_marked) == ["shifted_resets"]
        assert "only for tables" in refusal(read, clean, resets="next_step")
        assert "no done flags" in refusal(opened, opf.Episodes(**clean), resets="same_step")


def test_the_rewards_of_rlds_are_not_those_of_dreamer(read, clean):
    rows = clean | {name: longer(clean[name], after=1) for name in ("action", "reward")}
    rows |= {"is_first": longer(FIRST, after=1), "is_last": longer(LAST, 1)}
    assert_clean(read(flat(rows)), clean, INFERRED)
    assert_clean(read(flat(rows | {"reward": longer(clean["reward"], 1)})), clean)
    rows = table(clean, is_first=FIRST)
    assert_clean(read(rows, **advice(read(rows).flags[0].message)), clean, steps=STEPS - 1)


def test_environments_that_take_turns(read, clean):
    rows = side_by_side(clean | {"obs": clean["obs"][:, :-1], "dones": LAST})
    rows = flat(time_major(rows | {"env_id": np.indices(rows["dones"].shape)[0]}))
    assert 'np.argsort(env_id, kind="stable")' in refusal(read, rows)
    order = np.argsort(rows["env_id"], kind="stable")
    recording = read({name: array[order] for name, array in rows.items()})
    assert_clean(recording, clean, ["ignored_arrays"], STEPS - 1)


class TestLengthsAndOffsets:
    STOPS = LENGTHS.cumsum()

    @pytest.fixture
    def rows(self, clean):
        is_used = np.arange(STEPS) < LENGTHS[:, None]
        return {name: array[:, :STEPS][is_used] for name, array in clean.items()}

    def assert_ragged(self, recording, clean, steps=LENGTHS - 1):
        assert set(codes(recording)) <= {"inferred_layout"}
        assert recording.flat.lengths().tolist() == steps.tolist()
        for name, array in clean.items():
            found = getattr(recording.flat, name)
            is_real = np.arange(found.shape[1]) < steps[:, None] + (name == "obs")
            np.testing.assert_array_equal(found[is_real], array[:, : found.shape[1]][is_real])

    @pytest.mark.parametrize(
        "marks",
        [
            {"traj_lengths": LENGTHS},
            {"meta/EpisodeSizes": np.float32(LENGTHS)[:, None]},
            {"steps_per_demo": LENGTHS - 1},
            {"episode_starts": STOPS - LENGTHS},
            {"meta/episode_ends": STOPS},
            {"last_index": STOPS - 1},
            {"indptr": np.r_[0, STOPS]},
            {"ep_lens": LENGTHS, "terminals": np.zeros(STOPS[-1])},
        ],
        ids=lambda marks: next(iter(marks)),
    )
    def test_by_a_telling_name_and_by_the_refusals_advice(self, read, clean, rows, marks):
        self.assert_ragged(read(rows | marks), clean)
        rows["n"] = np.ravel(next(iter(marks.values()))).astype(int)
        message = refusal(read, rows)
        assert f"n {rows['n'].shape}" in message
        self.assert_ragged(read(rows, **advice(message)), clean)

    def test_other_short_arrays_are_no_offsets(self, read, clean):
        others = {"start": [0, 3], "bounds": [0, 5], "joint_offsets": [0, 0, 0], "size": [64, 64]}
        rows = table(clean, dones=LAST) | others
        assert_clean(read(rows), clean, ["ignored_arrays"], STEPS - 1)
        rows["camera_offset"] = [0, 7]
        (flag,) = (flag for flag in read(rows).flags if flag.code == "inferred_layout")
        assert_clean(read(rows, **advice(flag.message)), clean, ["ignored_arrays"], STEPS - 1)

    def test_with_each_last_observation(self, read, clean, rows):
        rows["obs"] = clean["obs"][np.arange(STEPS + 1) <= LENGTHS[:, None]]
        self.assert_ragged(read(rows | {"lengths": LENGTHS}), clean, LENGTHS)

    def test_a_table_within_a_group(self, read, clean, rows):
        arrays = {f"data/{name}": array for name, array in rows.items()}
        self.assert_ragged(read(arrays | {"meta/episode_ends": self.STOPS}), clean)

    def test_an_array_that_does_not_fit_is_not_used_unless_it_is_named(self, read, clean):
        rows = table(clean, dones=LAST) | {"episode_lengths": np.full(7, 1000)}
        assert_clean(read(rows), clean, ["ignored_arrays"], STEPS - 1)
        assert "add up to at most" in refusal(read, rows, arrays="length=episode_lengths")

    def test_the_written_rows_of_a_buffer(self, read, clean):
        rows = {name: np.concatenate([x, x[::-1]]) for name, x in table(clean, dones=LAST).items()}
        is_used = np.arange(2 * LAST.size) < LAST.size
        for role, array in {"length": LAST.size, "mask": is_used}.items():
            assert_clean(read(rows | {"x": array}, arrays={role: "x"}), clean, steps=STEPS - 1)


class TestGroups:
    SUCCESS = np.tile(np.arange(STEPS) >= STEPS - 5, (COUNT, 1))

    def test_robomimic(self, clean, tmp_path):
        arrays = renamed(transitions(clean), obs="obs/state", next_obs="next_obs/state")
        arrays |= {"dones": self.SUCCESS, "states": clean["obs"][:, :-1, :9]}
        path = in_groups(tmp_path / "x.hdf5", arrays)
        with h5py.File(path, "a") as file:
            file["mask/train"] = [b"demo_0"]
        assert_clean(opened(path), clean, [*INFERRED, "ignored_arrays"])
        assert opened(path, max_episodes=3).flat.shape == (3, STEPS)

    @pytest.mark.parametrize("name", ["traj_{}", "runs/a/{}", "try {} of today"])
    def test_maniskill(self, clean, tmp_path, name):
        path = in_groups(tmp_path / "x.h5", clean | {"terminated": self.SUCCESS}, name)
        assert_clean(opened(path), clean, [*INFERRED, "ignored_arrays"])

    def test_groups_of_several_episodes(self, clean, tmp_path):
        path = in_groups(tmp_path / "x.h5", side_by_side(transitions(clean), 4), "worker_{}")
        assert_clean(opened(path, **advice(opened(path).flags[0].message)), clean)

    def test_a_refusal_lists_one_group(self, clean, tmp_path):
        path = in_groups(tmp_path / "x.h5", renamed(clean, obs="qpos", action="ctrl"))
        message = refusal(opened, path)
        assert "It holds ctrl (60, 6), qpos (61, 17), reward (60,)." in message
        assert_clean(opened(path, **advice(message)), clean, INFERRED)


@pytest.mark.parametrize("arrange", [flat, side_by_side])
@pytest.mark.parametrize("keys", [["observation"], ["position", "velocity"]])
def test_torchrl(clean, tmp_path, arrange, keys):
    obs = dict(zip(keys, np.split(clean["obs"], [8][: len(keys) - 1], axis=2), strict=True))
    never, last = np.int8(0 * LAST[..., None]), np.int8(LAST[..., None])
    following = {key: x[:, 1:] for key, x in obs.items()} | {"done": last, "terminated": never}
    steps = {key: x[:, :-1] for key, x in obs.items()} | {"done": never, "action": clean["action"]}
    following["reward"] = clean["reward"][..., None]
    path = save_torch(tmp_path / "x.pt", arrange(steps) | {"next": arrange(following)})
    options = advice(refusal(opened, path)) if len(keys) > 1 else {}
    assert_clean(opened(path, **options), clean)


class TestNamedVectors:
    @pytest.fixture
    def arrays(self, clean):
        angles, height, speeds = np.split(clean["obs"], [7, 8], axis=2)
        frames = np.ones((COUNT, STEPS + 1, 4, 4, 3), np.uint8)
        named = {"angles": angles, "height": height[..., 0], "speeds": speeds, "image": frames}
        others = {"discount": 1 + 0 * height, "logprob": height, "log_entropy": height}
        steps = {name: arriving(clean)[name] for name in ("action", "reward")}
        return named | others | steps

    @pytest.mark.parametrize("marks", [{}, {"is_first": np.arange(STEPS + 1) == [[0]] * COUNT}])
    def test_beside_dreamers_image(self, clean, arrays, tmp_path, marks):
        recording = opened(in_files(tmp_path, arrays | marks))
        assert_clean(recording, clean, [*INFERRED, "ignored_arrays", *INFERRED])
        assert "angles, height, speeds;" in recording.flags[0].message
        assert recording.episodes.pixels.shape == arrays["image"].shape

    def test_beside_other_frames_they_are_listed(self, clean, arrays, tmp_path, best):
        folder = in_files(tmp_path, renamed(arrays, image="pixels"))
        message = refusal(opf.score, best, folder)
        assert re.search("--obs-keys.*angles, height, speeds", message)
        recording = opened(folder, obs_keys=["angles", "height", "speeds"])
        assert_clean(recording, clean, ["ignored_arrays", *INFERRED])


class TestIntegerActions:
    @pytest.fixture
    def discrete(self, clean):
        return clean | {"action": clean["action"].argmax(2)}

    def assert_same(self, recording, discrete, flags, steps=STEPS):
        assert_clean(recording, discrete | {"action": discrete["action"][..., None]}, flags, steps)

    @pytest.mark.parametrize(("filler", "dtype"), [(0, int), (-1, int), (0, "u1"), (0, float)])
    def test_filler_in_every_first_row(self, discrete, tmp_path, filler, dtype):
        arrays = arriving(discrete) | {"done": longer(LAST, 1)}
        arrays["action"] = longer(discrete["action"], 1, constant_values=filler).astype(dtype)
        self.assert_same(opened(in_files(tmp_path, arrays)), discrete, INFERRED)
        assert opened(tmp_path, max_episodes=1).alignment["action"] == "arriving"

    def test_a_real_first_action(self, read, discrete):
        discrete["action"][:, 0] = 0
        self.assert_same(read(table(discrete, dones=LAST)), discrete, [], STEPS - 1)
        discrete["reward"] = discrete["reward"] * ~FIRST  # Now only the dynamics tell.
        self.assert_same(read(table(discrete, dones=LAST)), discrete, [], STEPS - 1)

    @pytest.mark.parametrize("truth", ["leaving", "arriving"])
    @pytest.mark.parametrize("policy", ["random", "feedback", "powerless"])
    def test_the_dynamics_tell_filler_from_an_opening_move(self, read, tmp_path, policy, truth):
        rng = np.random.default_rng(0)
        obs, action = rng.normal(size=(COUNT, STEPS + 1, 2)), rng.integers(3, size=(COUNT, STEPS))
        for time in range(STEPS):
            if policy == "feedback":
                action[:, time] = np.digitize(-obs[:, time, 0], [-0.3, 0.3])
            action[:, time] *= time > 0 or truth == "arriving"
            push = (action[:, time, None] - 1) * (policy != "powerless")
            obs[:, time + 1] = obs[:, time] + push + 0.2 * obs[:, time + 1]
        stored = longer(action, 1) if truth == "arriving" else longer(action, after=1)
        rows = flat({"obs": obs, "action": stored, "done": longer(LAST, 1)})
        recording = read(rows)
        assert codes(recording) == INFERRED * (truth == "arriving" or policy == "powerless")
        if recording.flags:
            with pytest.warns(UserWarning, match="first action is 0"):
                opf.load_episodes(tmp_path / "x.npz")
            other = read(rows, **advice(recording.flags[0].message))
            assert not other.flags
            if (policy, truth) == ("powerless", "arriving"):
                recording = other
        np.testing.assert_array_equal(recording.episodes.action, action)

    def test_too_few_episodes_to_tell(self, discrete, tmp_path):
        in_files(tmp_path, {name: x[:3] for name, x in arriving(discrete).items()})
        (flag,) = opened(tmp_path).flags
        assert "taken for a real action" in flag.message
        found = opened(tmp_path, **advice(flag.message)).episodes
        np.testing.assert_array_equal(found.action, discrete["action"][:3])


@pytest.mark.parametrize("leftover", [0, 1, np.nan])
def test_chunks_that_are_partly_written(clean, tmp_path, leftover):
    rows = arriving(clean) | {"action": longer(clean["action"], after=1)}
    rows = flat(renamed(rows, obs="vector") | {"is_first": longer(FIRST, after=1)})
    ids = ["A" * 22, "B" * 22, "0" * 22]
    for number, used in [(0, 1024), (0, 999), (1, 196)]:
        chunk = {}
        for name, array in rows.items():
            chunk[name] = np.full((1024, *array.shape[1:]), leftover).astype(array.dtype)
            chunk[name][:used] = array[1024 * number :][:used]
        name = f"20230601T12000{number}F000000-{ids[number]}-{ids[number + 1]}-{used}"
        np.savez(tmp_path / name, **chunk)
    assert_clean(opened(tmp_path), clean, ["training_data"])


class TestRoles:
    @pytest.mark.parametrize(
        "names",
        [
            {"obs": "s", "next_obs": "s_next", "action": "a", "reward": "r", "dones": "d"},
            {"obs": "sensors", "next_obs": "sensors_next", "action": "acts", "dones": "ep_over"},
            {"action": "motor command", "reward": "rews"},
        ],
    )
    @pytest.mark.parametrize("arrange", [flat, lambda x: time_major(side_by_side(x))])
    def test_the_option_that_a_refusal_fills_in(self, read, clean, arrange, names):
        arrays = renamed(arrange(transitions(clean)), **names)
        message = refusal(read, arrays)
        assert all(f"{name} {array.shape}" in message for name, array in arrays.items())
        assert_clean(read(arrays, **advice(message)), clean)

    def test_what_nothing_suits_is_left_open(self, read, clean):
        arrays = renamed(clean, obs="foo", action="bar")
        assert refusal(read, arrays).endswith("--arrays obs=NAME,action=NAME")
        assert refusal(read, arrays, arrays="obs=foo").endswith("--arrays obs=foo,action=NAME")
        assert_clean(read(arrays, arrays={"obs": "foo", "action": ["bar"]}), clean)

    def test_on_the_command_line(self, opf, best, clean, tmp_path):
        np.savez(tmp_path / "clean", **clean)
        np.savez(tmp_path / "x", **renamed(clean, obs="z", action="u"))
        arguments = ["--arrays", "obs=z", "--arrays", "action=u", "--json"]
        result = json.loads(opf("score", best, "--episodes", tmp_path / "x.npz", *arguments).stdout)
        assert values(result)["full_f"] == pytest.approx(0.305, abs=5e-4)
        assert result["settings"]["arrays"] == {"obs": ["z"], "action": ["u"]}

    def test_ignored_arrays_take_the_roles_that_the_flag_names(self, read, clean):
        arrays = renamed(padded(clean, mode="reflect"), reward="pay")
        for role, marks in {"mask": REAL, "done": ~REAL | longer(LAST, after=30)}.items():
            (flag,) = read(arrays | {"x": marks}).flags
            assert f"{role}=NAME" in flag.message
            assert_clean(read(arrays | {"x": marks}, arrays=f"reward=pay,{role}=x"), clean)

    def test_ends_in_a_stream_with_a_last_observation(self, read, clean):
        rows = table(clean, dones=LAST)
        rows["obs"] = np.vstack([rows["obs"], clean["obs"][-1, -1:]])
        assert_clean(read(rows, arrays="done=dones"), clean, steps=STEPS - 1)

    def test_the_length_that_unmarked_padding_asks_for(self, read, clean, tmp_path):
        assert "--arrays length=NAME" in read(padded(clean)).flags[0].message
        arrays = padded(clean) | {"n": np.full(COUNT, STEPS)}
        assert_clean(read(arrays, arrays="length=n"), clean)
        (tmp_path / "x.npz").unlink()
        assert_clean(opened(in_files(tmp_path, arrays), arrays="length=n"), clean)

    @pytest.mark.parametrize("arrange", [flat, lambda x: time_major(side_by_side(x))])
    def test_flags_that_are_zero_at_the_ends(self, read, clean, arrange):
        rows = arrange(clean | {"obs": clean["obs"][:, :-1]})
        for name, goes_on in {
            "not_done": ~LAST,
            "masks": 1 - LAST,
            "discount": 0.99 * ~LAST,
        }.items():
            recording = read(rows | arrange({name: goes_on}), arrays={"done": name})
            assert_clean(recording, clean, steps=STEPS - 1)

    @pytest.mark.parametrize("role", ["done", "first", "episode"])
    def test_an_array_that_marks_nearly_every_row_is_refused(self, read, clean, role):
        rows = table(clean, x=np.arange(LAST.size).reshape(LAST.shape))
        assert "ends an episode in 1199 of the 1200" in refusal(read, rows, arrays={role: "x"})

    def test_a_role_can_be_left_empty(self, read, clean):
        rows = flat(transitions(clean) | {"dones": ~LAST})
        assert_clean(read(rows, arrays="done="), clean, ["ignored_arrays"])

    def test_another_observation_has_not_the_usual_next_one(self, read, clean):
        rows = flat(
            transitions(clean) | {"obs": 2 * clean["obs"][:, 1:], "z": clean["obs"][:, :-1]}
        )
        assert_clean(read(rows, arrays="obs=z"), clean, ["ignored_arrays"], STEPS - 1)

    @pytest.mark.parametrize(
        ("roles", "words"),
        [
            ("obs", "ROLE=NAME"),
            ("obs=a,obs=b", "each role once"),
            ("state=obs", "must be one of 'obs'"),
            ("reward=a+b", "one array as reward"),
            ("obs=typo", "names typo, but it has obs, action"),
            ("done=x", "one value for each row"),
            ("next_obs=x", "shapes of obs"),
            ("offsets=x", "no use for x"),
            (["obs"], "a dict of roles"),
        ],
    )
    def test_bad_roles_are_refused(self, read, clean, roles, words):
        assert words in refusal(read, clean | {"x": np.arange(7)}, arrays=roles)

    def test_layouts_whose_roles_are_fixed(self, data):
        assert "drop --arrays" in refusal(
            opened, data / "dreamerv3/cartpole", arrays="obs=position"
        )


@pytest.mark.parametrize(
    ("given", "file", "content", "words"),
    [
        ("x.zarr", "x.zarr/.zgroup", b"{}", "is Zarr"),
        ("x", "x/zarr.json", b"{}", "is Zarr"),
        ("x.lance", "x.lance/data/0", b"0", "is Lance"),
        ("x", "x/data/chunk-000/episode_0.parquet", b"PAR1", "is Parquet"),
        ("x", "x/a.tfrecord-00000-of-00001", b"0", "is TFRecord"),
        ("x.buf", "x.buf", b"\x80\x04N.", "is pickle"),
        ("x.csv", "x.csv", b"obs,action", "is a table of text"),
        ("x.bin", "x.bin", b"0", "not an episode file"),
    ],
)
def test_other_formats_are_named(tmp_path, given, file, content, words):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(content)
    message = refusal(opened, tmp_path / given)
    assert words in message
    heading, page = re.search(r'"(.*)" in (docs/.*\.md)', message).groups()
    assert f"# {heading}\n" in (Path(__file__).parents[2] / page).read_text()
