"""`opf regret`: measure planning regret, against the simulator or from a table of costs."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from opf_jax.errors import InputError
from opf_jax.files.writing import output_path, write_text
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import for_jobs
from opf_jax.jobs.outputs import REGRET, input_files, lock_output
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.jobs.regret import regret_of_checkpoints, regret_of_table
from opf_jax.jobs.returns import ReturnsTable
from opf_jax.jobs.unused import spelled
from opf_jax.options import Options
from opf_jax.render.figure_names import REGRET_FIGURES, kept_flags
from opf_jax.render.page import write_regret_figures
from opf_jax.results.store.to_json import Json, as_text, regret_json
from opf_jax.signatures import command


@command
def regret(checkpoints: Checkpoints = (), *, options: Options) -> Json:
    """Measure each model's regret on one candidate bank, beside its error and a random choice.

    A new bank lies along episodes that are played as in `collect`, in the checkpoints' own task
    unless `task` names one. Each metric of the bank is held against any known `returns`.

    Args:
        checkpoints: Files, folders or globs, or a dict as in `sweep`.
    """
    options = for_jobs(options)
    recipe = BankRecipe(**vars(options))
    model, load, bank, costs = options.model, options.load, options.bank, options.costs
    out, returns = options.out, options.returns
    table = ReturnsTable.of(returns, options.returns_column, options.returns_seed)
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
                checkpoints, models, bank, options, recipe, table, "horizon" in options.passed
            )
        flags = kept_flags(folder, REGRET_FIGURES) if folder else []
        results = regret_json(replace(result, flags=(*result.flags, *flags)))
        if folder:
            write_text(folder / REGRET, as_text(results))
            write_regret_figures(folder, results["models"])
    return results
