"""`opf collect`: record episodes in a simulator."""

from dataclasses import replace

from opf_jax.data.episodes import stored_arrays
from opf_jax.errors import InputError
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.banks import unused_in_recording
from opf_jax.jobs.models import Models
from opf_jax.jobs.options import for_jobs
from opf_jax.jobs.outputs import input_files, refuse_inputs
from opf_jax.jobs.play_env import PlayEnv, training_envs_of
from opf_jax.jobs.playing import returns_of
from opf_jax.jobs.unused import unused, unused_by_models
from opf_jax.options import Options, TaskArgument
from opf_jax.results.store.to_json import Json, collect_json
from opf_jax.signatures import command
from opf_jax.simulation.play import record
from opf_jax.simulation.simulator import Camera


@command
def collect(task: TaskArgument, out: StrPath, *, options: Options) -> Json:
    """Record episodes to `out`, and return their mean return with its standard error."""
    options = for_jobs(options)
    policy, model, pixels = options.policy, options.model, options.pixels
    shadows, renderer = options.shadows, options.renderer
    file = writable_file(out)
    if policy is None and model is not None:
        raise InputError("--model describes the checkpoint that acts; give that with --policy.")
    entry = None if policy is None else Models(options, model, options.load).one(policy)
    refuse_inputs([file], input_files([entry] if entry else [], model))
    play_env = PlayEnv.of(training_envs_of([entry] if entry else []), options, "to play")
    camera = None if pixels is None else Camera(pixels, shadows, renderer)
    behaviour = replace(play_env.behaviour(entry, options.steps), noise=options.noise)
    recording = record(play_env.task, options.num_episodes, options.seed, behaviour, camera)
    write_npz(file, stored_arrays(recording))
    flags = unused_in_recording(
        options, behaviour, has_camera=bool(camera), shadows=shadows, renderer=renderer
    )
    if entry is None:
        idle = options.changed("noise", "precision", "weights")
        flags += unused(idle, "actions are random without --policy")
    else:
        flags += unused_by_models(options, [])
    returns = returns_of(recording.episodes)
    return collect_json(file, play_env.task.name, recording.policy, returns, flags)
