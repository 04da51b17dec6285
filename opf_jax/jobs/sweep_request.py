"""What a sweep is asked to do, checked before any file is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opf_jax.errors import Flag, InputError, check_at_least
from opf_jax.files.paths import StrPath
from opf_jax.jobs.cluster import ArrayJob
from opf_jax.jobs.groups import Groups
from opf_jax.jobs.models import Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.returns import ReturnsTable
from opf_jax.kernel.episodes import Episodes
from opf_jax.results.across.race import check_budget
from opf_jax.results.conclude import check_ranking_metric
from opf_jax.results.records.metrics import METRICS


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """What a sweep is to do. `opf.sweep` describes the fields."""

    options: Options
    models: Models
    episodes: StrPath | Episodes | None
    out: Path
    returns: ReturnsTable | None
    plan_episodes: int | None
    race: int | None
    bank: StrPath | None
    metric: str
    screen: bool
    leaders: int
    groups: Groups | None
    job: ArrayJob | None
    flags: Sequence[Flag]

    def __post_init__(self) -> None:
        check_at_least(1, plan_episodes=self.plan_episodes, leaders=self.leaders)
        check_budget("--race", self.race)
        check_ranking_metric(self.metric)
        needs = METRICS[self.metric].needs
        if "controls" in needs and not self.options.controls:
            raise InputError(f"Ranking by {self.metric} needs the controls; drop --no-controls.")
        if ("probe" in needs or self.groups is not None) and not self.options.probe:
            raise InputError(f"Ranking by {self.metric}, or grouping, needs --probe.")
        if "functionals" in needs and not self.models.functionals:
            raise InputError(f"Ranking by {self.metric} needs functionals of your own.")
        if "bank" in needs and not self.bank:
            raise InputError(f"Ranking by {self.metric} needs --bank, which `opf regret` makes.")
        if self.plan_episodes and self.returns:
            raise InputError("--plan-episodes takes the place of --returns; give one of them.")

    @property
    def plays(self) -> bool:
        return bool(self.plan_episodes or self.race)
