"""Judge several models by their regret: checkpoints on a bank, or the models of a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.architectures.steps import steps_of
from opf_jax.data.bank import Bank, read_bank, write_bank
from opf_jax.data.cost_table import Choice, read_costs
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.data.tasks import is_same_task
from opf_jax.errors import Flag, InputError
from opf_jax.files.names import natural, step_in_name
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.banks import make_bank
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.jobs.returns import ReturnsTable, known_returns, missing_flags, settings_of
from opf_jax.jobs.runner import run_here
from opf_jax.jobs.unused import spelled, those_set, unused, unused_by_models
from opf_jax.results.conclude import conclude_regret
from opf_jax.results.records.checkpoint import CheckpointResult, Failed, RegretScores
from opf_jax.results.records.conclusions import RegretResult
from opf_jax.results.regret import NamedChoice, Resampling, choose, regret_on_table
from opf_jax.results.store.to_json import Json


def _result(
    models: Sequence[CheckpointResult],
    resampling: Resampling,
    flags: Sequence[Flag],
    settings: Json,
) -> RegretResult:
    flags = [*flags, *(missing_flags(models) if settings["returns"] else [])]
    return conclude_regret(models, resampling.num_units, flags, settings)


def _choose(costs: Choice) -> NamedChoice:
    true = {name: cost.true for name, cost in costs.items()}
    predicted = {name: cost.predicted for name, cost in costs.items()}
    return choose(true, predicted)


def regret_of_table(
    path: StrPath, options: Options, recipe: BankRecipe, returns: ReturnsTable | None
) -> RegretResult:
    table = read_costs(path)
    known = known_returns(returns, [ReturnsQuery(name, step=step_in_name(name)) for name in table])
    num_starts = len(next(iter(table.values())))
    resampling = Resampling.of(np.arange(num_starts), options.resamples, options.seed)
    models = []
    for name in sorted(table, key=natural):
        choices = {start: _choose(costs) for start, costs in table[name].items()}
        measured = CheckpointResult(
            name=name,
            step=step_in_name(name),
            regret=regret_on_table(choices, resampling),
            known_return=known.by_name.get(name),
        )
        models.append(measured)
    settings = {
        "costs": str(path),
        "starts": num_starts,
        "seed": options.seed,
        "resamples": options.resamples,
        **settings_of(returns),
    }
    flags = unused(those_set(renderer=recipe.renderer), "nothing is simulated for a table")
    return _result(models, resampling, [*flags, *known.flags], settings)


def _fitted_to(bank: Bank, options: Options, horizon_is_given: bool) -> Options:
    """Take the task and the horizon from an existing bank, unless the user has given them."""
    task = options.task or bank.recording.task
    other_task = not is_same_task(str(task), str(bank.recording.task))
    if other_task or options.discount not in (None, bank.discount):
        raise InputError(
            f"{bank.recording.name}: this bank is of {bank.recording.task} with discount "
            f"{bank.discount}; drop --task and --discount, or name a new --bank."
        )
    return replace(
        options, task=task, horizon=options.horizon if horizon_is_given else bank.horizon
    )


def _reuse_flags(file: Path, recipe: BankRecipe, options: Options) -> list[Flag]:
    idle = spelled([*recipe.changed(), *options.playing.changed()])
    if not idle:
        return []
    message = f"{file.name} exists and is reused as it is, so these had no effect: {idle}."
    return [Flag("bank_reused", message)]


def regret_of_checkpoints(
    checkpoints: Checkpoints,
    models_under: Callable[[Options], Models],
    bank_path: StrPath | None,
    options: Options,
    recipe: BankRecipe,
    returns: ReturnsTable | None,
    horizon_is_given: bool,
) -> RegretResult:
    """Judge checkpoints on the bank at `bank_path`, which is simulated first if it is missing."""
    file = Path(bank_path).expanduser() if bank_path else None
    bank = read_bank(file) if file and file.exists() else None
    options = options if bank is None else _fitted_to(bank, options, horizon_is_given)
    models = models_under(options)
    entries = models.many(checkpoints, skip=[file])
    steps = steps_of(entries)
    known = known_returns(
        returns, [ReturnsQuery(own.name, own.location, steps[own.name]) for own in entries]
    )
    if file and bank is not None:
        flags = _reuse_flags(file, recipe, options)
    else:
        file = writable_file(file) if file else None
        policy = None if recipe.policy is None else models.one(recipe.policy, mixed=True)
        bank, flags = make_bank(entries, policy, options, recipe)
        if file:
            write_bank(file, bank)

    costing = Costing(None, options, bank)
    outcomes = run_here(costing, entries)
    require_a_success(outcomes)
    measured = [
        CheckpointResult(
            name=entry.name,
            step=steps[entry.name],
            known_return=known.by_name.get(entry.name),
            regret=outcome if isinstance(outcome, RegretScores) else None,
            failed=outcome if isinstance(outcome, Failed) else None,
        )
        for entry, outcome in zip(entries, outcomes, strict=True)
    ]
    architectures = [model.regret.settings["architecture"] for model in measured if model.regret]
    flags += [*costing.flags, *known.flags, *unused_by_models(options, architectures)]
    settings = costing.settings | {"bank": str(bank_path) if bank_path else None}
    settings |= settings_of(returns)
    return _result(measured, costing.resampling, flags, settings)
