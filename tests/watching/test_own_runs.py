"""Watching a folder that a user's own training writes, and all that can go wrong meanwhile."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opf_jax
from opf_jax.watching import events, history, report, turn
from tests.helpers import codes, messages
from tests.own import linear_run
from tests.own.linear_run import save, true_error
from tests.watching.helpers import contents, curve, kept, scores


@pytest.fixture
def watched(follow, in_project):
    return lambda *training, **options: follow("run", *training, **in_project | options)


def error_of(gain):
    return pytest.approx(true_error(0.9, gain), rel=1e-5)


def test_each_save_is_scored_on_the_first_episodes_and_the_best_are_kept(watched, capsys):
    gains = {10: 0.2, 20: 0.9, 30: 0.5, 40: 0.7}

    def training():
        for step, gain in gains.items():
            save(f"model_{step}.npz", gain=gain)
            yield
            assert json.loads(Path("out/results.json").read_text())["checkpoints"][-1]["rank"]
            Path(f"run/model_{step}.npz").unlink()
            Path("episodes.npz").write_text("Training has overwritten these.")

    results = watched(training(), keep=2)
    assert scores(results) == {f"model_{step}.npz": error_of(x) for step, x in gains.items()}
    assert curve() == [(step, error_of(gain)) for step, gain in gains.items()]
    assert kept() == ["model_20.npz", "model_40.npz"]
    assert results["settings"]["watch"]["kept"] == ["model_20.npz", "model_40.npz"]
    assert "model_30.npz: full_f" in capsys.readouterr().out
    assert len({(row["method"], row["seed"]) for row in results["checkpoints"]}) == 1
    assert scores(opf_jax.report("out", out="redone")) == scores(results)
    again = opf_jax.sweep("out/kept", out="again", model="adapter.py", **linear_run.QUICK)
    assert scores(again) == {name: scores(results)[name] for name in kept()}


def test_a_file_that_is_overwritten_takes_its_steps_and_returns_from_the_log(watched):
    def training():
        for step, gain in ((100, 0.9), (200, 0.5)):
            with Path("log.csv").open("a") as log:
                log.write(f"{step},{step / 10 if step == 100 else ''}\n")
            save("latest.npz", gain=gain)
            yield
        Path("run/latest.npz").chmod(0o600)  # This is no new save.
        Path("log.csv").write_text("step,eval_return\n100,10\n200,7\n")
        yield
        rows = json.loads(Path("out/results.json").read_text())["checkpoints"]
        assert [row["return"] for row in rows] == [10, 7]

    Path("log.csv").write_text("step,eval_return\n")
    results = watched(training(), returns="log.csv")
    assert scores(results) == {"step_100": error_of(0.9), "step_200": error_of(0.5)}
    assert np.load("out/kept/step_100/latest.npz")["gain"] == np.float32(0.9)
    assert "step_100, step_200" in messages(results, "logged_steps")


@pytest.mark.parametrize(
    ("steps", "returns"),
    [
        ((10, 20, 20, 30), [1, None, None, 4]),  # The log stands still between two saves.
        ((10, 30, 20, 30), [1, None, 3, 4]),  # The run is resumed from its first save.
    ],
)
def test_a_return_never_goes_to_other_weights_of_its_step(watched, steps, returns):
    def training():
        for number, step in enumerate(steps, 1):
            with Path("log.csv").open("a") as log:
                log.write(f"{step},{number}\n")
            yield save("latest.npz", gain=number / 5)

    Path("log.csv").write_text("step,eval_return\n")
    results = watched(training(), returns="log.csv")
    rows = sorted(results["checkpoints"], key=lambda row: -row["rank"])
    assert [row.get("return") for row in rows] == returns
    assert "other weights" in messages(results, "inexact_steps")
    assert "not_kept" not in codes(results)


def test_a_best_save_outlives_its_file_and_leaves_the_later_return_to_it(watched):
    def training():
        Path("log.csv").write_text("step,eval_return\n1,-5\n")
        yield save("step_1.npz", gain=9)

    save("step_1.npz", gain=0.9)
    results = watched(training(), returns="log.csv", keep=1)
    returns = {row["name"]: row.get("return") for row in results["checkpoints"]}
    assert returns == {"step_1.npz": None, "step_1": -5}
    assert np.load("out/kept/step_1.npz")["gain"] == np.float32(0.9)
    assert "step_1 has the highest known return" in messages(results, "not_kept")


def test_a_pause_in_the_writing_of_a_save_is_no_missed_save(watched, monkeypatch, await_a_look):
    save("step_1.npz", gain=0.5)
    save("step_2.npz", gain=0.8)
    file, score = Path("run/step_2.npz"), turn.score_checkpoint
    whole = file.read_bytes()
    file.write_bytes(whole[:100])

    def slowly(*arguments):
        monkeypatch.setattr(turn, "score_checkpoint", score)
        await_a_look()
        file.write_bytes(whole)
        await_a_look()
        return score(*arguments)

    monkeypatch.setattr(turn, "score_checkpoint", slowly)
    results = watched()
    assert scores(results) == {"step_1.npz": error_of(0.5), "step_2.npz": error_of(0.8)}
    assert "missed_saves" not in codes(results)


def test_saves_without_any_step_are_counted_and_keep_the_settings_beside_them(watched):
    load = """
    import json
    def load(path):
        return {"gain": opf.load_weights(path)["gain"] * json.loads(
            path.with_name("config.json").read_text())}
    """
    linear_run.write("adapter.py", linear_run.ADAPTER, load)
    linear_run.write("run/config.json", "2")
    results = watched(save("latest.npz", gain=gain) for gain in (0.1, 0.4))
    assert scores(results) == {"save_1": error_of(0.2), "save_2": error_of(0.8)}
    assert [step for step, _ in curve()] == [1, 2]


def test_a_second_file_of_the_same_weights_takes_no_place(watched, capsys):
    save("step_5.npz", gain=0.5)
    np.savez_compressed("run/latest.npz", gain=np.float32(0.5))
    assert list(scores(watched())) == kept() == ["step_5.npz"]
    assert "latest.npz: the same model as step_5.npz" in capsys.readouterr().out


def test_a_half_written_save_is_waited_for_or_passed_over(watched):
    save("step_1.npz", gain=0.5)
    save("step_2.npz", gain=0.8)
    whole = Path("run/step_2.npz").read_bytes()
    for name in ("step_2.npz", "step_3.npz"):
        Path("run", name).write_bytes(whole[:100])
    Path("run/step_4.tmp.npz").write_bytes(whole)

    def training():
        assert kept() == ["step_1.npz"]
        Path("run/step_2.npz").write_bytes(whole)
        yield

    results = watched(training())
    assert scores(results) == {"step_1.npz": error_of(0.5), "step_2.npz": error_of(0.8)}
    assert "passed over step_3.npz," in messages(results, "skipped_files")
    assert "missed_saves" not in codes(results)


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_a_save_that_changes_under_the_copy_is_never_scored(watched, monkeypatch, change):
    save("step_1.npz", gain=0.1)
    save("step_2.npz", gain=0.5)
    copyfile = shutil.copyfile

    def copy_and_change(source, target):
        monkeypatch.setattr(shutil, "copyfile", copyfile)
        if change == "deleted":
            source.unlink()
        copyfile(source, target)
        save("step_1.npz", gain=0.7)

    monkeypatch.setattr(shutil, "copyfile", copy_and_change)
    results = watched()
    others = {"step_1.npz": error_of(0.7)} if change == "rewritten" else {}
    assert scores(results) == {"step_2.npz": error_of(0.5), **others}
    assert results["settings"]["watch"]["missed"] == ["step_1.npz"]
    assert contents("out/kept") == contents("run")


def test_saves_that_come_and_go_during_a_score_are_named(watched, monkeypatch, await_a_look):
    save("step_1.npz", gain=0.5)
    score = turn.score_checkpoint

    def slowly(*arguments):
        monkeypatch.setattr(turn, "score_checkpoint", score)
        for step in (2, 3, 4):
            Path(f"run/step_{step - 1}.npz").unlink()
            save(f"step_{step}.npz", gain=step / 5)
            await_a_look()
        return score(*arguments)

    monkeypatch.setattr(turn, "score_checkpoint", slowly)
    results = watched()
    assert scores(results) == {"step_1.npz": error_of(0.5), "step_4.npz": error_of(0.8)}
    assert messages(results, "missed_saves").endswith(": step_2.npz, step_3.npz.")
    assert watched()["settings"]["watch"]["missed"] == ["step_2.npz", "step_3.npz"]


@pytest.mark.parametrize(
    ("owner", "name", "code"),
    [
        (shutil, "copyfile", errno.ENOSPC),
        (history, "write_result", errno.EDQUOT),
        (events.Events, "_add", errno.ENOSPC),
        (os, "replace", errno.ENOSPC),
        (Path, "iterdir", errno.ESTALE),
    ],
)
def test_a_full_disk_or_a_lost_server_is_waited_for(watched, capsys, owner, name, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    def training():
        with pytest.MonkeyPatch.context() as patch:
            save("step_2.npz", gain=0.8)
            patch.setattr(owner, name, fail)
            yield
        yield

    save("step_1.npz", gain=0.5)
    results = watched(training(), keep=1)
    assert capsys.readouterr().out.count(os.strerror(code)) == 1
    assert curve() == [(1, error_of(0.5)), (2, error_of(0.8))]
    assert list(scores(results)) == ["step_1.npz", "step_2.npz"]
    assert kept() == ["step_2.npz"]


def test_a_copy_leaves_room_for_trainings_next_save(watched, monkeypatch):
    save("step_1.npz", gain=0.5)
    usage = shutil.disk_usage(".")._replace(free=Path("run/step_1.npz").stat().st_size + 10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="No space left"):
        watched()
    assert not list(Path("out").rglob("step_1.npz"))


KILLED = """
import os, signal, sys
from opf_jax.cli import main
from opf_jax.watching import history, lookout, report
lookout.SETTLE_SECONDS = 0
report.Reporter.keep_up = lambda *_, **__: False
add = history.History.add
def add_and_die(self, entry, *rest):
    add(self, entry, *rest)
    if entry.number == 2:
        os.kill(os.getpid(), signal.SIGKILL)
history.History.add = add_and_die
main(sys.argv[1:])
"""


def test_a_killed_watch_goes_on_where_it_was(watched, computed):
    save("step_1.npz", gain=0.2)
    save("step_2.npz", gain=0.9)
    arguments = "sweep run --watch --keep 1 --model adapter.py --episodes episodes.npz --out out"
    quick = ["--no-controls", "--resamples", "0"]
    root = {"PYTHONPATH": str(Path(opf_jax.__file__).parents[1])}
    command = [sys.executable, "-c", KILLED, *arguments.split(), *quick]
    assert subprocess.run(command, env=os.environ | root).returncode == -signal.SIGKILL
    with next(Path("out/tensorboard").iterdir()).open("ab") as stream:
        stream.write(b"half a record")
    Path("run/step_2.npz").unlink()
    Path("episodes.npz").unlink()
    save("step_3.npz", gain=0.5)
    results = watched(keep=1)
    assert computed == ["step_3.npz"]
    assert curve() == [(1, error_of(0.2)), (2, error_of(0.9)), (3, error_of(0.5))]
    assert [results["best"]] == kept() == ["step_2.npz"]


def test_only_its_own_copies_are_deleted(watched):
    linear_run.write("out/kept/step_3.npz", "mine")
    for step, gain in ((1, 0.2), (2, 0.3)):
        save(f"step_{step}.npz", gain=gain)

    def training():
        Path("out/kept/step_1.npz").write_text("mine too")
        for step, gain in ((3, 0.8), (4, 0.9)):
            save(f"step_{step}.npz", gain=gain)
        yield

    watched(training(), keep=2)
    assert kept() == ["step_1.npz", "step_3.npz", "step_3_save_3", "step_4.npz"]
    assert Path("out/kept/step_3.npz").read_text() == "mine"
    assert Path("out/kept/step_1.npz").read_text() == "mine too"


def test_an_edited_table_stops_the_report_but_not_the_scoring(watched):
    def training():
        Path("out/results.csv").write_text("my notes")
        for step in (2, 3):
            yield save(f"step_{step}.npz", gain=step / 4)
        assert len(curve()) == 3
        Path("out/results.csv").rename("notes.csv")
        yield

    save("step_1.npz", gain=0.1)
    assert len(watched(training())["checkpoints"]) == 3


def test_a_long_run_has_the_best_and_a_spread_in_its_report(watched, monkeypatch):
    monkeypatch.setattr(report, "MOST_ROWS", 4)
    for step, gain in enumerate([0.1, 0.95, 0.2, 0.3, 0.4, 0.5, 0.6]):
        save(f"step_{step}.npz", gain=gain)
    results = watched(keep=1)
    assert [row["step"] for row in results["checkpoints"]] == [0, 1, 3, 6]
    assert "4 of the 7" in messages(results, "some_saves")
    assert len(curve()) == 7


def test_a_watch_resumes_only_with_the_same_options_and_flags_another_adapter(watched):
    save("step_1.npz", gain=0.5)
    in_memory = {"episodes": linear_run.episodes()}
    assert scores(watched(**in_memory)) == {"step_1.npz": error_of(0.5)}
    with pytest.raises(opf_jax.InputError, match=r"another --horizon \(5\)"):
        watched(horizon=3, **in_memory)
    with pytest.raises(opf_jax.InputError, match="another --episodes"):
        watched()
    linear_run.write("adapter.py", linear_run.ADAPTER.replace("0.9", "0.8"))
    save("step_2.npz", gain=0.6)
    assert "changed_during_watch" in codes(watched(**in_memory))


def test_ctrl_c_ends_a_watch_with_its_report(watched):
    def training():
        yield save("step_1.npz", gain=0.5)
        raise KeyboardInterrupt

    assert watched(training())["best"] == "step_1.npz"


def test_the_command_line(opf, follow, in_project):
    arguments = ("sweep", "run", "--model", "adapter.py", "--episodes", "episodes.npz")
    arguments += ("--out", "out", "--no-controls", "--resamples", 0, "--idle", 0)
    assert "does not exist yet" in opf(*arguments, "--watch").stdout
    assert codes(json.loads(opf(*arguments, "--watch", "--json").stdout)) == {"no_saves"}
    save("step_1.npz", wrong=1)
    assert "No save could be scored" in opf(*arguments, "--watch", code=2).stderr
    save("step_1.npz", gain=0.5)
    ended = opf(*arguments, "--watch", "--json")
    assert scores(json.loads(ended.stdout)) == {"step_1.npz": error_of(0.5)}
    assert "step_1.npz: full_f" in ended.stderr
    assert "--idle had no effect" in opf(*arguments).stdout


def test_only_a_watch_has_a_default_folder_and_it_lies_outside_the_run(
    opf, follow, in_project, monkeypatch, tmp_path
):
    save("step_1.npz", gain=0.5)
    arguments = ("--model", tmp_path / "adapter.py", "--episodes", tmp_path / "episodes.npz")
    arguments += ("--no-controls", "--resamples", 0, "--idle", 0)
    assert "Give --out" in opf("sweep", "run", *arguments, code=2).stderr
    out = Path("opf-watch/run").resolve()
    printed = opf("sweep", "run", *arguments, "--watch").stdout
    assert f"go to {out}." in printed
    assert f"Report: {out}/report.html" in printed
    monkeypatch.chdir("run")
    assert "after 1 save scored before" in opf("sweep", ".", *arguments, "--watch").stdout
    assert os.listdir() == os.listdir(out / "kept") == ["step_1.npz"]


def test_its_own_events_are_never_taken_for_the_runs_log(follow, in_project):
    training = (np.savez("latest.npz", gain=np.float32(gain)) for gain in (0.1, 0.4))
    assert list(scores(follow("latest.npz", training, **in_project))) == ["save_1", "save_2"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": "run/out"}, "never writes into its run"),
        ({"race": 20}, "drop --race"),
        ({"plan_episodes": 2}, "drop --plan-episodes"),
        ({"episodes": None}, "give --episodes"),
        ({"episodes": "nothing.npz"}, "no such file"),
        ({"idle": -1}, "at least 0"),
    ],
)
def test_refusals(watched, options, cause):
    save("step_1.npz", gain=0.5)
    with pytest.raises(opf_jax.InputError, match=cause):
        watched(**options)
    assert os.listdir("run") == ["step_1.npz"]


def test_a_stored_watch_resumes(watched, data):
    shutil.copytree(data / "stored/v1_watch", "out")
    about = Path("out/.opf-watch/watch.json")
    about.write_text(about.read_text().replace("PROJECT", str(Path.cwd().resolve())))
    save("step_3.npz", gain=0.5)
    gains = {"step_1.npz": 0.2, "step_2.npz": 0.9, "step_3.npz": 0.5}
    assert scores(watched()) == {name: error_of(gain) for name, gain in gains.items()}
    assert kept() == list(gains)
