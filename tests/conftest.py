import gc
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share any GPU.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Each worker has one core, on which a library's idle threads would only spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # Each simulating process takes a second to start.
gc.set_threshold(0)  # Garbage is collected between tests.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def _compile_quickly():
    """The tests' arrays are so small that optimising a program takes longer than running it.

    XLA aborts on a flag that its version lacks, so the flags are tried in another process.
    """
    by_backend = {
        "cpu": [
            "--xla_backend_optimization_level=0",
            "--xla_cpu_use_fusion_emitters=false",
            "--xla_cpu_parallel_codegen_split_count=1",
        ],
        "gpu": ["--xla_gpu_autotune_level=0", "--xla_gpu_enable_triton_gemm=false"],
    }

    def with_flags(*flags):
        return {"XLA_FLAGS": " ".join([os.environ.get("XLA_FLAGS", ""), *flags])}

    def backend_under(*flags):
        command = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
        trial = subprocess.run(
            command, env=os.environ | with_flags(*flags), capture_output=True, text=True
        )
        return trial.stdout.strip()

    if backend_under(*by_backend["cpu"]) == "cpu":  # The usual case takes one trial.
        os.environ.update(with_flags(*by_backend["cpu"]))
    else:
        os.environ.update(with_flags(*filter(backend_under, by_backend.get(backend_under(), []))))


def pytest_configure(config):
    """Workers and subprocesses share one compilation cache, and leave the user's alone."""
    if not hasattr(config, "workerinput"):
        _compile_quickly()
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("OPF_TEST_CACHE", cache.name)


def pytest_runtest_logfinish():
    """Scan each object for garbage only once, since JAX's caches keep millions of them alive."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("opf_jax.jobs.sweep.keep_worst_moment", lambda *_: None)
    monkeypatch.setattr("opf_jax.render.page.save_figures", lambda *_: {})


@pytest.fixture
def two_processes(monkeypatch):
    """Let simulating and rendering share their work out."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")


@pytest.fixture(scope="session")
def simulator():
    if not importlib.util.find_spec("dm_control"):
        pytest.skip("needs `pip install --no-deps dm_control`")


@pytest.fixture
def short_cheetah(simulator, monkeypatch):
    """Make a whole episode of cheetah-run last eight steps."""
    from opf_jax.simulation import registry
    from opf_jax.simulation.dm_control_suite import DmControlTask

    task = DmControlTask(domain="cheetah", goal="run", steps=8)
    monkeypatch.setattr(registry, "SIMULATORS", [lambda _: task])


@pytest.fixture
def computed(monkeypatch, no_figures):
    """List the names of the checkpoints whose models run, as opposed to being resumed."""
    from opf_jax.jobs.devices import SharedDevice

    names, running_model = [], SharedDevice.running_model

    def spy(device, ref, program):
        names.append(ref.name)
        return running_model(device, ref, program)

    monkeypatch.setattr(SharedDevice, "running_model", spy)
    return names


@pytest.fixture
def read(monkeypatch):
    """List the names of the built-in checkpoints whose weights are read."""
    from opf_jax.architectures.loading import BuiltInLoader

    names, read_weights = [], BuiltInLoader.read_weights

    def spy(loader, path):
        names.append(path.name)
        return read_weights(loader, path)

    monkeypatch.setattr(BuiltInLoader, "read_weights", spy)
    return names


@pytest.fixture(scope="session")
def renderer(simulator):
    """Skip a test that renders where nothing can; CI installs OSMesa, and must not skip."""
    from opf_jax import InputError
    from opf_jax.simulation.registry import open_task
    from opf_jax.simulation.rendering import working_renderer
    from opf_jax.simulation.simulator import Camera

    try:
        return working_renderer(open_task("cheetah-run"), Camera())
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def data():
    """The folder of ground-truth files."""
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def sample():
    """The bundled checkpoints, episodes, returns and bank."""
    import opf_jax

    return Path(opf_jax.__file__).parent / "sample"


@pytest.fixture(scope="session")
def best(sample):
    return sample / "models" / "step_40000.pt"


@pytest.fixture(scope="session")
def short_episodes(sample, tmp_path_factory):
    """Eight real episodes of 40 steps. Tests that share it share their compilations."""
    import numpy as np

    path, full = tmp_path_factory.mktemp("episodes") / "short.npz", np.load(sample / "episodes.npz")
    steps = {name: full[name][24:, 100 : 140 + (name == "obs")] for name in full}
    np.savez(path, **steps)
    return path


@pytest.fixture(scope="session")
def _one_sweep(sample, short_episodes, tmp_path_factory):
    import opf_jax

    out = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("opf_jax.render.page.save_figures", lambda *_: {})
        patch.setattr("opf_jax.jobs.sweep.keep_worst_moment", lambda *_: None)
        opf_jax.sweep(sample / "models", short_episodes, out=out)
    return out


@pytest.fixture
def finished(_one_sweep, tmp_path, no_figures):
    """A copy of the folder of one sweep of the bundled checkpoints on the short episodes."""
    return shutil.copytree(_one_sweep, tmp_path / "finished")


@pytest.fixture
def opf():
    """Run the command line in this process, and check its exit code."""
    from click.testing import CliRunner

    from opf_jax.cli import main

    def run(*arguments, code=0):
        restored = {name: os.environ.get(name) for name in ("OPF_JAX_RENDERER", "XLA_FLAGS")}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), env=restored, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    return run
