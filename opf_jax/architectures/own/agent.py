"""A user's model as an agent, whose faults are reported as the user's code's."""

from typing import Any

from opf_jax.agents.agent import Acting, Agent
from opf_jax.agents.player import model_agent
from opf_jax.architectures.checkpoint import Checkpoint, Source
from opf_jax.architectures.own.users_code import faults_of


def own_agent(
    source: Source, checkpoint: Checkpoint, acting: Acting, frame_size: int | None
) -> Agent:
    with faults_of(source, "acting"):
        agent = model_agent(
            source.name,
            checkpoint.model,
            checkpoint.params,
            acting,
            discount=checkpoint.discount,
            frame_size=frame_size,
        )

    def act(*arguments: Any) -> tuple[Any, Any]:
        with faults_of(source, "acting"):
            return agent.act(*arguments)

    return agent._replace(act=act)
