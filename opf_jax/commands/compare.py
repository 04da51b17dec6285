"""`opf compare`: hold architectures that share no latent space against shared observables."""

from collections.abc import Mapping, Sequence
from typing import Any

from opf_jax.architectures.own.adapter import Load, ModelArgument
from opf_jax.commands.keywords import with_architecture_options
from opf_jax.commands.sweep import sweep
from opf_jax.data.selection import Alignment, Resets
from opf_jax.files.paths import StrPath
from opf_jax.jobs.cluster import Cluster
from opf_jax.jobs.groups import Groups
from opf_jax.jobs.models import Checkpoints
from opf_jax.jobs.options import LEADERS, TaskArgument
from opf_jax.kernel.choices import CONTROL_ANCHORS, AnchorCount, Precision, ProbeKind, Protocol
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import Functional
from opf_jax.results.store.to_json import Json


@with_architecture_options()
def compare(
    checkpoints: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    model: ModelArgument | None = None,
    load: Load | None = None,
    functionals: Sequence[Functional] = (),
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_seed: int | str | None = None,
    plan_episodes: int | None = None,
    race: int | None = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    bank: StrPath | None = None,
    metric: str = "shared_f",
    screen: bool = False,
    leaders: int = LEADERS,
    probe: ProbeKind = "ridge",
    groups: Groups | None = None,
    array: int | None = None,
    cluster: Cluster = "slurm",
    slurm: Mapping[str, Any] | None = None,
    task: TaskArgument | None = None,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = CONTROL_ANCHORS,
    curve: bool = True,
    discount: float | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    **architecture_options: Any,
) -> Json:
    """Run a `sweep` that ranks by `shared_f`, and add the ratios between the models.

    `groups` maps a model's name to the patterns of its seeds' paths, as in `{"mine": "seed_*"}`.
    Each group gets a mean and an SD. A checkpoint that does not fit `model` is read as a built-in
    architecture if it is one. The other keywords are those of `sweep`.
    """
    keywords: dict[str, Any] = locals() | {"groups": groups or {}}
    del keywords["checkpoints"], keywords["architecture_options"]
    return sweep(checkpoints, **keywords, **architecture_options)
