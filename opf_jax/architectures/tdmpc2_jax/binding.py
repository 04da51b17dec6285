"""Hold tdmpc2-jax's weights against some episodes."""

from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
from opf_jax.architectures.fit import action_range_flags, check_width, training_env_flags
from opf_jax.architectures.tdmpc2.binding import count_learned
from opf_jax.architectures.tdmpc2.model import world_model
from opf_jax.architectures.tdmpc2_jax.config import RunConfig, stored


def bind(weights: Weights, request: BindRequest) -> Checkpoint:
    config: RunConfig = weights.config
    recording = request.recording
    flags = []
    if recording is not None:
        check_width(request.path, recording, "obs", config.networks.obs_dim)
        check_width(request.path, recording, "action", config.networks.action_dim)
        flags += training_env_flags(config.training_env, recording)
        flags += action_range_flags(recording, -1, 1)
    return Checkpoint(
        model=world_model(config.networks),
        params=weights.params,
        num_parameters=count_learned(weights.params),
        discount=request.discount if request.discount_is_given else config.discount,
        settings={"config": stored(config)},
        screens_in_bfloat16=True,
        flags=tuple(flags),
    )
