"""`opf collect`: record episodes in a simulator."""

from typing import Any

from opf_jax.architectures.own.adapter import Load, ModelArgument
from opf_jax.data.episodes import stored_arrays
from opf_jax.errors import InputError
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.banks import unused_in_playing
from opf_jax.jobs.models import Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.outputs import input_files, refuse_inputs
from opf_jax.jobs.playing import agent_for, returns_of
from opf_jax.jobs.unused import those_set, unused
from opf_jax.results.to_json import Json, collect_json
from opf_jax.simulation.defaults import COLLECTED_EPISODES, EPISODE_STEPS
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.simulator import Camera


def collect(
    task: str,
    out: StrPath,
    *,
    policy: Any = None,
    model: ModelArgument | None = None,
    load: Load | None = None,
    num_episodes: int = COLLECTED_EPISODES,
    seed: int = 0,
    steps: int = EPISODE_STEPS,
    planner: bool = True,
    noise: float = 0.0,
    pixels: int | None = None,
    shadows: bool = True,
    renderer: str | None = None,
) -> Json:
    """Record episodes to `out`, and return their mean return with its standard error.

    Args:
        task: The task to simulate, such as "cheetah-run".
        out: The `.npz` to write.
        policy: The checkpoint that acts. Without one, actions are uniformly random.
        model: A model of your own, as in `score`. It acts by its `policy`.
        load: It loads the checkpoint for that model, as in `score`.
        num_episodes: How many episodes to record.
        seed: It fixes the episodes' starts and the actions.
        steps: The agent's steps in one episode.
        planner: Whether the checkpoint plans. If not, its policy is sampled, which is far faster.
        noise: The SD of Gaussian noise on the checkpoint's actions.
        pixels: Also render frames of this size.
        shadows: Whether frames have shadows and reflections, as released models saw them.
        renderer: "egl" or "osmesa". The default is `MUJOCO_GL`, or else the first that works.
    """
    options = Options(task=task, seed=seed)
    file = writable_file(out)
    if policy is None and model is not None:
        raise InputError("--model describes the checkpoint that acts; give that with --policy.")
    entry = None if policy is None else Models(options, model, load).one(policy)
    refuse_inputs([file], input_files([entry] if entry else [], model))
    simulated = open_task(task)
    agent = None
    if entry is not None:
        agent = agent_for(entry, simulated, planner=planner, precision=options.precision)
    camera = None if pixels is None else Camera(pixels, shadows, renderer)
    behaviour = Behaviour(agent=agent, steps=steps, noise=noise)
    recording = record(simulated, num_episodes, seed, behaviour, camera)
    write_npz(file, stored_arrays(recording))
    flags = unused_in_playing(
        has_policy=agent is not None,
        has_camera=camera is not None,
        planner=planner,
        shadows=shadows,
        renderer=renderer,
    )
    flags += unused(those_set(noise=noise and not agent), "actions are random without --policy")
    return collect_json(
        file, simulated.name, recording.policy, returns_of(recording.episodes), flags
    )
