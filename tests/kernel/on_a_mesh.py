"""Score sharded arrays. `test_meshes.py` runs this in a process that has four devices."""

from contextlib import nullcontext

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import opf_jax as opf
from tests.kernel.linear import MODEL, world

episodes, params = world()
plan = opf.make_plan(episodes, controls=False, resamples=0)
rollouts = [field.swapaxes(0, 1) for field in episodes[:3]] + [np.zeros((40, 12), bool)]


def of_episodes(params, episodes):
    return opf.evaluate(MODEL, params, episodes, plan).metrics["full_f"].value


def of_rollouts(params, arrays):
    scores = opf.evaluate_rollouts(MODEL, params, *arrays, controls=False, resamples=0)
    return scores.metrics["full_f"].value


for score, data, axes in ((of_episodes, episodes, ["x"]), (of_rollouts, rollouts, [None, "x"])):
    expected = score(params, data)
    # The explicit axes, which are JAX's default, are tried both with and without a mesh set.
    for kind, is_set in ((AxisType.Auto, False), (AxisType.Explicit, score is of_rollouts)):
        mesh = jax.make_mesh((4,), ("x",), axis_types=(kind,))
        sharded = jax.device_put(data, NamedSharding(mesh, PartitionSpec(*axes)))
        weights = jax.device_put(params, NamedSharding(mesh, PartitionSpec()))
        with jax.set_mesh(mesh) if is_set else nullcontext():
            found = (jax.jit(score) if is_set else score)(weights, sharded)
        np.testing.assert_allclose(found, expected, rtol=1e-4)
print("They agree.")
