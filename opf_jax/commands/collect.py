"""`opf collect`: record episodes in a simulator."""

from dataclasses import replace
from typing import Any

from opf_jax.architectures.own.adapter import Load, ModelArgument
from opf_jax.data.episodes import stored_arrays
from opf_jax.errors import InputError
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.banks import unused_in_recording
from opf_jax.jobs.models import Models
from opf_jax.jobs.options import Options, TaskArgument
from opf_jax.jobs.outputs import input_files, refuse_inputs
from opf_jax.jobs.play_env import PlayEnv, training_envs_of
from opf_jax.jobs.playing import returns_of
from opf_jax.jobs.unused import those_set, unused, unused_by_models
from opf_jax.kernel.choices import Precision
from opf_jax.results.store.to_json import Json, collect_json
from opf_jax.simulation.defaults import COLLECTED_EPISODES
from opf_jax.simulation.play import record
from opf_jax.simulation.simulator import Camera


def collect(
    task: TaskArgument,
    out: StrPath,
    *,
    policy: Any = None,
    model: ModelArgument | None = None,
    load: Load | None = None,
    num_episodes: int = COLLECTED_EPISODES,
    seed: int = 0,
    steps: int | None = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    precision: Precision = "float32",
    noise: float = 0.0,
    pixels: int | None = None,
    shadows: bool = True,
    renderer: str | None = None,
) -> Json:
    """Record episodes to `out`, and return their mean return with its standard error.

    Args:
        task: The task to simulate, such as "cheetah-run" or "gym:CartPole-v1". It can also be a
            function without arguments that makes a Gymnasium environment.
        out: The `.npz` to write.
        policy: The checkpoint that acts. Without one, actions are uniformly random.
        model: A model of your own, as in `score`.
        load: It loads the checkpoint for that model, as in `score`.
        num_episodes: How many episodes to record.
        seed: It fixes the episodes' starts and the actions.
        steps: The most steps in one episode. The default is the task's whole length.
        planner: Whether the checkpoint plans. If not, its policy acts, which is far faster.
        plan_horizon: How many steps the planner looks ahead.
        plan_candidates: How many sequences of actions it tries at once.
        plan_iterations: How often it draws them anew around the best.
        action_repeat: One step applies its action so many times. The default is the checkpoint's
            own, or else 2 in dm_control and 1 in Gymnasium.
        precision: The precision of the checkpoint's networks, as in `score`.
        noise: The SD of Gaussian noise on the checkpoint's actions.
        pixels: Also render frames of this size.
        shadows: Whether frames have shadows and reflections, as released models saw them.
        renderer: "egl" or "osmesa". The default is `MUJOCO_GL`, or else the first that works.
    """
    options = Options.from_arguments(locals())
    file = writable_file(out)
    if policy is None and model is not None:
        raise InputError("--model describes the checkpoint that acts; give that with --policy.")
    entry = None if policy is None else Models(options, model, load).one(policy)
    refuse_inputs([file], input_files([entry] if entry else [], model))
    play_env = PlayEnv.of(training_envs_of([entry] if entry else []), options, "to play")
    camera = None if pixels is None else Camera(pixels, shadows, renderer)
    behaviour = replace(play_env.behaviour(entry, steps), noise=noise)
    recording = record(play_env.task, num_episodes, seed, behaviour, camera)
    write_npz(file, stored_arrays(recording))
    flags = unused_in_recording(
        options, behaviour, has_camera=bool(camera), shadows=shadows, renderer=renderer
    )
    if entry is None:
        idle = [*those_set(noise=noise), *options.changed("precision")]
        flags += unused(idle, "actions are random without --policy")
    else:
        flags += unused_by_models(options, [])
    returns = returns_of(recording.episodes)
    return collect_json(file, play_env.task.name, recording.policy, returns, flags)
