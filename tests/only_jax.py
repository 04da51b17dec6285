"""Use the kernel where nothing but JAX is installed. `.ci/run` runs this in such a place."""

import numpy as np

import opf_jax as opf

rng = np.random.default_rng(0)
action = np.float32(rng.normal(size=(50, 8, 3)))
obs = np.cumsum(action, axis=0) - action
done = np.zeros((50, 8), bool)
model = opf.WorldModel(encode=lambda gain, obs: obs, step=lambda gain, z, a: z + gain * a)

scores = opf.evaluate_rollouts(model, 1.0, obs, action, None, done)
assert opf.scalars(scores)["opf/full_f"] < 1e-5
assert "few_episodes" in [flag.code for flag in opf.flags(scores)]

episodes = opf.Episodes.from_time_major(obs, action, None, done)
plan = opf.make_plan(episodes, controls=False)
assert opf.evaluate(model, 0.5, episodes, plan).metrics["full_f"].value > 0.1
