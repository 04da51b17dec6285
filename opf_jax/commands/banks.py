"""Make the candidate bank that some checkpoints need, or take the settings of an existing one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opf_jax.commands.collect import load_agent, record
from opf_jax.commands.loading import given_stats
from opf_jax.commands.options import LEWM_SHAPE, Options, at_least
from opf_jax.control.candidates import PROPOSALS, build_bank
from opf_jax.control.environment import EPISODE_STEPS, episode_seeds
from opf_jax.control.workers import Camera
from opf_jax.errors import Flag, InputError
from opf_jax.formats.bank import read_bank, write_bank
from opf_jax.formats.checkpoint import locate, read_weights
from opf_jax.formats.results import (
    Json,
)
from opf_jax.models.tasks import canonical, discount_of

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


def make_bank(
    file: Path, paths: Sequence[Path], options: Options, recipe: Json, renderer: str | None
) -> None:
    """Simulate and write a bank; `recipe` has every key of `BANK_DEFAULTS`."""
    if not options.task:
        raise InputError(
            "Give --task NAME to simulate candidates, or --bank FILE with an existing bank."
        )
    at_least(1, starts=recipe["starts"], candidates=recipe["candidates"])
    proposal = recipe["proposal"] or PROPOSALS[bool(recipe["policy"])]
    if proposal not in PROPOSALS:
        raise InputError(f"--proposal is one of {PROPOSALS}, not {proposal!r}.")
    given_stats(options)  # so that a bad file is refused before any simulating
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


def fitted_to_bank(file: Path, given: Json, recipe: Json) -> tuple[Options, list[Flag]]:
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
