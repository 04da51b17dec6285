"""Judge world models by their own rollouts: operator-on-F and planning regret.

The names in `__all__` are the public interface; the modules behind them are not. Each is imported
on first use, so that the kernel loads no Flax, Orbax, simulator or plotting library.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from opf_jax.commands.collect import collect as collect
    from opf_jax.commands.compare import compare as compare
    from opf_jax.commands.convert import convert as convert
    from opf_jax.commands.demo import demo as demo
    from opf_jax.commands.export import export as export
    from opf_jax.commands.loading import load_model as load_model
    from opf_jax.commands.named_costs import regret_from_costs as regret_from_costs
    from opf_jax.commands.regret import regret as regret
    from opf_jax.commands.score import score as score
    from opf_jax.commands.stats import stats as stats
    from opf_jax.commands.sweep import sweep as sweep
    from opf_jax.errors import InputError as InputError
    from opf_jax.formats.episodes import load_episodes as load_episodes
    from opf_jax.formats.store import save_lewm as save_lewm
    from opf_jax.kernel.episodes import Episodes as Episodes
    from opf_jax.kernel.evaluate import evaluate as evaluate
    from opf_jax.kernel.model import Functional as Functional
    from opf_jax.kernel.model import WorldModel as WorldModel
    from opf_jax.kernel.plan import Plan as Plan
    from opf_jax.kernel.plan import make_plan as make_plan
    from opf_jax.kernel.ranks import leave_one_out as leave_one_out
    from opf_jax.kernel.ranks import partial_spearman as partial_spearman
    from opf_jax.kernel.ranks import spearman as spearman
    from opf_jax.kernel.ranks import spearman_interval as spearman_interval
    from opf_jax.kernel.regret import planning_regret as planning_regret
    from opf_jax.kernel.scores import Scores as Scores
    from opf_jax.kernel.selection import paired_difference as paired_difference
    from opf_jax.kernel.selection import shortlist as shortlist
    from opf_jax.models.lewm import LeWM as LeWM
    from opf_jax.models.lewm import LeWMConfig as LeWMConfig
    from opf_jax.models.lewm import lewm_world_model as lewm_world_model

_MODULES = {
    "commands.collect": "collect",
    "commands.compare": "compare",
    "commands.convert": "convert",
    "commands.demo": "demo",
    "commands.export": "export",
    "commands.loading": "load_model",
    "commands.named_costs": "regret_from_costs",
    "commands.regret": "regret",
    "commands.score": "score",
    "commands.stats": "stats",
    "commands.sweep": "sweep",
    "errors": "InputError",
    "formats.episodes": "load_episodes",
    "formats.store": "save_lewm",
    "kernel.episodes": "Episodes",
    "kernel.evaluate": "evaluate",
    "kernel.model": "Functional WorldModel",
    "kernel.plan": "Plan make_plan",
    "kernel.ranks": "leave_one_out partial_spearman spearman spearman_interval",
    "kernel.regret": "planning_regret",
    "kernel.scores": "Scores",
    "kernel.selection": "paired_difference shortlist",
    "models.lewm": "LeWM LeWMConfig lewm_world_model",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
