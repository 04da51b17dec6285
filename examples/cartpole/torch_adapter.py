"""The adapter of the PyTorch model: `opf sweep RUN --model torch_adapter.py ...`."""

from pathlib import Path

import torch
from torch_net import Net

import opf_jax as opf

model = opf.TorchWorldModel(
    encode=lambda net, obs: net.encoder(obs),
    initial=lambda net, embedding: net.correct(None, embedding),
    update=lambda net, state, action, embedding: net.correct(net.predict(state, action), embedding),
    step=lambda net, state, action: net.predict(state, action),
    reward=lambda net, state, action, reached: state.new_ones(len(state)),
    terminal=lambda net, state: net.fallen(state).sigmoid(),
    decode=lambda net, state: net.decoder(state),
)

# `--metric custom_f` ranks by the error on what the model decodes: the position and the angle.
functionals = [opf.Functional("decoded", lambda net, state: net.decoder(state))]


def load(path: Path) -> Net:
    net = Net()
    net.load_state_dict(torch.load(path, map_location="cpu"))
    return net
