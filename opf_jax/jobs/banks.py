"""Make the candidate bank that some checkpoints need."""

from collections.abc import Sequence

from opf_jax.architectures.entries import Entry
from opf_jax.data.bank import Bank
from opf_jax.errors import Flag, InputError
from opf_jax.jobs.options import Options
from opf_jax.jobs.playing import agent_for
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.jobs.rehearsal import made_up_episode, require_one_that_fits
from opf_jax.jobs.unused import those_set, unused
from opf_jax.simulation.banks import BankShape, build_bank
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.simulator import Camera


def largest_frame_size(entries: Sequence[Entry]) -> int | None:
    """Find the frames that the most demanding of these checkpoints reads, if any reads frames."""
    sizes = []
    for entry in entries:
        try:
            sizes.append(entry.frame_size())
        except InputError:
            if len(entries) == 1:
                raise
            # Among several, it fails again when its turn comes, and is reported then.
    return max(filter(None, sizes), default=None)


def unused_in_playing(
    *, has_policy: bool, has_camera: bool, planner: bool, shadows: bool, renderer: str | None
) -> list[Flag]:
    """Flag the options of a policy or a camera that does not exist."""
    flags = []
    if not has_policy:
        flags += unused(those_set(planner=not planner), "actions are random without --policy")
    if not has_camera:
        idle = those_set(shadows=not shadows, renderer=renderer)
        flags += unused(idle, "no frames are recorded without --pixels")
    return flags


def make_bank(
    entries: Sequence[Entry], policy: Entry | None, options: Options, recipe: BankRecipe
) -> Bank:
    """Play episodes, and simulate candidates along them."""
    if not options.task:
        raise InputError(
            "Give --task NAME to simulate candidates, or --bank FILE with an existing bank."
        )
    task = open_task(options.task)
    shape = BankShape(
        starts=recipe.starts,
        candidates=recipe.candidates,
        horizon=options.horizon,
        proposal=recipe.proposal or ("perturbed" if policy else "uniform"),
        discount=task.discount if options.discount is None else options.discount,
    )
    agent = None
    if policy is not None:
        agent = agent_for(policy, task, planner=recipe.planner, precision=options.precision)
    size = largest_frame_size(entries) if recipe.pixels is None else recipe.pixels
    require_one_that_fits(entries, made_up_episode(task, size))
    camera = None if size is None else Camera(size, recipe.shadows, recipe.renderer)
    count = min(recipe.num_episodes, recipe.starts)
    behaviour = Behaviour(agent=agent, steps=recipe.steps)
    recording = record(task, count, options.seed, behaviour, camera)
    return build_bank(task, recording, options.seed, shape)
