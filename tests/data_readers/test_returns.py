"""Logs of returns as training code writes them, and the advice that a refusal gives."""

import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

import opf_jax
from opf_jax import InputError
from opf_jax.data.returns.reading import read_lengths
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.files.names import natural, steps_in_names
from opf_jax.jobs.returns import known_returns
from opf_jax.options import Options

STEPS = (1000, 5000, 8000, 12000, 16000, 20000, 30000, 40000)
RETURNS = [5.4, 51.0, 61.9, 53.4, 155.2, 215.6, 413.5, 418.9]
CURVE = list(zip(STEPS, RETURNS, strict=True))
RUN = [f"step_{step}.pt" for step in STEPS]
THREE = ["step_100.pt", "step_200.pt", "step_300.pt"]
SCALARS = [
    (step, tag, value)
    for step, mean in CURVE
    for tag, value in {
        "eval/return": mean,
        "eval/length": 500,
        "time/fps": 2500 - step // 20,
        "train/loss": 0.2,
    }.items()
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(header, rows, path="x.csv"):
    with open(path, "w") as file:
        file.writelines(",".join(map(str, row)) + "\n" for row in [[header], *rows])
    return path


def text(content):
    return table(content.replace(" ", "\n"), [])


def read(path, names=RUN, folder="/x", **choices):
    """Return the means in the order of the names, the flags' codes, and all that is known."""
    queries = [ReturnsQuery(x, f"{folder}/{x}", step) for x, step in steps_in_names(names).items()]
    options = Options(returns=path, **{f"returns_{key}": x for key, x in choices.items()})
    known = known_returns(options, queries)
    means = [known.by_name[name].mean if name in known.by_name else None for name in names]
    return means, [flag.code for flag in known.flags], known


def write_events(path, scalars, began_at=1.0, as_tensors=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=began_at, file_version="brain.Event:2").SerializeToString())
        for step, tag, value in scalars:
            content = (
                {"tensor": make_tensor_proto(value)} if as_tensors else {"simple_value": value}
            )
            summary = Summary(value=[Summary.Value(tag=tag, **content)])
            writer.write(Event(wall_time=began_at, step=step, summary=summary).SerializeToString())
    return path


class TestWhichColumn:
    @pytest.mark.parametrize(
        "header", ["step,tag,value", "Step,metric,y", "iteration,name,value", "step,what,number"]
    )
    def test_tags_are_not_averaged(self, header):
        path = table(header, SCALARS)
        assert read(path)[:2] == read(path, column="eval/return")[:2] == (RETURNS, [])
        assert read(path, column="eval/length")[0] == [500] * 8

    def test_tags_beside_names(self):
        rows = [(f"step_{step}", tag, value) for step, tag, value in SCALARS]
        assert read(table("checkpoint,metric,value", rows))[:2] == (RETURNS, [])

    @pytest.mark.parametrize(
        "other",
        ["eval/reward_mse", "val/reward_pred", "test/RewardNLL", "epstats/reward_rate", "reward"],
    )
    def test_a_metric_of_the_reward_is_no_return(self, other):
        rows = [(100, 10, 0.9), (200, 50, 0.5), (300, 90, 0.1)]
        means, _, known = read(table(f"step,train/episode_return,{other}", rows), THREE)
        assert (means, known.source["column"]) == ([10, 50, 90], "train/episode_return")
        assert known.source["passed_over"] == [other]

    @pytest.mark.parametrize(
        "other",
        ["best_eval_return", "eval/return_best", "target_return", "eval/random_policy_return"],
    )
    def test_a_qualified_return_wins_over_nothing(self, other):
        with pytest.raises(InputError, match=f"several columns.*{other}, reward"):
            read(text(f"step,{other},reward 100,9,1"), THREE[:1])
        assert read(text(f"step,{other},eval_return 100,9,1"), THREE[:1], column=other)[0] == [9]

    def test_dreamers_main_log(self, tmp_path):
        lines = [
            json.dumps(line)
            for step, mean in CURVE
            for line in (
                {"step": step, "episode/score": mean, "episode/length": 501.0},
                {"step": step + 16, "train/loss/rew": 0.5, "epstats/reward_rate": 0.3},
            )
        ]
        (tmp_path / "metrics.jsonl").write_text("\n".join(["# my run", *lines]))
        assert read("metrics.jsonl")[:2] == (RETURNS, ["training_returns"])

    def test_a_closing_test_at_step_0_is_passed_over(self):
        rows = [*((step, "Rewards/rew_avg", x) for step, x in CURVE), (0, "Test/total_reward", 9)]
        assert read(table("step,tag,value", rows))[:2] == (RETURNS, ["training_returns"])


class TestWhichRows:
    @pytest.mark.parametrize(
        ("column", "mine", "other", "folder"),
        [
            ("mode", "eval", "train", "/train"),
            ("who", "Test", "exploration", "/x"),
            ("task", "cheetah-run", "walker-walk", "/logs/cheetah_run/1"),
            ("algo", "ours", "ours-big", "/ours-big/algo=ours,lr=3"),
        ],
    )
    def test_the_evident_one_is_taken(self, column, mine, other, folder):
        rows = [row for step, x in CURVE for row in [(step, other, -x), (step, mine, x)]]
        means, flags, known = read(table(f"step,{column},return", rows), folder=folder)
        assert (means, flags, known.source["where"]) == (RETURNS, [], {column: [mine]})

    @pytest.mark.parametrize("typed", ["3e-4", 0.0003, ".00030"])
    def test_one_of_many_settings_is_chosen_in_any_spelling(self, typed):
        rates = (1e-5, 1e-4, 3e-4, 1e-3, 1e-2)
        log = table("step,lr,return", [(x, lr, x + n) for x in STEPS for n, lr in enumerate(rates)])
        with pytest.raises(InputError, match="lr tells rows apart"):
            read(log)
        assert read(log, where={"lr": typed})[0] == [step + 2 for step in STEPS]

    def test_an_empty_column_names_no_seed(self):
        means, _, known = read(text("step,seed,return 100,,1"), THREE[:1], "/seed1")
        assert (means, known.source["where"]) == ([1], {})

    def test_a_word_that_any_path_may_have_is_no_evidence(self):
        with pytest.raises(InputError, match="source=model, source=real"):
            read(
                text("step,source,return 100,model,1 100,real,2"), ["model_100.pt", "model_200.pt"]
            )

    def test_each_run_goes_to_its_own_folder(self):
        log = text("run,step,return a,100,1 a,200,2 b,100,3 b,200,4")
        names = ["a/step_100", "a/step_200", "b/step_200", "c/step_100"]
        assert read(log, names)[0] == [1, 2, 4, None]
        assert read(text("run,step,return a,100,1 a,200,2"), names)[0] == [1, 2, None, None]

    @pytest.mark.parametrize(
        "log",
        [
            "step,return,success 100,1,True 100,3,False 200,4,True 200,6,True",
            "step,return,env 100,1,0 100,3,1 200,4,0 200,6,1",
            "step,return,trial_id 100,1,0 100,3,1 200,4,0 200,6,1",
            "step,return,falls 100,1,0 100,2,0 100,3,1 200,4,0 200,5,1 200,6,1",
            "step,return,id 100,1,f3 100,3,a9 200,4,c1 200,6,d7",
            "step,episode,return,why 100,0,1,fell 200,0,4,fell 100,1,3,ok 200,1,6,ok",
            "step,return,run 100,1,first 100,3,first 200,4,second 200,6,second",
            "step,return 100,1 200,4 100,2 200,5 100,3 200,6",
            "step,return 200,4 200,6 100,1 100,3",
            "ckpt,step,return step_100,100,1 step_100,100,3 step_200,200,4 step_200,200,6",
        ],
    )
    def test_episodes_are_still_averaged(self, log):
        assert read(text(log), THREE[:2])[:2] == ([2, 5], [])

    @pytest.mark.parametrize(
        "log",
        [
            "seed,step,return 1,100,10 1,200,20",
            "random_seed,step,return 01,100,10 01,200,20",
            "run,step,return ppo_seed1,100,10 ppo_seed1,200,20",
        ],
    )
    def test_a_seeds_returns_never_go_to_another(self, log):
        names = [f"seed{seed}/step_{step}" for seed in (1, 2) for step in (100, 200)]
        assert (
            read(text(log), names)[0] == read(text(log), names, seed=1)[0] == [10, 20, None, None]
        )

    def test_two_runs_in_one_log_are_told_apart_by_the_columns_that_the_refusal_asks_for(self):
        names = ["a/step_100", "b/step_100"]
        for log in ("step,return 100,1 100,2", "step,return,seed 100,1,1 100,2,2"):
            with pytest.raises(InputError, match="a column `name`, or a column `run`"):
                read(text(log), names)
        assert read(text("step,return,seed,run 100,1,1,a 100,2,2,b"), names)[0] == [1, 2]
        assert read(text(f"step,return,name 100,1,{names[0]} 100,2,{names[1]}"), names)[0] == [1, 2]

    @pytest.mark.parametrize("column", ["seed", "run"])
    def test_folders_that_are_numbers(self, column):
        log = text(f"step,return,{column} 100,5,1 100,6,2")
        assert read(log, ["1/models/100.pt", "2/models/100.pt"])[0] == [5, 6]

    def test_a_table_of_names_is_of_the_seed_in_its_path(self):
        log = table("name,return", [("step_100", 5)], "seed1.csv")
        with pytest.raises(InputError, match="add --returns-seed 1"):
            read(log, THREE[:1], "/logs/seed2")
        assert read(log, THREE[:1], "/logs/seed2", seed=1)[0] == [5]

    def test_a_log_of_one_run_does_not_serve_two_seeds(self):
        names = ["seed1_step_100", "seed2_step_200"]
        with pytest.raises(InputError, match="two seeds"):
            read(text("step,return 100,1 200,2"), names)
        assert read(table("step,return", [(100, 1), (200, 2)], "seed2.csv"), names)[0] == [None, 2]

    @pytest.mark.parametrize("header", ["checkpoint", "path", "weights"])
    def test_names_beat_steps(self, header):
        log = (
            f"{header},step,return step_100.npz,100,10 step_200.npz,200,20 step_200_ema.npz,200,80"
        )
        names = ["step_100.npz", "step_200.npz", "step_200_ema.npz"]
        assert read(text(log), names)[:2] == ([10, 20, 80], [])

    def test_a_column_that_names_another_checkpoint_is_passed_over(self):
        log = text("step,return,resumed_from 100,1, 200,2,step_100.pt 300,3,step_200.pt")
        assert read(log, THREE)[:2] == ([1, 2, 3], [])

    def test_rows_without_a_name_go_by_step(self):
        log = text("step,return,file 100,1, 200,2,best.pt 300,3,")
        assert read(log, ["step_100.pt", "best.pt", "step_300.pt"])[:2] == ([1, 2, 3], [])


class TestWhichSteps:
    def test_names_by_epoch_take_the_column_of_epochs(self):
        rows = [(step, (step - 1) // 100 + 1, step) for step in range(1, 301)]
        means, flags, _ = read(table("step,epoch,return", rows), ["epoch_1", "epoch_2", "epoch_3"])
        assert (means, flags) == ([50.5, 150.5, 250.5], [])

    @pytest.mark.parametrize("header", ["num_env_steps", "TotalEnvInteracts", "a - global_step"])
    def test_a_column_of_the_users_own_beats_wandbs_count_of_calls(self, header):
        rows = [(call, 10 * call, call) for call in range(400)]
        assert read(table(f"Step,{header},a - return", rows), THREE)[:2] == ([10, 20, 30], [])
        assert read(table(f"{header},return", CURVE))[:2] == (RETURNS, [])

    def test_two_columns_that_both_have_the_steps(self):
        log = table("frame,step,return", [(2 * x, x, x) for x in range(0, 500, 50)])
        assert read(log, THREE)[:2] == ([100, 200, 300], [])
        assert read(log, ["frame_100", "frame_200"])[:2] == ([50, 100], [])
        names = ["snapshot_100", "snapshot_200"]
        means, _, known = read(log, names)
        assert means == [100, 200]
        assert known.flags[0].message.endswith("--returns-step-column frame")
        assert read(log, names, step_column="frame")[:2] == ([50, 100], [])

    @pytest.mark.parametrize("mark", [",", ".", " ", "\xa0", "_"])
    @pytest.mark.parametrize("header", ["step", "seen"])
    def test_steps_with_thousands_separators(self, tmp_path, header, mark):
        rows = [f"{step:_};{mean}".replace("_", mark) for step, mean in CURVE]
        (tmp_path / "x.csv").write_text("\n".join([f"{header};return", *rows]), encoding="utf-8")
        assert read("x.csv")[:2] == (RETURNS, [])

    def test_a_log_that_ends_long_before_the_first_checkpoint_gives_nothing(self):
        with pytest.raises(InputError, match="1 to 40, match none"):
            read(table("step,return", [(step // 1000, mean) for step, mean in CURVE]))

    def test_wandbs_count_of_calls_alone_is_flagged(self):
        rows = [(call, call) for call in range(400)]
        assert read(table("Step,a - return", rows), THREE)[1] == ["inexact_steps"]
        assert read("x.csv", THREE, step_column="Step")[1] == []

    @pytest.mark.parametrize(
        "steps",
        [
            {"50_000.pt": 50_000, "1_500_000.pt": 1_500_000, "0.pt": 0},
            {"step_500_000.pt": 500_000, "step_1_000_000.pt": 10**6, "step=12,500.pt": 12_500},
            {"agent_500_000.pt": 500_000, "agent_1_000_000.pt": 10**6},
            {"ckpt_10000_0.ckpt": 10_000, "ckpt_500_0.ckpt": 500, "step_500_418.9.pt": 500},
            {"step_1e6.pt": 10**6, "step_2.5e+05.pt": 250_000, "5e5.pt": 500_000},
            {"wm_nstep3_1000.npz": 1000, "wm_nstep3_2000.npz": 2000},
            {"wm_n_step_3_100_000.npz": 100_000, "wm_n_step_3_200_000.npz": 200_000},
            {"model_1_100.pt": 100, "model_1_200.pt": 200},
            {"nstep3/model.pt": None, "nstep5/model.pt": None},
            {"steps=40000,nstep=3/1000.pt": 1000, "steps=40000,nstep=3/best.pt": None},
            {"steps=40000/a_100.pt": 100, "steps=80000/a_200.pt": 200},
            {"step_9000_run/a_100.pt": 100, "step_9000_run/a_200.pt": 200},
            {"step_100/model_1.pt": 100, "step_100/model_2.pt": 100, "step_200/model_1.pt": 200},
            {"step_100/ckpt_0.pt": 100, "step_200/ckpt_0.pt": 200},
            {"timestep_5.pt": 5, "myStep6.pt": 6, "rl_model_7_steps.pt": 7, "stepsize8.pt": None},
        ],
    )
    def test_steps_in_names(self, steps):
        assert steps_in_names(list(steps)) == steps

    def test_any_spelling_of_a_step_reads_back(self):
        rng = np.random.default_rng(0)
        for _ in range(200):
            steps = (1000 * rng.choice(10**5, 4, replace=False)).tolist()
            spec = rng.choice(["d", "_d", ",d", "09d", ".6e"])
            pattern = rng.choice(["{}.pt", "lr=3,steps=50/step_{}.pt", "nstep3/ckpt-{}", "m_{}.pt"])
            names = [pattern.format(format(step, spec)) for step in steps]
            assert list(steps_in_names(names).values()) == steps, names
            if "e" not in spec:
                assert sorted(names, key=natural) == [names[index] for index in np.argsort(steps)]


class TestResumedRuns:
    ROWS = (*CURVE[:5], (20000, 12.0), (30000, 3.1), *CURVE[5:])

    def test_the_later_rows_count(self):
        timed = [(1.7e9 + 600 * row, *cells) for row, cells in enumerate(self.ROWS)]
        logs = [
            ("Wall time,Step,Value", timed),
            ("Wall time,Step,Value", sorted(timed, key=lambda row: (row[1], -row[0]))),
            ("step,return", self.ROWS),
            ("step,return", [*CURVE[:5], (20000, 12.0), *CURVE[5:]]),
            ("step,episode,return", [(x, n, y - 1 + 2 * n) for x, y in self.ROWS for n in (0, 1)]),
            ("ckpt,step,return", [(f"step_{step}", step, x) for step, x in self.ROWS]),
        ]
        for header, rows in logs:
            assert read(table(header, rows))[:2] == (pytest.approx(RETURNS), ["resumed_run"]), rows

    def test_a_table_in_any_order_is_no_resumed_run(self):
        rng = np.random.default_rng(0)
        for _ in range(20):
            rows = [CURVE[index] for index in rng.permutation(8)]
            assert read(table("step,return", rows))[:2] == (RETURNS, [])

    @pytest.mark.parametrize("key", [lambda row: str(row[0]), lambda row: row[1]])
    def test_nor_is_one_that_is_sorted_as_text_or_by_return(self, key):
        rows = [(step + 3, step + 700 * (step % 3000 == 0)) for step in range(0, 42000, 500)]
        expected = read(table("step,return", rows))[:2]
        assert read(table("step,return", sorted(rows, key=key)))[:2] == expected

    def test_the_later_rows_need_not_have_the_same_steps(self):
        rows = [(1001, 1), (2001, 9), (3001, 8), (2005, 2), (3005, 3)]
        means, flags, _ = read(table("step,return", rows), ["step_1000", "step_2000", "step_3000"])
        assert (means, flags) == ([1, 2, 3], ["resumed_run", "inexact_steps"])

    def test_two_passes_are_episodes_once_they_are_numbered(self):
        _, _, known = read(text("step,return 100,1 200,4 100,3 200,6"), THREE[:2])
        assert "in a column `episode`" in known.flags[0].message
        numbered = text("step,return,episode 100,1,0 200,4,0 100,3,1 200,6,1")
        assert read(numbered, THREE[:2])[:2] == ([2, 5], [])

    def test_training_episodes_that_were_abandoned(self):
        rows = [(step, -1) for step in range(500, 4000, 100)]
        rows = [*rows, *((step, 7) for step in range(450, 4000, 100))]
        means, flags, _ = read(table("step,train_return", rows), ["step_2000", "step_3000"])
        assert (means, flags) == ([7, 7], ["resumed_run", "training_returns"])


class TestTrainingEpisodes:
    @pytest.mark.parametrize("offset", [0, 1])
    @pytest.mark.parametrize("column", ["Value", "return", "charts/episodic_return"])
    def test_the_nearby_ones_give_a_mean(self, column, offset):
        spread = np.array([0.15, 1.1, 1.2, 1.15, 1.1, 1.1, 1.1, 1.1])
        rows = [(step + env + offset, x * spread[env]) for step, x in CURVE for env in range(8)]
        means, flags, known = read(table(f"Step,{column}", rows))
        assert (means, flags) == (pytest.approx(RETURNS), ["training_returns"])
        assert known.by_name[RUN[-1]].standard_error == pytest.approx(stats.sem(418.9 * spread))
        assert known.source["rows"] == [8, 8]

    @pytest.mark.parametrize(
        ("header", "cell", "file"),
        [
            ("reward,fps", 9, "train.csv"),
            ("reward,mode", "train", "x.csv"),
            ("episode_reward_mean,training_iteration", 1, "progress.csv"),
        ],
    )
    def test_the_file_or_a_column_may_say_training(self, header, cell, file):
        log = table(f"step,{header}", [(*row, cell) for row in CURVE], file)
        assert read(log)[:2] == (RETURNS, ["training_returns"])

    def test_episodes_of_one_length_show_by_their_count(self):
        rows = [(500 * n, n, 10 * (n % 2)) for n in range(1, 85)]
        means, flags, _ = read(table("step,episode,episode_reward", rows), RUN[-2:])
        assert (means, flags) == (pytest.approx([5, 5], abs=0.5), ["training_returns"])

    @pytest.mark.parametrize(
        "steps",
        [range(0, 40001, 500), [*range(0, 8000, 100), *STEPS[2:]], range(7, 41000, 1000)],
        ids=["regular", "thinning", "late"],
    )
    def test_frequent_evaluations_are_not_averaged(self, steps):
        means, flags, _ = read(table("step,return", [(step, step // 10) for step in steps]))
        assert means == [step // 10 for step in STEPS]
        assert "training_returns" not in flags


class TestTensorBoard:
    @pytest.mark.parametrize("as_tensors", [False, True])
    def test_a_file_or_a_folder(self, tmp_path, as_tensors):
        others = [(1, "notes", "some text"), (1, "returns", [1.0, 2.0])] if as_tensors else []
        file = tmp_path / "logs/tensorboard/events.out.tfevents.1"
        write_events(file, [*others, *SCALARS], as_tensors=as_tensors)
        for path in (file, file.parent, tmp_path, shutil.copy(file, "renamed")):
            assert read(path)[:2] == (RETURNS, [])

    def test_the_files_of_a_resumed_run_are_read_in_the_order_of_their_clocks(self, tmp_path):
        first = [(step, tag, x if step < 20000 else -1) for step, tag, x in SCALARS[:-4]]
        write_events(tmp_path / "events.out.tfevents.z", first, began_at=1.0)
        write_events(tmp_path / "events.out.tfevents.a", SCALARS[-12:], began_at=2.0)
        assert read(tmp_path)[:2] == (RETURNS, ["resumed_run"])

    def test_launches_into_one_folder_are_no_episodes(self, tmp_path):
        for launch in (2, 1, 0):
            scalars = [(step, "eval/return", mean + launch) for step, mean in CURVE]
            write_events(tmp_path / f"events.out.tfevents.{launch}", scalars, began_at=9 - launch)
        assert read(tmp_path)[:2] == (RETURNS, ["resumed_run"])

    def test_a_file_that_is_cut_or_damaged_is_read_that_far(self, tmp_path):
        file = write_events(tmp_path / "events.out.tfevents.1", SCALARS)
        whole = file.read_bytes()
        file.write_bytes(whole[:-5])
        assert read(file)[:2] == (RETURNS, ["log_cut_short"])
        middle = len(whole) // 2
        file.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        assert read(file)[:2] == (RETURNS[:4] + [None] * 4, ["log_cut_short"])
        file.write_bytes(whole[:50])
        with pytest.raises(InputError, match=r"hold no numbers.*half-written"):
            read(file)

    def test_large_events_are_passed_over_but_their_numbers_are_checked(self, tmp_path):
        videos = [(0, "video", np.zeros(5000)), (0, "x" * 5000, 0.5)]
        file = write_events(tmp_path / "tfevents", [*videos, *SCALARS], as_tensors=True)
        assert read(file)[:2] == (RETURNS, [])
        file.write_bytes(file.read_bytes().replace(b"xxxx", b"xyxx", 1))
        with pytest.raises(InputError, match="damaged"):
            read(file)

    def test_a_tag_that_only_another_run_has_is_not_taken(self, tmp_path):
        write_events(tmp_path / "a/tfevents", [(100, "eval/return", 9)])
        write_events(tmp_path / "b/tfevents", [(100, "return", 1)])
        assert read(tmp_path, THREE[:1], "/logs/b")[:2] == ([1], [])
        with pytest.raises(InputError, match="it has no eval/return"):
            read(tmp_path, THREE[:1], "/logs/b", column="eval/return")

    @pytest.mark.parametrize("log", ["{}", "{}/tb", "{}/tb/tfevents.{}", "{}/eval.csv"])
    def test_the_log_of_a_neighbouring_run_is_flagged(self, tmp_path, log):
        for run in ("a", "b", "train"):
            write_events(tmp_path / run / f"tb/tfevents.{run}", SCALARS)
            table("step,return", CURVE, f"{run}/eval.csv")
        for folder in ("b/models", "saves/b"):
            assert read(log.format("a", "a"), RUN, tmp_path / folder)[1] == ["moved_returns"]
            assert read(log.format("b", "b"), RUN, tmp_path / folder)[1] == []
        assert read(log.format("a", "a"), RUN, tmp_path / "train")[1] == []

    def test_tdmpc2_jax_runs_each_get_their_own_episodes(self, tmp_path):
        for run, mean in {"a": 10, "b": 20}.items():
            (tmp_path / run / ".hydra").mkdir(parents=True)
            (tmp_path / run / ".hydra/config.yaml").touch()
            episodes = [(step, "episode/return", mean + step % 2) for step in range(996, 1004)]
            write_events(tmp_path / run / "tensorboard/events.out.tfevents.1", episodes)
        names = ["a/checkpoint/1000", "b/checkpoint/1001"]
        assert read(tmp_path, names, tmp_path)[:2] == ([10.5, 20.5], ["training_returns"])
        for path in ("a", "a/tensorboard"):
            assert read(path, names, tmp_path)[0] == [10.5, None]
        with pytest.raises(InputError, match=r"another run.*copy it out"):
            read("a", names[1:], tmp_path)
        moved = shutil.copytree("a/tensorboard", "moved")
        assert read(moved, names[1:], tmp_path)[0] == [10.5]


def test_a_tdmpc2_jax_run_is_its_own_log(data, tmp_path, no_figures):
    run = shutil.copytree(data / "tdmpc2_jax/cheetah", tmp_path / "run")
    episodes = [
        (step + env, "episode/return", step + env) for step in (2200, 4400) for env in (0, 2)
    ]
    write_events(run / "tensorboard/events.out.tfevents.1", episodes, as_tensors=True)
    results = opf_jax.sweep(run, returns=run, out=tmp_path / "out", controls=False, resamples=0)
    assert [row.get("return") for row in results["checkpoints"]] == [None, 2201, 4401]


def test_evaluations_of_stable_baselines(tmp_path):
    results = np.array(RETURNS)[:, None] + np.arange(-2, 3)
    np.savez("evaluations.npz", timesteps=STEPS, results=results, ep_lengths=np.full((8, 5), 500))
    for path in ("evaluations.npz", tmp_path):
        means, flags, known = read(path)
        assert (means, flags) == (pytest.approx(RETURNS), [])
        assert known.by_name[RUN[0]].standard_error == pytest.approx(stats.sem(results[0]))
    assert set(read_lengths("evaluations.npz")) == {500}
    np.savez("other.npz", obs=results)
    with pytest.raises(InputError, match=r"`timesteps` and `results`.*it has obs"):
        read("other.npz")
    with pytest.raises(InputError, match="archive, and a table must be text"):
        read(shutil.copy("other.npz", "book.xlsx"))


@pytest.mark.parametrize("envs", [1, 4])
def test_the_monitors_of_all_environments_count_the_steps_together(tmp_path, envs):
    for env in range(envs):
        rows = [(10 * n, 10, n - env) for n in range(env + 1, 1001, envs)]  # A return is its step.
        header = f'#{{"t_start": {1700000000.5 + env}, "env_id": "None"}}\nr,l,t'
        table(header, rows, f"{env}.monitor.csv")
    means, flags, _ = read("0.monitor.csv", ["step_4005", "step_8005"])
    assert (means, flags) == ([4005, 8005], ["training_returns"])
    with pytest.raises(InputError, match=r"a table, such as .*0\.monitor\.csv"):
        read(tmp_path)


def test_wandbs_download_of_several_runs():
    ends = ("", "__MIN", "__MAX")
    header = ",".join(f"ppo_seed{seed} - eval/return{end}" for seed in (1, 2) for end in ends)
    log = table(f"Step,{header}", [(step, x, x, x, -x, -x, -x) for step, x in CURVE])
    negated = [-x for x in RETURNS]
    names = [f"seed{seed}/{name}" for seed in (1, 2) for name in RUN]
    assert read(log, names)[:2] == (RETURNS + negated, [])
    assert read(log, seed=2)[0] == read(log, column="ppo_seed2 - eval/return")[0] == negated
    assert read(log, where={"run": "ppo_seed1"}, column="eval/return")[0] == RETURNS


@pytest.mark.parametrize(
    ("end", "last", "flags"), [("4", None, ["log_cut_short"]), ("4\n", 4, []), ("4,", 4, [])]
)
def test_a_half_written_row_is_left_out(tmp_path, end, last, flags):
    (tmp_path / "x.csv").write_text(f"step,return,fps\n100,1,9\n200,2,9\n300,{end}")
    assert read("x.csv", THREE)[:2] == ([1, 2, last], flags)


def test_a_table_in_memory_is_refused_with_advice():
    with pytest.raises(InputError, match="not a DataFrame"):
        read(pd.DataFrame({"step": [100], "return": [1]}))


def costs(names):
    rows = [(name, plan, plan, plan) for name in names for plan in (0, 1)]
    return table("model,candidate,true,predicted", rows, "costs.csv")


@pytest.mark.parametrize(
    "log",
    [
        "run,step,return it's$mine,100,1 it's$mine,200,2 base,100,9 base,200,5",
        "step,eval_type,return 100,planner,1 100,policy,9 200,planner,2 200,policy,5",
        "step,colour,return 100,,1 100,red,9 200,,2 200,red,5",
        "step,task_id,return 100,0,1 100,1,9 200,0,2 200,1,5",
        "step,episode_type,return 100,plan,1 100,pi,9 200,plan,2 200,pi,5",
        "step,use_mpc,return 100,1,1 100,0,9 200,1,2 200,0,5",
        "step,lr,return 100,0.01,1 100,0.1,9 200,0.01,2 200,0.1,5",
        "step,horizon,return 100,1,1 100,2,9 100,3,8 200,1,2 200,2,5 200,3,6",
        "step,horizon,return 100,1,1 200,1,2 300,1,3 100,2,9 200,2,5",
        "step,width,return 100,8,1 100,8,1 100,64,9 200,8,2 200,64,5",
        "name,step,k,return step_100,100,0,1 step_100,100,1,9 step_200,200,0,2 step_200,200,1,5",
        "step,algo,return 100,a,1 101,b,9 200,a,2 201,b,5",
        "step,algo,task,return 100,a,x,1 100,a,y,7 100,b,x,9 200,a,x,2 200,a,y,8 200,b,x,5",
        "name,task,return step_100,x,1 step_100,y,9 step_200,x,2 step_200,y,5",
        "step,tag,value 100,a/return,1 100,b/return,9 200,a/return,2 200,b/return,5",
        "step,tag,value 100,success,1 100,loss,9 200,success,2 200,loss,5",
        "step,train_return,eval/reward_huber 100,1,9 200,2,5",
        "seen,return 101,1 201,2",
        "step,frames,return 1,101,1 2,201,2",
        "seed,step,return 1,100,1 1,200,2",
        "seed,name,return 1,step_100,1 1,step_200,2",
        "name,step,return a,100,1 b,200,2",
    ],
)
def test_following_the_advice_gives_the_returns(opf, log):
    names = ["seed7/step_100", "seed7/step_200"]
    command = ["regret", "--costs", costs(names), "--returns", text(log), "--json"]
    for _ in range(2 if "algo,task" in log else 1):
        refusal = opf(*command, code=2).stderr
        option, choices = re.search(r"(--returns-[a-z-]+):? (.*)", refusal).groups()
        command += [option, shlex.split(choices)[0].rstrip(",.")]
    assert [model["return"] for model in json.loads(opf(*command).stdout)["models"]] == [1, 2]


def test_rows_that_a_column_tells_apart_can_be_averaged_after_all():
    for log in (
        "step,why,return 100,a,1 200,a,4 100,b,3 200,b,6",
        "name,why,return step_100,a,1 step_100,b,3 step_200,a,5",
    ):
        with pytest.raises(InputError, match=r"add --returns-where 'why=\*'"):
            read(text(log), THREE[:2])
        for values in ("*", ["a", "b"]):
            assert read(text(log), THREE[:2], where={"why": values})[:2] == ([2, 5], [])


def test_every_command_says_what_it_took(opf, sample, short_episodes, finished, no_figures):
    line = 'Returns: "eval/return" in x.csv, matched by "step", 1 row for each checkpoint.'
    log = table("step,tag,value", SCALARS)
    sweep = ("sweep", sample / "models", "--episodes", short_episodes, "--out", finished)
    assert line in opf(*sweep, "--returns", log).stdout
    results = json.loads((finished / "results.json").read_text())
    assert all(row["return"] == dict(CURVE)[row["step"]] for row in results["checkpoints"])
    assert results["settings"]["returns_source"]["sentence"] == line
    assert line.replace('"', "&#34;") in (finished / "report.html").read_text()
    assert line in opf("report", finished).stdout
    assert line in opf("stats", finished, "--against", "return").stdout
    assert line in opf("regret", "--costs", costs(RUN), "--returns", log).stdout
    assert opf_jax.report(finished, returns={RUN[0]: 1})["settings"]["returns_source"] is None
    scores = table("num_steps,Return,full_f", [(*row, 1 / row[0]) for row in CURVE])
    said = opf_jax.stats(scores, "return")["sentences"][-1]
    assert said == 'Read "Return" in x.csv, with steps from "num_steps", 1 row for each checkpoint.'


def test_stats_takes_the_chosen_rows_and_steps():
    rows = [(seed, step, x, x * sign) for seed, sign in ((1, -1), (2, 1)) for step, x in CURVE]
    scores = table("seed,seen,return,full_f", rows)
    result = opf_jax.stats(scores, "return", returns_where={"seed": 1}, returns_step_column="Seen")
    assert result["spearman"]["full_f"]["value"] == pytest.approx(-1)
    assert 'x.csv where seed is 1, with steps from "seen"' in result["sentences"][-1]
    with pytest.raises(InputError, match="choose from a table"):
        opf_jax.stats(".", "return", returns_step_column="seen")
