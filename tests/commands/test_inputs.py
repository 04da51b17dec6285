"""Checkpoints as people save them, data that do not fit, and files that must not be lost."""

import errno
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

import opf_jax
from opf_jax.architectures.discovery import discover, of_own_model
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.data.tasks import action_repeat_of
from opf_jax.files.names import differing_numbers, step_in_name
from opf_jax.jobs.cluster import for_submitit
from opf_jax.jobs.outputs import NOTES, lock_output
from opf_jax.simulation import registry
from tests import toy
from tests.helpers import codes, edited, messages, values

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def expected(best, short_episodes):
    return opf_jax.score(best, short_episodes)


@pytest.fixture
def run(sample, tmp_path):
    (tmp_path / "run").mkdir()
    for step in (8000, 20000, 40000):
        shutil.copy(sample / "models" / f"step_{step}.pt", tmp_path / "run")
    return tmp_path / "run"


def state_of(path):
    weights = opf_jax.load_weights(path)
    return {name.removeprefix("model."): array for name, array in weights.items()}


def torch_save(path, content):
    torch = pytest.importorskip("torch")

    def convert(node):
        if isinstance(node, dict):
            return {name: convert(child) for name, child in node.items()}
        return torch.tensor(node) if isinstance(node, np.ndarray) else node

    torch.save(convert(content), path)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


class TestCheckpoints:
    def test_safetensors(self, best, short_episodes, expected, tmp_path):
        safetensors.numpy.save_file(state_of(best), tmp_path / "model.safetensors")
        assert values(opf_jax.score(tmp_path, short_episodes)) == values(expected)

    def test_without_checksums(self, best, short_episodes, expected, tmp_path):
        serialization = pytest.importorskip("torch").serialization
        serialization.set_crc32_options(False)
        try:
            torch_save(tmp_path / "x.pt", {"model": state_of(best)})
        finally:
            serialization.set_crc32_options(True)
        assert values(opf_jax.score(tmp_path / "x.pt", short_episodes)) == values(expected)

    def test_a_second_set_of_weights(self, run, best, short_episodes, expected, tmp_path):
        path = tmp_path / "x.pt"
        torch_save(path, {"model": state_of(run / "step_8000.pt"), "ema": state_of(best)})
        assert "(model, ema)" in messages(opf_jax.score(path, short_episodes), "several_weights")
        chosen = opf_jax.score(path, short_episodes, weights="ema")
        assert (values(chosen), codes(chosen)) == (values(expected), codes(expected))
        with pytest.raises(opf_jax.InputError, match="only model, ema"):
            opf_jax.score(path, short_episodes, weights="target")

    def test_another_policy_makes_no_copy_and_a_rerun_reads_neither(
        self, best, short_episodes, tmp_path, read
    ):
        edited(best, tmp_path / "a.pt")
        state = state_of(best)
        state["_pi.2.bias"] = state["_pi.2.bias"] + np.float32([0] * 6 + [1] * 6)  # Only its SD.
        torch_save(tmp_path / "b.pt", {"model": state})
        for _ in range(2):
            read.clear()
            first, second = opf_jax.sweep(tmp_path, short_episodes, out=tmp_path)["checkpoints"]
            assert first["metrics"] == second["metrics"]
        assert not read

    def test_copies_count_once_and_other_files_are_counted(self, run, best, short_episodes):
        torch_save(run / "best.pth.tar", {"model": state_of(best)})
        (run / "last.pt").symlink_to("step_40000.pt")
        torch_save(run / "early.bin", {"model": state_of(run / "step_8000.pt"), "step": 8000})
        (run / "step_8000.pt").unlink()
        (run / "notes.bin").write_text("These are no weights.")
        (run / "eval.csv").write_text("step,episode_reward\n8000,62\n20000,216\n40000,419\n")
        for _ in range(2):
            results = opf_jax.sweep(run, short_episodes, out=run / "out", returns=run / "eval.csv")
            rows = {row["name"]: row for row in results["checkpoints"]}
            returns = {name: row["return"] for name, row in rows.items()}
            assert returns == {"early.bin": 62, "step_20000.pt": 216, "step_40000.pt": 419}
            assert rows["step_40000.pt"]["copies"] == ["best.pth.tar", "last.pt"]
            assert messages(results, "skipped_files").endswith("1 file: notes.bin.")
        assert opf_jax.report(run / "out") == results

    @pytest.mark.parametrize("spoil", [lambda path: os.truncate(path, 100), os.remove])
    def test_a_file_that_is_rewritten_is_one_failed_row(
        self, run, short_episodes, tmp_path, monkeypatch, spoil
    ):
        load = BuiltInLoader.load

        def load_and_spoil(loader, path, recording):
            checkpoint = load(loader, path, recording)
            if path.name == "step_20000.pt":
                spoil(path)
            return checkpoint

        monkeypatch.setattr(BuiltInLoader, "load", load_and_spoil)
        results = opf_jax.sweep(run, short_episodes, out=tmp_path / "out")
        first, second, third = (row["error"] for row in results["checkpoints"])
        assert (first, third) == (None, None)
        assert "changed while it was being read" in second

    @pytest.mark.parametrize(
        ("name", "step"),
        [
            ("epoch=3-step=500.ckpt", 500),
            ("step_1.5M.pth.tar", 1_500_000),
            ("checkpoint-500/model.safetensors", 500),
            ("seed1/20000.pt", 20000),
            ("seed1/best.pt", None),
        ],
    )
    def test_steps_in_names(self, name, step):
        assert step_in_name(name) == step

    def test_the_number_in_which_names_differ_is_a_step_unless_it_is_a_seed_or_a_size(self):
        assert list(differing_numbers(["v2_100.pt", "v2_200.pt", "best.pt"]).values()) == [100, 200]
        assert not differing_numbers(["seed_1.pt", "seed_2.pt"])
        assert not differing_numbers(["mt30-1M.pt", "mt30-5M.pt"])


@pytest.mark.parametrize(
    ("field", "change", "code"),
    [
        ("action", lambda action: action / 2 + 0.5, "action_range"),
        ("action", lambda action: 2 * action, "action_range"),
        ("action", lambda action: np.clip(action, -0.4, 0.4), "action_range"),
        ("reward", lambda reward: 3 - reward, "foreign_rewards"),
    ],
)
def test_data_that_do_not_fit(best, short_episodes, expected, tmp_path, field, change, code):
    arrays = dict(np.load(short_episodes))
    np.savez(tmp_path / "x.npz", **arrays | {field: change(arrays[field])})
    assert code in codes(opf_jax.score(best, tmp_path / "x.npz"))
    assert code not in codes(expected)


@pytest.mark.parametrize(
    ("errors", "in_force", "advice"),
    [
        ([0.7, 1, 1.3], "leaving", None),
        ([0.7, 1, 1.3], "arriving", "--reward-alignment leaving."),
        ([1.3, 1, 0.7], "leaving", "--reward-alignment arriving."),
        ([0.1, 1, 1.3], "leaving", "Check how they were recorded."),
    ],
)
def test_the_alignment_in_force_is_never_advised(errors, in_force, advice):
    from opf_jax.results.words.flags import _alignment_advice

    found = _alignment_advice("reward", errors, in_force)
    assert found is None if advice is None else found.endswith(advice)


def test_a_top_pick_without_a_return(sample, short_episodes, finished, tmp_path):
    lines = (sample / "returns.csv").read_text().splitlines()
    (tmp_path / "x.csv").write_text("\n".join(line for line in lines if "40000" not in line))
    results = opf_jax.sweep(
        sample / "models", short_episodes, out=finished, returns=tmp_path / "x.csv"
    )
    assert results["best"] == "step_40000.pt"
    assert results["spearman"]["full_f"]["return_lost"]["top_1"] is None
    assert "with the lowest error, has no known return" in results["verdict"]["sentences"][1]


def test_no_verdict_rests_on_two_resamples(sample, short_episodes, tmp_path):
    results = opf_jax.sweep(
        sample / "models", short_episodes, out=tmp_path, returns=sample / "returns.csv", resamples=2
    )
    assert "few_resamples" in codes(results)
    assert (results["shortlist"], results["verdict"]["conclusive"]) == (None, False)
    assert {test["finding"] for test in results["spearman"].values()} == {"inconclusive"}


def test_the_advice_to_add_a_probe_names_what_needs_it(best, short_episodes, tmp_path):
    with pytest.raises(opf_jax.InputError, match=r"^--group compares .* add --probe ridge"):
        opf_jax.sweep(best, short_episodes, out=tmp_path, groups={"mine": "*"})
    with pytest.raises(opf_jax.InputError, match=r"^Ranking by shared_f .* add --probe ridge"):
        opf_jax.sweep(best, short_episodes, out=tmp_path, metric="shared_f")


def test_absurd_settings_get_a_message(opf, best, short_episodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scoring = (best, "--episodes", short_episodes)
    assert "--stride must be below" in opf("score", *scoring, "--stride", 10**30, code=2).output
    assert "unknown_task" in opf("score", *scoring, "--task", "nonsense").output
    for command in ("sweep", "export"):
        assert "path is empty" in opf(command, *scoring, "--out", "", code=2).output
    assert not list(tmp_path.iterdir())


class TestNothingIsLost:
    @pytest.mark.parametrize("link", [os.link, os.symlink])
    def test_no_input_is_overwritten_under_any_name(self, run, short_episodes, tmp_path, link):
        episodes = shutil.copy(short_episodes, run / "x.npz")
        before = contents(run)
        for number, target in enumerate([episodes, run / "step_8000.pt"]):
            link(target, tmp_path / f"{number}.npz")
            for out in (tmp_path / f"{number}.npz", run / ".." / "run" / target.name):
                with pytest.raises(opf_jax.InputError, match="this is an input"):
                    opf_jax.export(run / "step_8000.pt", episodes, out)
        with pytest.raises(opf_jax.InputError, match="this is an input"):
            opf_jax.collect("cheetah-run", run / "step_8000.pt", policy=run / "step_8000.pt")
        assert contents(run) == before

    def test_a_sweep_leaves_the_users_table(self, run, short_episodes, tmp_path):
        table = tmp_path / "results.csv"
        table.write_text("name,return\nstep_8000,1\n")
        with pytest.raises(opf_jax.InputError, match="this is an input"):
            opf_jax.sweep(run, short_episodes, out=tmp_path, returns=table)
        with pytest.raises(opf_jax.InputError, match="did not write this file"):
            opf_jax.sweep(run, short_episodes, out=tmp_path)
        assert table.read_text() == "name,return\nstep_8000,1\n"

    def test_files_that_merely_resemble_ours_are_left(self, data, tmp_path):
        (tmp_path / "results.json").write_text('{"format": 1, "shortlist": ["mine"]}')
        (tmp_path / "regret.json").write_text('{"models": [{"name": "mine"}]}')
        (tmp_path / "report.html").write_text("<p>See <title>opf-jax report</title></p>")
        shutil.copy(data / "stored/v1/episodes.npz", tmp_path / "played.npz")
        np.savez(tmp_path / "resamples.npz", format=1, mine=np.ones(3))
        for file in list(tmp_path.iterdir()):
            with pytest.raises(opf_jax.InputError, match="did not write"):
                lock_output(tmp_path, [file.name]).__enter__()
        stored = shutil.copytree(data / "stored/v1/sweep", tmp_path / "stored")
        with lock_output(stored, ["results.json", "resamples.npz"]) as flags:
            assert not flags

    def test_only_our_own_figures_are_replaced_or_deleted(self, tmp_path):
        from matplotlib.figure import Figure

        from opf_jax.render.figure_files import save_figures
        from opf_jax.render.figure_names import kept_flags

        (tmp_path / "regret.png").write_text("mine")
        drawings = {"regret": Figure, "horizon": Figure}
        assert save_figures(tmp_path, drawings).keys() == drawings.keys()
        assert "regret.png" in kept_flags(tmp_path, drawings)[0].message
        assert len(contents(tmp_path)) == 4
        save_figures(tmp_path, dict.fromkeys(drawings, lambda: None))
        assert contents(tmp_path) == {tmp_path / "regret.png": b"mine"}

    def test_a_run_in_which_all_fail_leaves_the_results(
        self, opf, run, short_episodes, finished, tmp_path
    ):
        arrays = dict(np.load(short_episodes))
        np.savez(tmp_path / "narrow.npz", **arrays | {"obs": arrays["obs"][..., :9]})
        before = contents(finished)
        opf("sweep", run, "--episodes", tmp_path / "narrow.npz", "--out", finished, code=2)
        assert before.items() <= contents(finished).items()

    def test_so_does_a_run_in_which_no_score_is_finite(
        self, best, data, short_episodes, finished, tmp_path
    ):
        broken = edited(best, tmp_path / "nan.pt", _dynamics__0__bias=np.nan)
        bank = data / "stored/v1/bank.npz"
        opf_jax.regret(best, bank=bank, out=finished)
        before = contents(finished)
        with pytest.raises(opf_jax.InputError, match="No checkpoint has a finite full_f"):
            opf_jax.sweep(broken, short_episodes, out=finished)
        with pytest.raises(opf_jax.InputError, match="No checkpoint has a finite regret"):
            opf_jax.regret(broken, bank=bank, out=finished)
        assert before.items() <= contents(finished).items()
        for _ in range(2):  # Where no score is lost, the report says what is wrong.
            results = opf_jax.sweep(broken, short_episodes, out=tmp_path / "out")
            assert "non_finite" in codes(results["checkpoints"][0])

    @pytest.mark.parametrize("name", ["results.csv", "results.json", "report.html"])
    def test_an_edited_result_is_left(self, finished, name):
        opf_jax.report(finished)
        text = (finished / name).read_text().replace("step_40000.pt", "step_40000.pt (walks)")
        (finished / name).write_text(text)
        with pytest.raises(opf_jax.InputError, match=f"{name}: this file has been changed"):
            opf_jax.report(finished)
        assert (finished / name).read_text() == text

    def test_results_without_digests_are_replaced_unless_the_table_has_notes(self, finished):
        shutil.rmtree(finished / NOTES)  # As earlier releases left the folder.
        opf_jax.report(finished)
        shutil.rmtree(finished / NOTES)
        header, *rows = (finished / "results.csv").read_text().splitlines()
        with_notes = [f"{header},robot test", *(f"{row},walks" for row in rows)]
        (finished / "results.csv").write_text("\n".join(with_notes))
        with pytest.raises(opf_jax.InputError, match="has been changed"):
            opf_jax.report(finished)

    def test_export_and_collect_replace_only_their_own_files(
        self, best, data, short_episodes, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(registry, "SIMULATORS", [toy.find_task])
        writers = {
            "latents": lambda out: opf_jax.export(best, short_episodes, out),
            "episodes": lambda out: opf_jax.collect("puck", out, num_episodes=1),
        }
        bank = shutil.copy(data / "stored/v1/bank.npz", tmp_path)
        np.savez(tmp_path / "stats.npz", mean=np.zeros(2))
        for kind, write in writers.items():
            file = tmp_path / f"{kind}.npz"
            shutil.copy(data / f"stored/v1/{kind}.npz", file)
            write(file)
            write(file)
            arrays = dict(np.load(file))
            np.savez(file, **arrays | {"format": np.float32(1)})
            before = contents(tmp_path)
            with pytest.raises(opf_jax.InputError, match="has been changed"):
                write(file)
            for other in (bank, tmp_path / "stats.npz"):
                with pytest.raises(opf_jax.InputError, match="did not write"):
                    write(other)
            assert contents(tmp_path) == before

    def test_a_users_logs_folder_holds_checkpoints_beside_an_array_jobs_files(
        self, run, short_episodes
    ):
        (run / "logs").mkdir()
        (run / "step_40000.pt").rename(run / "logs/step_40000.pt")
        (run / "logs/123_0_result.pkl").write_text("a task's result")
        for _ in range(2):
            results = opf_jax.sweep(run, short_episodes, out=run)
            assert (results["best"], messages(results, "skipped_files")) == (
                "logs/step_40000.pt",
                "",
            )
        assert len(discover([run], of_own_model(None))) == 3

    @pytest.mark.parametrize("code", [errno.ENOLCK, errno.EAGAIN])
    def test_a_folder_that_cannot_be_locked_gets_a_flag(self, finished, monkeypatch, code):
        def fail(*_):
            raise OSError(code, os.strerror(code))

        with monkeypatch.context() as patch:
            patch.setattr(pytest.importorskip("fcntl"), "flock", fail)
            assert "no_lock" in codes(opf_jax.report(finished))
        assert "no_lock" not in codes(opf_jax.report(finished))

    def test_two_runs_do_not_share_a_folder(self, run, short_episodes, tmp_path):
        with (
            lock_output(tmp_path / "out", []),
            pytest.raises(opf_jax.InputError, match="another run"),
        ):
            opf_jax.sweep(run, short_episodes, out=tmp_path / "out")


def test_slurm_parameters_as_people_type_them():
    slurm = pytest.importorskip("submitit.slurm.slurm")
    typed = {
        "setup": "module load cuda",
        "srun_args": "--cpu-bind none",
        "time": "01:00:00",
        "exclusive": "true",
    }
    lines = slurm._make_sbatch_string("run", "logs", **for_submitit(typed)).splitlines()
    assert {"module load cuda", "#SBATCH --time=60", "#SBATCH --exclusive"} <= set(lines)
    assert any(line.startswith("srun") and " --cpu-bind none " in line for line in lines)
    times = {"90": 90, "10:30": 11, "2-0": 2880, "1-02:03": 1563, "1-00:00:01": 1441}
    assert {time: for_submitit({"time": time})["time"] for time in times} == times


def test_the_gym_tasks_have_no_action_repeat():
    tasks = ("mujoco-walker", "lunarlander-continuous", "walker-walk")
    assert list(map(action_repeat_of, tasks)) == [1, 1, 2]
