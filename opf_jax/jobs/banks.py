"""Make the candidate bank that some checkpoints need."""

from collections.abc import Sequence

from opf_jax.architectures.entries import Entry
from opf_jax.data.bank import Bank
from opf_jax.errors import Flag
from opf_jax.jobs.arena import Arena, habitats_of, largest_frame_size, unused_by_agents
from opf_jax.jobs.options import Options
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.jobs.rehearsal import first_that_fits
from opf_jax.jobs.unused import those_set, unused
from opf_jax.simulation.banks import BankShape, build_bank
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.simulator import Camera


def unused_in_recording(
    options: Options, behaviour: Behaviour, *, has_camera: bool, shadows: bool, renderer: str | None
) -> list[Flag]:
    """Flag the options of a policy, a planner or a camera that does not exist."""
    flags = unused_by_agents(options, [behaviour.agent] if behaviour.agent else [])
    if not has_camera:
        idle = those_set(shadows=not shadows, renderer=renderer)
        flags += unused(idle, "no frames are recorded without --pixels")
    return flags


def make_bank(
    entries: Sequence[Entry], policy: Entry | None, options: Options, recipe: BankRecipe
) -> tuple[Bank, list[Flag]]:
    """Play episodes, and simulate candidates along them."""
    habitats = habitats_of(entries)
    purpose = "to simulate candidates, or --bank FILE with an existing bank"
    arena = Arena.of([*habitats, *habitats_of([policy] if policy else [])], options, purpose)
    task = arena.task
    behaviour = arena.behaviour(policy, recipe.steps)
    shape = BankShape(
        starts=recipe.starts,
        candidates=recipe.candidates,
        horizon=options.horizon,
        steps=behaviour.steps,
        proposal=recipe.proposal or ("perturbed" if policy else "uniform"),
        discount=task.discount if options.discount is None else options.discount,
    )
    size = largest_frame_size(habitats) if recipe.pixels is None else recipe.pixels
    made_up = arena.made_up_episode(size)
    first_that_fits(entries, lambda entry: entry.load(made_up))
    camera = None if size is None else Camera(size, recipe.shadows, recipe.renderer)
    count = min(recipe.num_episodes, recipe.starts)
    recording = record(task, count, options.seed, behaviour, camera)
    flags = unused_in_recording(
        options,
        behaviour,
        has_camera=bool(camera),
        shadows=recipe.shadows,
        renderer=recipe.renderer,
    )
    return build_bank(task, recording, options.seed, shape), flags
