"""What makes a run fast changes no result: screening, kept programs and remembered digests."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

import opf_jax
from opf_jax.architectures.entries import FileEntry
from opf_jax.jobs import digests, programs, progress, screening, startup
from opf_jax.kernel import sizing
from opf_jax.kernel.measure import total_cost
from tests.helpers import edited, messages, values
from tests.kernel.linear import MODEL, world


class TestScreening:
    @pytest.fixture
    def sweep(self, sample, best, short_episodes, tmp_path, no_figures, monkeypatch):
        monkeypatch.setattr(screening, "_SCREENED_ANCHORS", 30)
        (folder := tmp_path / "models").mkdir()
        shutil.copy(sample / "models/step_1000.pt", folder)
        for index in range(4):
            edited(best, folder / f"twin_{index}.pt", _dynamics__0__bias=1 + index / 1000)
        return lambda **options: opf_jax.sweep(
            folder, short_episodes, out=tmp_path / "out", **options
        )

    def test_the_leaders_get_the_full_score_and_the_others_are_marked(self, sweep, tmp_path):
        full, screened = sweep(), sweep(screen=True, leaders=2)
        rows = sorted(screened["checkpoints"], key=lambda row: row["rank"])
        assert [row["scoring"] for row in rows] == ["full"] * 2 + ["screened"] * 3
        assert [row["shortlist"] for row in rows[2:]] == [True, True, False]
        exact = {row["name"]: row for row in full["checkpoints"]}
        for row in rows[:2]:
            assert row["metrics"] == exact[row["name"]]["metrics"]
        for row in rows[2:]:
            assert (row["anchors"]["evaluated"], row["settings"]["stride"]) == (36, 4)
            assert values(row)["full_f"] == pytest.approx(values(exact[row["name"]])["full_f"], 0.2)
        again = opf_jax.report(tmp_path / "out")
        assert (again["ranking"], again["verdict"]) == (screened["ranking"], screened["verdict"])
        with pytest.raises(opf_jax.InputError, match="screened by full_f"):
            opf_jax.report(tmp_path / "out", metric="latent_mse")
        assert sweep(screen=True)["best"] == full["best"]

    def test_it_says_when_it_has_no_effect(self, sweep, monkeypatch):
        monkeypatch.setattr(screening, "_SCREENED_ANCHORS", 400)
        assert "too few anchors" in messages(sweep(screen=True), "unused_option")
        assert "no --screen" in messages(sweep(leaders=3), "unused_option")


def test_a_long_sweep_says_once_how_long_it_will_take(monkeypatch, capsys):
    clock = iter(range(0, 1000, 3))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    forecast = progress.Forecast(206, "Try --screen.")
    for _ in range(20):
        forecast.note(was_computed=True)
    assert capsys.readouterr().err == "The rest will take about 10 minutes. Try --screen.\n"


def test_the_chunks_that_are_counted_add_up_to_the_whole():
    (episodes, params), costs = world(), []
    plan = opf_jax.make_plan(episodes, chunk=50, control_anchors=60, resamples=0)
    opf_jax.evaluate(MODEL, params, episodes, replace(plan, progress=lambda x: costs.append(x)))
    jax.effects_barrier()
    assert len(costs) > 10
    assert sum(costs) == pytest.approx(total_cost(plan), rel=0.05)  # Padding counts too.


ADAPTER = """
import numpy as np, opf_jax as opf
from constants import SHRINK
model = opf.WorldModel(encode=lambda p, obs: obs, step=lambda p, z, a: SHRINK * p["scale"] * z)
"""


def test_a_kept_program_is_reused_until_anything_changes(short_episodes, tmp_path):
    (tmp_path / "adapter.py").write_text(ADAPTER)
    np.savez(tmp_path / "weights.npz", scale=np.float32(1))
    variables = {startup.PROGRAMS_VARIABLE: str(tmp_path / "kept"), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "opf_jax", "score", "weights.npz", "--model", "adapter.py"]
    command += ["--episodes", short_episodes, "--json", "--no-controls", "--resamples", "0"]

    def run(shrink):
        (tmp_path / "constants.py").write_text(f"SHRINK = {shrink}")
        variables["PYTHONPATH"] = os.path.dirname(opf_jax.__path__[0])
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables)
        files = {file: file.stat().st_mtime_ns for file in (tmp_path / "kept").iterdir()}
        return values(json.loads(output))["latent_mse"], files

    first, kept = run(0.5)
    assert len(kept) == 1
    assert run(0.5) == (first, kept)
    changed, files = run(0.9)
    assert len(files) == 2
    assert changed != pytest.approx(first)


def test_a_damaged_program_or_another_release_is_traced_anew(tmp_path, monkeypatch):
    monkeypatch.setenv(startup.PROGRAMS_VARIABLE, str(tmp_path))
    weights = np.float32([[1, 2, 3], [4, 5, 6]]).T

    def run():
        monkeypatch.setattr(programs, "_loaded", {})
        found = programs.run_program(lambda x: {"sums": x.sum(1)}, (weights,), None, lambda: "sum")
        assert found["sums"].tolist() == [5, 7, 9]
        return sorted(tmp_path.iterdir())

    (file,) = run()
    file.write_bytes(file.read_bytes()[:-9])
    assert run() == [file]
    monkeypatch.setattr(programs, "_installation", lambda: {"version": "later"})
    assert len(run()) == 2


def test_a_digest_is_remembered_only_while_its_file_is_untouched(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_AFTER_NS", -(10**9))
    (file := tmp_path / "x.pt").write_bytes(b"before")
    entry = FileEntry("x", file, None)
    before = digests.remembered_digest(entry, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(FileEntry, "digest", None)
        assert digests.remembered_digest(entry, tmp_path) == before
    status = file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_bytes(b"after!")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # `cp -p` does this too.
    assert digests.remembered_digest(entry, tmp_path) == entry.digest() != before


def test_the_verdict_is_printed_before_anything_is_drawn(opf, data, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("opf_jax.render.page.save_figures", full_disk)
    result = opf("report", data / "stored/v1/sweep", "--out", tmp_path, code=2)
    assert result.stdout.startswith("What to keep")
    assert "Report:" not in result.stdout


def test_an_accelerator_gets_a_chunk_that_fits_the_models_width(monkeypatch):
    episodes, _ = world()
    frames = episodes._replace(pixels=np.zeros((12, 41, 64, 64, 3), np.uint8))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    widths = {512: episodes, 4096: episodes, 64: frames}
    chunks = [sizing.chunk_for(MODEL, np.zeros((1, n)), own) for n, own in widths.items()]
    assert chunks == [16_384, 4096, 512]


def test_the_command_line_leaves_gpu_memory_to_others(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    startup.configure()
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


@pytest.mark.parametrize("visible", [None, "1,3"])
def test_local_tasks_see_the_same_gpus(tmp_path, monkeypatch, visible):
    from opf_jax.jobs.cluster import ArrayJob, _executor

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    executor = _executor(ArrayJob(tasks=1, cluster="local", parameters={}, logs=tmp_path))
    assert executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == visible
