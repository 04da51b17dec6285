"""Make the candidate bank that some checkpoints need."""

from collections.abc import Sequence

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.bank import Bank
from opf_jax.errors import Flag
from opf_jax.jobs.options import Options
from opf_jax.jobs.play_env import PlayEnv, largest_frame_size, training_envs_of, unused_by_agents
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
    entries: Sequence[CheckpointRef],
    policy: CheckpointRef | None,
    options: Options,
    recipe: BankRecipe,
) -> tuple[Bank, list[Flag]]:
    """Play episodes, and simulate candidates along them."""
    training_envs = training_envs_of(entries)
    purpose = "to simulate candidates, or --bank FILE with an existing bank"
    play_env = PlayEnv.of(
        [*training_envs, *training_envs_of([policy] if policy else [])], options, purpose
    )
    task = play_env.task
    behaviour = play_env.behaviour(policy, recipe.steps)
    shape = BankShape(
        starts=recipe.starts,
        candidates=recipe.candidates,
        horizon=options.horizon,
        steps=behaviour.steps,
        proposal=recipe.proposal or ("perturbed" if policy else "uniform"),
        discount=task.discount if options.discount is None else options.discount,
    )
    size = largest_frame_size(training_envs) if recipe.pixels is None else recipe.pixels
    dummy = play_env.dummy_episode(size)
    first_that_fits(entries, lambda entry: entry.load(dummy))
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
