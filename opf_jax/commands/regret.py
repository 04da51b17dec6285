"""`opf regret`: planning regret, against the simulator or from a table of costs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np

from opf_jax.commands.analysis import stack_samples
from opf_jax.commands.collect import load_agent, record
from opf_jax.commands.costing import METRICS, reversals, summarise, unit_counts, zero_flags
from opf_jax.commands.discovery import discover
from opf_jax.commands.loading import given_stats
from opf_jax.commands.options import LEWM_SHAPE, Options, at_least
from opf_jax.commands.runner import run_here
from opf_jax.commands.stages import Costing
from opf_jax.control.candidates import PROPOSALS, build_bank
from opf_jax.control.environment import EPISODE_STEPS, episode_seeds
from opf_jax.control.workers import Camera
from opf_jax.errors import Flag, InputError
from opf_jax.formats.bank import read_bank, write_bank
from opf_jax.formats.checkpoint import locate, read_weights
from opf_jax.formats.costs import read_costs
from opf_jax.formats.files import StrPath, writable_file, writable_folder
from opf_jax.formats.results import (
    FORMAT,
    Json,
    Part,
    estimate,
    flag_list,
    in_order,
    natural,
    number,
    to_json,
    write_text,
)
from opf_jax.kernel.regret import ELITES, one_choice
from opf_jax.models.tasks import canonical, discount_of
from opf_jax.report.page import write_regret_figures

BANK_DEFAULTS: dict[str, Any] = {
    "policy": None,
    "planner": True,
    "proposal": None,
    "starts": 64,
    "candidates": 300,
    "num_episodes": 16,
    "steps": EPISODE_STEPS,
    "pixels": None,
    "shadows": True,
}


def regret_from_costs(true: Mapping[str, float], predicted: Mapping[str, float]) -> Json:
    """The regret of choosing among named candidates by their predicted costs, in float64.

    A tie goes to the first name in sorted order. The result has "chosen", "regret", "mse",
    "normalised_regret", "elite_regret", "rank_agreement", "certified" and "random_regret".
    """
    if odd := sorted(true.keys() ^ predicted.keys()):
        raise InputError(
            f"The candidates must match, but {odd[0]!r} has only one of its two costs."
        )
    if not true:
        raise InputError("There are no candidates; give at least one.")
    names = sorted(true)
    costs = np.array([[side[name] for name in names] for side in (true, predicted)], float)
    for side, index in np.argwhere(~np.isfinite(costs))[:1]:
        raise InputError(
            f"The {('true', 'predicted')[side]} cost of {names[index]!r} is not finite."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        choice = one_choice(np, ELITES, *costs)
    values = {name: number(getattr(choice, name)) for name in METRICS}
    return {"chosen": names[choice.chosen]} | values | {"certified": bool(choice.certified)}


def _from_table(path: StrPath, options: Options) -> tuple[list[str], list[Part], int, Json]:
    table = read_costs(path)
    names = sorted(table, key=natural)
    starts = sorted(table[names[0]], key=natural)
    counts, parts = unit_counts(len(starts), options), []
    for name in names:
        sides = (
            ({c: x[side] for c, x in table[name][start].items()} for side in (0, 1))
            for start in starts
        )
        choices = [regret_from_costs(*both) for both in sides]
        values = np.array([[choice[metric] for metric in METRICS] for choice in choices], float)
        means, (_, low, high) = jax.device_get(summarise(values, np.arange(len(starts)), counts))
        exact = np.ma.masked_invalid(values).mean(0).filled(math.nan)
        metrics = {metric: estimate(exact[i], low[i], high[i]) for i, metric in enumerate(METRICS)}
        result = {
            "metrics": {metric: metrics[metric] for metric in in_order(metrics)},
            "chosen": {
                start: choice["chosen"] for start, choice in zip(starts, choices, strict=True)
            },
            "flags": flag_list(zero_flags(metrics["regret"]["value"], len(starts), "starts")),
        }
        parts.append(Part(result, dict(zip(METRICS, means, strict=True))))
    settings = {"costs": str(path), "starts": len(starts)} | options.pick("seed", "resamples")
    return names, parts, len(starts), settings


def _frame_size(paths: Sequence[Path], options: Options) -> int | None:
    """The frames that the most demanding of these checkpoints reads, if any reads frames."""
    sizes = []
    for path in paths:
        try:
            config = read_weights(path, **options.pick(*LEWM_SHAPE)).config
        except InputError:
            if len(paths) == 1:
                raise
            continue  # it becomes a row with its cause
        sizes.append(getattr(config, "image_size", None) or Camera().size * bool(config.channels))
    return max(sizes, default=0) or None


def _make_bank(
    file: Path, paths: Sequence[Path], options: Options, recipe: Json, renderer: str | None
) -> None:
    if not options.task:
        raise InputError(
            "Give --task NAME to simulate candidates, or --bank FILE with an existing bank."
        )
    at_least(1, starts=recipe["starts"], candidates=recipe["candidates"])
    proposal = recipe["proposal"] or PROPOSALS[bool(recipe["policy"])]
    if proposal not in PROPOSALS:
        raise InputError(f"--proposal is one of {PROPOSALS}, not {proposal!r}.")
    given_stats(options)
    agent = None
    if recipe["policy"]:
        agent = load_agent(locate(recipe["policy"]), options, planner=recipe["planner"])
    size = _frame_size(paths, options) if recipe["pixels"] is None else recipe["pixels"]
    camera = None if size is None else Camera(size, recipe["shadows"], renderer)
    count = min(recipe["num_episodes"], recipe["starts"])
    recording = record(
        options.task, count, options.seed, agent, steps=recipe["steps"], camera=camera
    )
    bank = build_bank(
        recording,
        episode_seeds(options.seed, count),
        starts=recipe["starts"],
        candidates=recipe["candidates"],
        proposal=proposal,
        discount=discount_of(options.task) if options.discount is None else options.discount,
        **options.pick("horizon", "seed"),
    )
    write_bank(file, bank)


def _fitted_to_bank(file: Path, given: Json, recipe: Json) -> tuple[Options, list[Flag]]:
    """The options for an existing bank, which fixes the task and the discount."""
    bank = read_bank(file)
    options = Options(**{"task": bank.recording.task, "horizon": bank.costs.shape[2]} | given)
    if canonical(str(options.task)) != bank.recording.task or options.discount not in (
        None,
        bank.discount,
    ):
        raise InputError(
            f"{file}: this bank is of {bank.recording.task} with discount {bank.discount}; "
            "drop --task and --discount, or name a new --bank."
        )
    unused = ", ".join(f"--{name.replace('_', '-')}" for name in recipe)
    message = f"{file.name} exists and is reused as it is, so these had no effect: {unused}."
    return options, [Flag("bank_reused", message)] if recipe else []


def _from_bank(
    checkpoints: StrPath | Sequence[StrPath], file: Path, given: Json, renderer: str | None
) -> tuple[list[str], list[Part], int, Json]:
    recipe = {name: given.pop(name) for name in BANK_DEFAULTS if name in given}
    entries, flags = discover(checkpoints), list[Flag]()
    paths = [entry.path for entry in entries]
    if file.exists():
        options, flags = _fitted_to_bank(file, given, recipe)
    else:
        options = Options(**given)
        _make_bank(writable_file(file), paths, options, BANK_DEFAULTS | recipe, renderer)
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
        names, parts, units, settings = _from_table(costs, Options(**options))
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
