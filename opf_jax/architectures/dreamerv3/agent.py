"""DreamerV3 as an agent, which samples its policy and never plans."""

import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent, Spec
from opf_jax.agents.player import model_agent
from opf_jax.architectures.checkpoint import BindRequest, Weights
from opf_jax.architectures.dreamerv3.config import DreamerConfig
from opf_jax.architectures.dreamerv3.model import acting_model
from opf_jax.architectures.fit import check_can_act
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.frames import inputs_of


def _check_actions(config: DreamerConfig, spec: Spec) -> None:
    if config.cannot_act:
        raise InputError(f"Its {config.cannot_act}.")
    if len(config.actions) > 1:
        raise InputError("Its action has several entries.")
    (action,) = config.actions
    if action.is_integer:
        fits = spec.is_discrete and not spec.action_shape and spec.action_low == 0
        if not (fits and spec.action_high == action.width - 1):
            raise InputError(f"It chooses one of {action.width} discrete actions.")
    elif spec.is_discrete or spec.action_shape != (action.width,):
        raise InputError(f"Its actions are continuous and {action.width} wide.")


def make_agent(weights: Weights, request: BindRequest, acting: Acting) -> Agent:
    config: DreamerConfig = weights.config
    model, side = acting_model(config), config.training_env.frame_size
    pixels = np.zeros((side, side, 3), np.uint8) if side else None
    try:
        _check_actions(config, acting.spec)
        inputs = inputs_of(model, Episodes(acting.spec.obs, None, pixels=pixels))
        jax.eval_shape(model.encode, weights.params, inputs)
    except InputError as error:
        raise InputError(f"{request.path} cannot act in {acting.spec.task}. {error}") from None
    check_can_act(request.path, weights.params)
    by_policy = acting._replace(planner=False)
    return model_agent(
        request.path.name,
        model,
        weights.params,
        by_policy,
        discount=config.discount,
        frame_size=side,
    )
