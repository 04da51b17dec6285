import gc
import importlib.util
import os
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
gc.set_threshold(100_000, 20, 100)  # Tracing makes many small objects, and little garbage.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def _compile_quickly():
    """The tests' arrays are so small that optimising a program takes longer than running it.

    XLA aborts on a flag that its version lacks, so each one is tried first.
    """
    code = "import jax; print(jax.default_backend())"
    wanted = {
        "cpu": [
            "--xla_backend_optimization_level=0",
            "--xla_cpu_use_fusion_emitters=false",
            "--xla_cpu_parallel_codegen_split_count=1",
        ],
        "gpu": ["--xla_gpu_autotune_level=0", "--xla_gpu_enable_triton_gemm=false"],
    }
    backend = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    for flag in wanted.get(backend, []):
        changed = {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flag}"}
        trial = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | changed, capture_output=True
        )
        if not trial.returncode:
            os.environ.update(changed)


def pytest_configure(config):
    """Workers and subprocesses share one compilation cache, and leave the user's alone."""
    if not hasattr(config, "workerinput"):
        _compile_quickly()
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("OPF_TEST_CACHE", cache.name)
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(1 << 30)  # which turns its lock on


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("opf_jax.render.page.save_figures", lambda *_: {})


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
    """List the names of the checkpoints that are loaded to be run, as opposed to resumed."""
    from opf_jax.architectures.refs import FileRef

    names = []

    def spy_on(method):
        original = getattr(FileRef, method)

        def spy(entry, *arguments):
            names.append(entry.name)
            return original(entry, *arguments)

        monkeypatch.setattr(FileRef, method, spy)

    spy_on("load")
    spy_on("agent")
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
