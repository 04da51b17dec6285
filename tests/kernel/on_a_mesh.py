"""Score sharded arrays. `test_meshes.py` runs this in a process that has four devices."""

from contextlib import nullcontext

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import opf_jax as opf
from tests.kernel.linear import MODEL, Reference, world

episodes, params = world()
plan = opf.make_plan(episodes, controls=False, resamples=0)
rollouts = [field.swapaxes(0, 1) for field in episodes[:3]] + [np.zeros((40, 12), bool)]


def of_episodes(params, episodes):
    return opf.evaluate(MODEL, params, episodes, plan)


def of_rollouts(params, arrays):
    return opf.evaluate_rollouts(MODEL, params, *arrays, controls=False, resamples=0)


for score, data, axes in ((of_episodes, episodes, ["x"]), (of_rollouts, rollouts, [None, "x"])):
    splits = set()
    # The explicit axes, which are JAX's default, are tried both with and without a mesh set.
    for kind, is_set in ((AxisType.Auto, False), (AxisType.Explicit, score is of_rollouts)):
        mesh = jax.make_mesh((4,), ("x",), axis_types=(kind,))
        sharded = jax.device_put(data, NamedSharding(mesh, PartitionSpec(*axes)))
        weights = jax.device_put(params, NamedSharding(mesh, PartitionSpec()))
        with jax.set_mesh(mesh) if is_set else nullcontext():
            scores = jax.device_get((jax.jit(score) if is_set else score)(weights, sharded))
        splits.add(tuple(scores.episodes))
        truth = Reference(episodes, params, "episode", evaluated=scores.episodes)
        expected = truth.metrics(truth.predicted(), truth.true())["full_f"]
        np.testing.assert_allclose(scores.metrics["full_f"].value, expected, rtol=1e-4)
    assert len(splits) == 1
print("They agree.")
