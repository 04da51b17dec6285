"""What makes a run fast changes no result: remembered digests and compiled programs."""

import os
import warnings

import pytest

from opf_jax.architectures.refs import FileRef
from opf_jax.jobs import cache, startup
from opf_jax.options import Options


def test_a_digest_is_remembered_only_while_its_file_is_untouched(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_AFTER_NS", -(10**9))
    (file := tmp_path / "x.pt").write_bytes(b"before")
    ref = FileRef("x", file, None)
    before = cache.Cache(tmp_path).digest(ref)
    with monkeypatch.context() as patch:
        patch.setattr(FileRef, "digest", None)
        assert cache.Cache(tmp_path).digest(ref) == before
    status = file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_bytes(b"after!")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # `cp -p` does this too.
    assert cache.Cache(tmp_path).digest(ref) == ref.digest() != before


def test_the_verdict_is_printed_before_anything_is_drawn(opf, data, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("opf_jax.render.page.save_figures", full_disk)
    result = opf("report", data / "stored/v1/sweep", "--out", tmp_path, code=2)
    assert result.stdout.startswith("What to keep")
    assert "Report:" not in result.stdout


@pytest.mark.filterwarnings("default")
def test_a_compiled_program_that_is_cut_short_is_dropped(tmp_path, monkeypatch):
    from jax._src import compilation_cache

    whole = compilation_cache.compress_executable(bytes(range(256)) * 9)
    (tmp_path / "whole-cache").write_bytes(whole)
    (tmp_path / "cut-cache").write_bytes(whole[:-20])
    with pytest.raises(Exception, match="compress") as failure:
        compilation_cache.decompress_executable(whole[:-20])
    shown = []
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)})
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_: shown.append(str(message)))
    startup.configure()
    for text in (f"Error reading persistent compilation cache entry: {failure.value}", "Other."):
        warnings.warn(text, stacklevel=1)
    assert ([file.name for file in tmp_path.iterdir()], shown) == (["whole-cache"], ["Other."])


@pytest.mark.parametrize(("limit", "value"), [("CACHE_BYTES", 25), ("CACHE_PROGRAMS", 2)])
def test_the_cache_keeps_its_newest_programs(limit, value, tmp_path, monkeypatch):
    for age, name in enumerate(["b-cache", "c-cache", "a-cache", "notes"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    monkeypatch.setattr(startup, limit, value)
    startup.trim_cache(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"b-cache", "c-cache", "notes"}


def test_the_command_line_leaves_gpu_memory_to_others(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    startup.configure()
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


@pytest.mark.parametrize("visible", [None, "1,3"])
def test_local_tasks_see_the_same_gpus(tmp_path, monkeypatch, visible):
    from opf_jax.jobs.cluster import _executor

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    executor = _executor(Options(cluster="local"), tmp_path)
    assert executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == visible
