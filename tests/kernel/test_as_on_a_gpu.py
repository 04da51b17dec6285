import json
import subprocess
import sys

import pytest

import opf_jax


def numbers_of(estimate):
    return [estimate["value"], *(estimate["ci"] or ())]


def test_the_code_for_accelerators_gives_the_same_scores(best, sample, pytestconfig):
    files = [best, sample / "episodes.npz"]
    command = [sys.executable, "-m", "tests.kernel.as_on_a_gpu", *files]
    found = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    expected = opf_jax.score(*files, max_episodes=8, stride=5)["metrics"]
    assert found.keys() == expected.keys()
    for name, estimate in expected.items():
        assert numbers_of(found[name]) == pytest.approx(numbers_of(estimate), rel=1e-3), name
