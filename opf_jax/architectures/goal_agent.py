"""Let the model of any built-in architecture plan towards goals, with the general planner."""

from dataclasses import replace
from typing import Any

from opf_jax.agents.agent import Acting, Agent, Seen
from opf_jax.agents.player import converted, model_agent
from opf_jax.architectures.checkpoint import BindRequest, Weights
from opf_jax.architectures.fit import check_can_act
from opf_jax.architectures.interface import Architecture
from opf_jax.data.recording import dummy_episode
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes


def goal_agent(
    architecture: Architecture, weights: Weights, request: BindRequest, acting: Acting
) -> Agent:
    """Bind the weights as for a score, so that the model sees a simulator as it sees episodes."""
    path = request.path
    frame_size = architecture.training_env(weights.config, request.task).frame_size
    dummy = dummy_episode(acting.spec, frame_size)
    checkpoint = architecture.bind(weights, replace(request, recording=dummy))
    if any(flag.code == "assumed_action_stats" for flag in checkpoint.flags):
        raise InputError(
            f"{path}: {architecture.title} plans in the units of its training actions, which no "
            "checkpoint holds; pass --action-stats."
        )
    check_can_act(path, weights.params)
    agent = model_agent(
        path.name,
        checkpoint.model,
        checkpoint.params,
        acting,
        discount=checkpoint.discount,
        frame_size=frame_size,
        action_stats=checkpoint.action_stats,
    )

    def as_scored(episodes: Episodes) -> Episodes:
        return checkpoint.episodes_of(replace(dummy, episodes=episodes))

    def act(params: Any, memory: Any, seen: Seen, keys: Any, step: int) -> tuple[Any, Any]:
        return agent.act(params, memory, converted(seen, as_scored), keys, step)

    assumed = [flag for flag in checkpoint.flags if flag.code == "assumed_setting"]
    return agent._replace(act=act, flags=(*agent.flags, *assumed))
