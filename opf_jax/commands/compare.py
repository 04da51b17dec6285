"""`opf compare`: architectures that share no latent space, on shared observables."""

from collections.abc import Sequence
from typing import Any

from opf_jax.commands.comparison import Groups
from opf_jax.commands.sweep import sweep
from opf_jax.formats.files import StrPath
from opf_jax.formats.results import Json


def compare(
    checkpoints: StrPath | Sequence[StrPath],
    episodes: StrPath,
    *,
    out: StrPath,
    probe: str = "ridge",
    groups: Groups | None = None,
    **options: Any,
) -> Json:
    """A `sweep` that ranks by `shared_f`, and adds ratios and mean ± SD over `groups` of seeds.

    `groups` maps a name to a pattern or patterns of paths, such as `{"LeWM": "seed_*"}`.
    """
    options = {"metric": "shared_f"} | options
    return sweep(checkpoints, episodes, out=out, probe=probe, groups=groups or {}, **options)
