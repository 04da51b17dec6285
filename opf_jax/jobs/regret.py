"""Judge several models by their regret: checkpoints on a bank, or the models of a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.data.bank import Bank, read_bank, write_bank
from opf_jax.data.cost_table import Choice, read_costs
from opf_jax.data.tasks import canonical
from opf_jax.errors import Flag, InputError
from opf_jax.files.names import natural, step_in_name
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.banks import make_bank, unused_in_playing
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.jobs.runner import run_here
from opf_jax.jobs.unused import spelled, those_set, unused, unused_by_models
from opf_jax.results.conclusions import RegretResult
from opf_jax.results.records import Costed, Failed, Measured
from opf_jax.results.regret import NamedChoice, Resampling, choose, find_reversals, regret_on_table
from opf_jax.results.to_json import Json


def _result(
    models: Sequence[Measured], resampling: Resampling, flags: Sequence[Flag], settings: Json
) -> RegretResult:
    reversals = find_reversals(models, resampling.num_units)
    return RegretResult(models=models, reversals=reversals, flags=tuple(flags), settings=settings)


def _choose(costs: Choice) -> NamedChoice:
    true = {name: cost.true for name, cost in costs.items()}
    predicted = {name: cost.predicted for name, cost in costs.items()}
    return choose(true, predicted)


def regret_of_table(path: StrPath, options: Options, recipe: BankRecipe) -> RegretResult:
    table = read_costs(path)
    num_starts = len(next(iter(table.values())))
    resampling = Resampling.of(np.arange(num_starts), options.resamples, options.seed)
    models = []
    for name in sorted(table, key=natural):
        choices = {start: _choose(costs) for start, costs in table[name].items()}
        models.append(Measured(name=name, costed=regret_on_table(choices, resampling)))
    settings = {
        "costs": str(path),
        "starts": num_starts,
        "seed": options.seed,
        "resamples": options.resamples,
    }
    flags = unused(those_set(renderer=recipe.renderer), "nothing is simulated for a table")
    return _result(models, resampling, flags, settings)


def _fitted_to(bank: Bank, options: Options, horizon_is_given: bool) -> Options:
    """Take the task and the horizon from an existing bank, unless the user has given them."""
    task = options.task or bank.recording.task
    other_task = canonical(str(task)) != bank.recording.task
    if other_task or options.discount not in (None, bank.discount):
        raise InputError(
            f"{bank.recording.name}: this bank is of {bank.recording.task} with discount "
            f"{bank.discount}; drop --task and --discount, or name a new --bank."
        )
    return replace(
        options, task=task, horizon=options.horizon if horizon_is_given else bank.horizon
    )


def _reuse_flags(file: Path, recipe: BankRecipe) -> list[Flag]:
    if not recipe.changed():
        return []
    idle = spelled(recipe.changed())
    message = f"{file.name} exists and is reused as it is, so these had no effect: {idle}."
    return [Flag("bank_reused", message)]


def regret_of_checkpoints(
    checkpoints: Checkpoints,
    models_under: Callable[[Options], Models],
    bank_path: StrPath | None,
    options: Options,
    recipe: BankRecipe,
    horizon_is_given: bool,
) -> RegretResult:
    """Judge checkpoints on the bank at `bank_path`, which is simulated first if it is missing."""
    file = Path(bank_path).expanduser() if bank_path else None
    if file and file.exists():
        bank = read_bank(file)
        options = _fitted_to(bank, options, horizon_is_given)
        entries = models_under(options).many(checkpoints, skip=[file])
        flags = _reuse_flags(file, recipe)
    else:
        models = models_under(options)
        entries = models.many(checkpoints)
        file = writable_file(file) if file else None
        policy = None if recipe.policy is None else models.one(recipe.policy, mixed=True)
        bank = make_bank(entries, policy, options, recipe)
        if file:
            write_bank(file, bank)
        flags = unused_in_playing(
            has_policy=policy is not None,
            has_camera=bank.recording.episodes.pixels is not None,
            planner=recipe.planner,
            shadows=recipe.shadows,
            renderer=recipe.renderer,
        )

    costing = Costing(None, options, bank)
    outcomes = run_here(costing, entries)
    require_a_success(outcomes)
    measured = [
        Measured(
            name=entry.name,
            step=step_in_name(entry.name),
            costed=outcome if isinstance(outcome, Costed) else None,
            failed=outcome if isinstance(outcome, Failed) else None,
        )
        for entry, outcome in zip(entries, outcomes, strict=True)
    ]
    architectures = [model.costed.settings["architecture"] for model in measured if model.costed]
    flags += unused_by_models(options, architectures)
    settings = costing.settings | {"bank": str(bank_path) if bank_path else None}
    return _result(measured, costing.resampling, flags, settings)
