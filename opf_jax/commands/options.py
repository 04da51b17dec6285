"""The options that the commands share. Their Python functions take them as keywords."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from opf_jax.errors import InputError
from opf_jax.formats.files import StrPath

READING = ("task", "max_episodes", "seed", "obs_keys", "action_alignment", "reward_alignment")
PLANNING = (
    "horizon",
    "stride",
    "protocol",
    "seed",
    "resamples",
    "controls",
    "probe",
    "chunk",
    "precision",
)
LEWM_SHAPE = ("encoder_heads", "predictor_heads", "image_size", "frameskip")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is the flag of the same name; `docs/commands.md` describes them."""

    task: str | None = None
    horizon: int = 5
    stride: int = 1
    protocol: str = "episode"
    seed: int = 0
    resamples: int = 1000
    controls: bool = True
    probe: str | None = None
    discount: float | None = None
    chunk: int = 512
    precision: str = "float32"
    max_episodes: int | None = None
    obs_keys: Sequence[str] | None = None
    action_alignment: str | None = None
    reward_alignment: str | None = None
    frameskip: int | None = None
    context: int = 1
    action_stats: StrPath | None = None
    encoder_heads: int | None = None
    predictor_heads: int | None = None
    image_size: int | None = None

    def __post_init__(self) -> None:
        at_least(0, seed=self.seed, resamples=self.resamples)
        at_least(
            1, **self.pick("horizon", "stride", "chunk", "context", "max_episodes", *LEWM_SHAPE)
        )
        if self.discount is not None and not (
            math.isfinite(self.discount) and 0 <= self.discount <= 1
        ):
            raise InputError(f"--discount must lie between 0 and 1, not {self.discount}.")

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "obs_keys": list(self.obs_keys) if self.obs_keys else None,
            "action_stats": str(self.action_stats) if self.action_stats else None,
        }


def at_least(lowest: int, **values: float | None) -> None:
    """Refuse any of these settings that is given and below `lowest`."""
    for name, value in values.items():
        if value is not None and not value >= lowest:
            raise InputError(f"--{name.replace('_', '-')} must be at least {lowest}, not {value}.")
