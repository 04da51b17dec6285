"""The shape of a TD-MPC2 model."""

from dataclasses import dataclass
from typing import NamedTuple

FRAME_SIZE = 64
FRAME_STACK = 3
SIMNORM_GROUP = 8


class Convolution(NamedTuple):
    size: int
    stride: int


CONVOLUTIONS = (Convolution(7, 2), Convolution(5, 2), Convolution(3, 2), Convolution(3, 1))


@dataclass(frozen=True, kw_only=True)
class TDMPC2Config:
    """The widths of a TD-MPC2 model. `channels` is above 0 for a pixel encoder."""

    obs_dim: int
    action_dim: int
    latent_dim: int
    hidden_dim: int
    encoder_dim: int
    encoder_layers: int
    num_q: int
    num_bins: int = 101
    channels: int = 0
    num_tasks: int = 0
    task_dim: int = 0
    termination: bool = False


# These are the keys of "config" in converted folders and results.
STORED_KEYS = (
    "obs_dim",
    "action_dim",
    "latent_dim",
    "hidden_dim",
    "encoder_dim",
    "encoder_layers",
    "num_q",
    "num_bins",
    "channels",
    "num_tasks",
    "task_dim",
    "termination",
)
