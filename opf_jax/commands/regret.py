"""`opf regret`: measure planning regret, against the simulator or from a table of costs."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from opf_jax.architectures.own.adapter import Load, ModelArgument
from opf_jax.commands.keywords import with_architecture_options
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import output_path, write_text
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import Options, TaskArgument
from opf_jax.jobs.outputs import REGRET, input_files, lock_output
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.jobs.regret import regret_of_checkpoints, regret_of_table
from opf_jax.jobs.returns import ReturnsTable
from opf_jax.jobs.unused import spelled
from opf_jax.kernel.choices import Precision
from opf_jax.render.figure_names import REGRET_FIGURES, kept_flags
from opf_jax.render.page import write_regret_figures
from opf_jax.results.store.to_json import Json, as_text, regret_json
from opf_jax.simulation.defaults import Proposal


@with_architecture_options()
def regret(
    checkpoints: Checkpoints = (),
    *,
    model: ModelArgument | None = None,
    load: Load | None = None,
    bank: StrPath | None = None,
    costs: StrPath | None = None,
    out: StrPath | None = None,
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_seed: int | str | None = None,
    task: TaskArgument | None = None,
    policy: Any = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    proposal: Proposal | None = None,
    starts: int = 64,
    candidates: int = 300,
    num_episodes: int = 16,
    steps: int | None = None,
    pixels: int | None = None,
    shadows: bool = True,
    renderer: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    seed: int = 0,
    resamples: int = 1000,
    chunk: int | None = None,
    precision: Precision = "float32",
    **architecture_options: Any,
) -> Json:
    """Measure each model's regret on one candidate bank, beside its error and a random choice.

    A new bank lies along episodes that are played as in `collect`, which describes those keywords.
    The keywords that neither describes are those of `score`.

    Args:
        checkpoints: Files, folders or globs, or a dict as in `sweep`.
        bank: A file that is reused if it exists. Otherwise a bank is simulated and saved there.
        costs: A table of true and predicted costs, in place of checkpoints and a bank.
        out: A folder for `regret.json` and the figures.
        returns: Known returns, as in `sweep`, which each metric of the bank is held against.
        task: The task to simulate. The default is the checkpoints' own, and a bank fixes it.
        proposal: Candidates are "uniform", or the policy's actions "perturbed" by noise. The
            default is "perturbed" if there is a policy.
        starts: The number of start states in a new bank.
        candidates: The number of action sequences for each start.
        horizon: The length of those sequences. The default is an existing bank's, or else 5.
    """
    arguments = locals().copy()
    if horizon is None:
        del arguments["horizon"]
    options = Options.from_arguments(arguments)
    recipe = BankRecipe.from_arguments(arguments)
    table = ReturnsTable.of(returns, returns_column, returns_seed)
    if bool(costs) == bool(checkpoints) or (costs and (bank or model or load)):
        raise InputError("Give either checkpoints with --task or --bank, or --costs alone.")
    if costs:
        idle = {
            *options.changed(*options.settings()),
            *recipe.changed(),
            *options.playing.changed(),
        }
        idle -= {"seed", "resamples", "renderer"}
        if idle:
            raise InputError(f"{spelled(sorted(idle))} has no effect on a table of --costs.")
    folder = None if out is None else output_path(out)
    inputs = input_files([], costs, bank, returns, model, *options.files())
    with lock_output(folder, [REGRET], inputs) if folder else nullcontext():
        if costs:
            result = regret_of_table(costs, options, recipe, table)
        else:
            models = partial(Models, model=model, load=load)
            result = regret_of_checkpoints(
                checkpoints, models, bank, options, recipe, table, horizon is not None
            )
        flags = kept_flags(folder, REGRET_FIGURES) if folder else []
        results = regret_json(replace(result, flags=(*result.flags, *flags)))
        if folder:
            write_text(folder / REGRET, as_text(results))
            write_regret_figures(folder, results["models"])
    return results
