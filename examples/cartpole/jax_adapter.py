"""The adapter of the Flax model: `opf sweep RUN --model jax_adapter.py ...`."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import unflatten_dict
from jax_net import Net

import opf_jax as opf

apply: Any = Net().apply

model = opf.WorldModel(
    encode=partial(apply, method="encode"),
    initial=partial(apply, method="begin"),
    update=partial(apply, method="update"),
    step=partial(apply, method="predict"),
    reward=lambda variables, state, action, reached: 1.0,
    terminal=lambda variables, state: jax.nn.sigmoid(
        apply(variables, state, method="fallen_logit")
    ),
    decode=partial(apply, method="decode"),
)

# `--metric custom_f` ranks by the error on what the model decodes: the position and the angle.
functionals = [opf.Functional("decoded", partial(apply, method="decode"))]


def load(path: Path) -> dict[str, Any]:
    return unflatten_dict(opf.load_weights(path), sep=".")
