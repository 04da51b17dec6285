import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="This JAX has no explicit mesh axes.")
def test_sharded_inputs_under_both_kinds_of_axis():
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=4"
    finished = subprocess.run(
        [sys.executable, "-m", "tests.kernel.on_a_mesh"],
        env=os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert finished.stdout == "They agree.\n", finished.stderr
