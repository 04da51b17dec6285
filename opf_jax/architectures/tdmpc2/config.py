"""The shape of a TD-MPC2 model, and the sizes of its planner."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from opf_jax.kernel.choices import PlanSizes

FRAME_SIZE = 64
FRAME_STACK = 3
SIMNORM_GROUP = 8


class Convolution(NamedTuple):
    size: int
    stride: int


CONVOLUTIONS = (Convolution(7, 2), Convolution(5, 2), Convolution(3, 2), Convolution(3, 1))


@dataclass(frozen=True, kw_only=True)
class TDMPC2Config:
    """The widths of a TD-MPC2 model. `channels` is above 0 for a pixel encoder.

    The fields from `norm_epsilon` on are constants in upstream, which other codebases change.
    """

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
    norm_epsilon: float = 1e-5
    simnorm_group: int = SIMNORM_GROUP
    symlog_obs: bool = False
    lowest_bin: float = -10
    highest_bin: float = 10


@dataclass(frozen=True, kw_only=True)
class MPPI:
    """The sizes of the search. The defaults are upstream's.

    A sequence's last value is the mean of `value_heads` Q heads, which are drawn at random.
    """

    horizon: int = 3
    candidates: int = 512
    from_policy: int = 24
    elites: int = 64
    iterations: int = 6
    temperature: float = 0.5
    min_std: float = 0.05
    max_std: float = 2.0
    value_heads: int = 2

    def resized(self, sizes: PlanSizes) -> "MPPI":
        """Take the sizes that a user has chosen. The elites and the policy keep their shares."""
        candidates = sizes.candidates or self.candidates
        return replace(
            self,
            horizon=sizes.horizon or self.horizon,
            candidates=candidates,
            from_policy=self.from_policy * candidates // self.candidates,
            elites=max(1, self.elites * candidates // self.candidates),
            iterations=sizes.iterations or self.iterations,
        )


# The keys of "config" in converted folders and results.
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
