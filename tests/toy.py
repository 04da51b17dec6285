"""A toy simulator and a toy architecture, written as a new folder or file of the package would be.

A puck slides on a plane, and is rewarded for staying near the origin. The models know its physics,
except that each believes in another push.
"""

from dataclasses import dataclass

import numpy as np

from opf_jax import WorldModel
from opf_jax.agents.agent import Agent, Spec
from opf_jax.architectures.checkpoint import Checkpoint, Weights
from opf_jax.architectures.fit import check_width
from opf_jax.architectures.interface import Architecture, Option

PUSH = 0.1
DRAG = 0.9


class Puck:
    spec = Spec("puck", np.zeros(2, np.float32), np.full(2, -2.0), np.full(2, 2.0), action_repeat=1)
    can_end_early = has_ended = False

    def __init__(self, seed):
        self.place = np.random.default_rng(seed).normal(size=2)

    def observe(self):
        return np.float32(self.place)

    def step(self, action):
        self.place = DRAG * self.place + PUSH * action
        return -(self.place**2).sum()

    def snapshot(self):
        return self.place.copy()

    def restore(self, snapshot):
        self.place = snapshot.copy()

    def close(self):
        pass


@dataclass(frozen=True)
class PuckTask:
    name: str = "puck"
    steps: int = 20
    time_limit: None = None
    discount: float = 0.9
    spec = Puck.spec

    def repeating(self, action_repeat):
        return self

    def start(self, seed):
        return Puck(seed)


def find_task(name):
    return PuckTask() if name == "puck" else None


MODEL = WorldModel(
    encode=lambda params, obs: obs,
    step=lambda params, place, action: params["drag"] * place + params["push"] * action,
    reward=lambda params, place, action, reached: -(reached**2).sum(),
)


class Slider(Architecture):
    name = "slider"
    title = "Slider"
    options = (
        Option(
            name="drag_percent", meaning="The share of its place that the puck keeps.", default=90
        ),
    )

    def recognises(self, file):
        return bool(file.prefixes_of("slider.push"))

    def read(self, file, options):
        push = file.state_dict("slider.push").take("slider.push", 2)
        return Weights(self.name, {"drag": options["drag_percent"] / 100}, {"push": push})

    def bind(self, weights, request):
        if request.recording is not None:
            check_width(request.path, request.recording, "obs", 2)
        params = weights.params | weights.config
        return Checkpoint(model=MODEL, params=params, num_parameters=2, discount=request.discount)

    def agent(self, weights, request, acting):
        def act(params, memory, seen, keys, step):
            return -DRAG * seen.obs / np.asarray(params["push"]), memory

        return Agent(request.path.name, weights.params, lambda count: None, act)

    def store_config(self, config):
        return config

    def restore_config(self, stored):
        return dict(stored)
