"""`opf regret`: measure planning regret, against the simulator or from a table of costs."""

import math
from contextlib import ExitStack
from dataclasses import replace

from opf_jax.errors import InputError
from opf_jax.files.writing import output_path, write_text
from opf_jax.jobs.models import Checkpoints, option_files, users_imports
from opf_jax.jobs.outputs import REGRET, input_files, lock_output, refuse_to_lose_scores, replacing
from opf_jax.jobs.regret import regret_of_checkpoints, regret_of_table
from opf_jax.options import SCORE_SETTINGS, Options, names_for, spelled
from opf_jax.render.figure_names import REGRET_FIGURES, kept_flags
from opf_jax.render.page import write_regret_figures
from opf_jax.results.store.to_json import Json, as_text, regret_json
from opf_jax.signatures import command


def _check(checkpoints: Checkpoints, options: Options) -> None:
    has_a_model = options.bank or options.model or options.load
    if bool(options.costs) == bool(checkpoints) or (options.costs and has_a_model):
        raise InputError("Give either checkpoints with --task or --bank, or --costs alone.")
    given = set(options.changed(*names_for(*SCORE_SETTINGS, "bank", "agent", "goal")))
    if options.costs and (refused := given - {"seed", "resamples", "renderer"}):
        raise InputError(f"{spelled(sorted(refused))} has no effect on a table of --costs.")


@command
def regret(checkpoints: Checkpoints = (), *, options: Options) -> Json:
    """Measure each model's regret on one candidate bank, beside its error and a random choice.

    A new bank lies along episodes that are played as in `collect`, in the checkpoints' own task
    unless `task` names one. Each metric of the bank is held against any known `returns`.

    Args:
        checkpoints: Files, folders or globs, or a dict as in `sweep`.
    """
    _check(checkpoints, options)
    folder = None if options.out is None else output_path(options.out)
    inputs = input_files([], *option_files(options))
    with ExitStack() as stack:
        flags = stack.enter_context(lock_output(folder, [REGRET], inputs)) if folder else []
        if options.costs:
            result = regret_of_table(options.costs, options)
        else:
            with users_imports(options):
                result = regret_of_checkpoints(checkpoints, options)
        flags += kept_flags(folder, REGRET_FIGURES) if folder else []
        results = regret_json(replace(result, flags=(*result.flags, *flags)))
        if folder:
            if all(math.isnan(model.value("regret")) for model in result.models):
                refuse_to_lose_scores(folder / REGRET, "models", "regret")
            with replacing(folder / REGRET):
                write_text(folder / REGRET, as_text(results))
            write_regret_figures(folder, results["models"])
    return results
