from typing import TYPE_CHECKING

from opf_jax.architectures.lewm.binding import save_lewm as save_lewm
from opf_jax.architectures.lewm.config import LeWMConfig as LeWMConfig
from opf_jax.architectures.lewm.model import lewm_world_model as lewm_world_model
from opf_jax.architectures.lewm.networks import LeWM as LeWM
from opf_jax.commands.adapter import adapter as adapter
from opf_jax.commands.race import race as race
from opf_jax.commands.regret_from_costs import regret_from_costs as regret_from_costs
from opf_jax.data.episodes import load_episodes as load_episodes
from opf_jax.errors import Flag as Flag
from opf_jax.errors import InputError as InputError
from opf_jax.files.weights import load_weights as load_weights
from opf_jax.kernel.episodes import Episodes as Episodes
from opf_jax.kernel.errors import operator_error as operator_error
from opf_jax.kernel.plan import Plan as Plan
from opf_jax.kernel.plan import make_plan as make_plan
from opf_jax.kernel.scores import ProbeScores as ProbeScores
from opf_jax.kernel.scores import Scores as Scores
from opf_jax.kernel.scores import Status as Status
from opf_jax.kernel.scores import scalars as scalars
from opf_jax.kernel.statistics.bootstrap import Estimate as Estimate
from opf_jax.kernel.statistics.ranks import RankInterval as RankInterval
from opf_jax.kernel.statistics.ranks import leave_one_out as leave_one_out
from opf_jax.kernel.statistics.ranks import partial_spearman as partial_spearman
from opf_jax.kernel.statistics.ranks import spearman as spearman
from opf_jax.kernel.statistics.ranks import spearman_interval as spearman_interval
from opf_jax.kernel.statistics.regret import Regret as Regret
from opf_jax.kernel.statistics.regret import planning_regret as planning_regret
from opf_jax.kernel.statistics.selection import paired_difference as paired_difference
from opf_jax.kernel.statistics.selection import shortlist as shortlist
from opf_jax.models.evaluate import evaluate as evaluate
from opf_jax.models.in_loop.evaluate import evaluate_rollouts as evaluate_rollouts
from opf_jax.models.model import Functional as Functional
from opf_jax.models.model import TorchWorldModel as TorchWorldModel
from opf_jax.models.model import WorldModel as WorldModel
from opf_jax.results.words.flags import flags as flags
from opf_jax.version import __version__ as __version__

# The commands get their keywords from the table of options, so editors read a generated stub.
if TYPE_CHECKING:
    from opf_jax.keywords import *  # noqa: F403
else:
    from opf_jax.commands.collect import collect as collect
    from opf_jax.commands.compare import compare as compare
    from opf_jax.commands.convert import convert as convert
    from opf_jax.commands.demo import demo as demo
    from opf_jax.commands.explain import explain as explain
    from opf_jax.commands.export import export as export
    from opf_jax.commands.load_model import load_model as load_model
    from opf_jax.commands.regret import regret as regret
    from opf_jax.commands.report import report as report
    from opf_jax.commands.score import score as score
    from opf_jax.commands.stats import stats as stats
    from opf_jax.commands.study import study as study
    from opf_jax.commands.sweep import sweep as sweep
