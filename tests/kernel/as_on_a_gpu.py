"""Print a checkpoint's metrics, by the code that an accelerator runs, on any device."""

import json
import sys

import jax

from opf_jax.kernel.numerics import arrays

jax.default_backend = lambda: "gpu"
arrays.keep = lambda tree: tree  # Results stay on the device.

if __name__ == "__main__":
    from opf_jax import score

    print(json.dumps(score(*sys.argv[1:], max_episodes=8, stride=5)["metrics"]))
