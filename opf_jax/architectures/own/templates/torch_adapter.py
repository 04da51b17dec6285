"""An adapter, which tells opf-jax how to load and call a PyTorch world model.

Fill in the three steps, and then run:

    opf score CHECKPOINT --episodes EPISODES --model THIS_FILE
"""

import torch
from my_model import Net  # Step 1: import your network. Modules beside this file are found.

import opf_jax as opf


# Step 2: build the network, and give it the weights of one checkpoint.
def load(path):
    net = Net()
    net.load_state_dict(torch.load(path, map_location="cpu"))
    return net


# Step 3: say how it is called. Each function gets what `load` returned, and then batches of
# tensors. Observations and actions are as the episode file has them, so `obs` may be a dict.
# A dict's keys are sorted, whatever their order in the file.
model = opf.TorchWorldModel(
    encode=lambda net, obs: net.encode(obs),
    step=lambda net, state, action: net.step(state, action),
    #
    # All the rest is optional. A recurrent model needs its memory:
    # initial=lambda net, embedding: net.initial(embedding),
    # update=lambda net, state, action, embedding: net.update(state, action, embedding),
    #
    # The errors of reward and value:
    # heads=lambda net, state: {"reward": net.state_reward(state), "value": net.value(state)},
    #
    # Regret, and races by a planner or by the policy:
    # reward=lambda net, state, action, next_state: net.reward(state, action),
    # policy=lambda net, state: net.policy(state),
    #
    # What `opf explain` shows:
    # decode=lambda net, state: net.decode(state),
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
