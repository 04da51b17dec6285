"""`opf regret`: planning regret, against the simulator or from a table of costs."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opf_jax.commands.analysis import stack_samples
from opf_jax.commands.banks import BANK_DEFAULTS, fitted_to_bank, make_bank
from opf_jax.commands.costing import reversals
from opf_jax.commands.discovery import discover
from opf_jax.commands.named_costs import from_table
from opf_jax.commands.options import Options
from opf_jax.commands.runner import run_here
from opf_jax.commands.stages import Costing
from opf_jax.errors import Flag, InputError
from opf_jax.formats.files import StrPath, writable_file, writable_folder
from opf_jax.formats.results import (
    FORMAT,
    Json,
    Part,
    flag_list,
    to_json,
    write_text,
)
from opf_jax.report.page import write_regret_figures


def _from_bank(
    checkpoints: StrPath | Sequence[StrPath], file: Path, given: Json, renderer: str | None
) -> tuple[list[str], list[Part], int, Json]:
    recipe = {name: given.pop(name) for name in BANK_DEFAULTS if name in given}
    entries, flags = discover(checkpoints), list[Flag]()
    paths = [entry.path for entry in entries]
    if file.exists():
        options, flags = fitted_to_bank(file, given, recipe)
    else:
        options = Options(**given)
        make_bank(writable_file(file), paths, options, BANK_DEFAULTS | recipe, renderer)
    stage, parts = Costing(None, options, file), []
    outcomes = run_here(stage, paths)
    if not any(isinstance(outcome, Part) for outcome in outcomes):
        raise InputError(str(outcomes[0]))
    for outcome in outcomes:
        if isinstance(outcome, str):
            failed = {
                "metrics": {},
                "flags": flag_list([Flag("failed", outcome)]),
                "error": outcome,
            }
            outcome = Part(failed, {})
        outcome.result["flags"] += flag_list(flags)
        parts.append(outcome)
    return (
        [entry.name for entry in entries],
        parts,
        stage.coster.counts.shape[1],
        stage.coster.settings,
    )


def regret(
    checkpoints: StrPath | Sequence[StrPath] = (),
    *,
    bank: StrPath | None = None,
    costs: StrPath | None = None,
    out: StrPath | None = None,
    renderer: str | None = None,
    **options: Any,
) -> Json:
    """Each model's regret on one candidate bank, beside its prediction error and a random choice.

    Args:
        checkpoints: files, folders or globs.
        bank: reused if it exists, and otherwise simulated from `task` and saved there.
        costs: in place of those two, a table of true and predicted costs.
        out: a folder for `regret.json` and the figures.
        renderer: "egl" or "osmesa", for a new bank with frames.
        **options: the other flags of `opf regret`, such as `task`, `policy` and `starts`.
    """
    if bool(costs) == bool(checkpoints) or (costs and bank):
        raise InputError("Give either checkpoints with --task or --bank, or --costs alone.")
    folder = writable_folder(out) if out else None
    if costs:
        if unused := sorted(options.keys() - {"seed", "resamples"}):
            raise InputError(
                f"--{unused[0].replace('_', '-')} has no effect on a table of --costs."
            )
        names, parts, units, settings = from_table(costs, Options(**options))
    else:
        with TemporaryDirectory() as scratch:
            file = Path(bank).expanduser() if bank else Path(scratch, "bank.npz")
            names, parts, units, settings = _from_bank(checkpoints, file, options, renderer)
        settings["bank"] = bank and str(bank)
    models = [{"name": name} | part.result for name, part in zip(names, parts, strict=True)]
    samples = stack_samples(models, [part.arrays for part in parts])
    result = (
        {"format": FORMAT, "models": models}
        | reversals(models, samples, units)
        | {"settings": settings}
    )
    if folder:
        write_text(folder / "regret.json", to_json(result))
        write_regret_figures(folder, models)
    return result
