"""An adapter, which tells opf-jax how to load and call a JAX world model.

Fill in the three steps, and then run:

    opf score CHECKPOINT --episodes EPISODES --model THIS_FILE
"""

from flax.traverse_util import unflatten_dict
from my_model import Net  # Step 1: import your network. Modules beside this file are found.

import opf_jax as opf

net = Net()


# Step 2: return the weights of one checkpoint, as any pytree. `load_weights` reads .npz, msgpack,
# pickle, safetensors and Orbax as a dict of arrays, whose nested keys are joined by dots.
def load(path):
    return unflatten_dict(opf.load_weights(path), sep=".")


# Step 3: say how it is called; these calls are Flax's. Each function gets what `load` returned, and
# then one item without a batch axis. Observations and actions are as the episode file has them, so
# `obs` may be a dict.
# A dict's keys are sorted, whatever their order in the file.
model = opf.WorldModel(
    encode=lambda params, obs: net.apply(params, obs, method="encode"),
    step=lambda params, z, action: net.apply(params, z, action, method="step"),
    #
    # All the rest is optional. A recurrent model needs its memory:
    # initial=lambda params, seen: net.apply(params, seen, method="initial"),
    # update=lambda params, z, action, seen: net.apply(params, z, action, seen, method="update"),
    #
    # The errors of reward and value, from {"reward": r, "value": V}:
    # heads=lambda params, z: net.apply(params, z, method="heads"),
    #
    # Regret, and races by a planner or by the policy:
    # reward=lambda params, z, action, next_z: net.apply(params, z, action, method="reward"),
    # policy=lambda params, z: net.apply(params, z, method="policy"),
    #
    # What `opf explain` shows:
    # decode=lambda params, z: net.apply(params, z, method="decode"),
    #
    # To encode the episodes' frames, as uint8 (H, W, 3), in place of `obs`:
    # reads_pixels=True,
)

# The checkpoints in a folder, if they are not all its files of weights:
# pattern = "step_*"

# The model's own discount:
# discount = 0.99

# In a simulator, the model gets the observations in the form of --episodes. To make them yourself:
# def from_simulator(obs, pixels):
#     return obs
