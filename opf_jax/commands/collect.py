"""`opf collect`: record episodes in a simulator."""

from opf_jax.architectures.own.loader import ARCHITECTURE
from opf_jax.data.episodes import stored_arrays
from opf_jax.errors import InputError
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.jobs.goals import GoalEnv
from opf_jax.jobs.models import Models, option_files, users_imports
from opf_jax.jobs.outputs import are_our_episodes, check_replaceable, input_files, replacing
from opf_jax.jobs.play import PlayEnv, returns_of
from opf_jax.jobs.resizing import for_frames
from opf_jax.jobs.unused import unused_by_agent, unused_by_models, unused_without_frames
from opf_jax.options import Options, TaskArgument, unused
from opf_jax.results.store.to_json import Json, collect_json
from opf_jax.signatures import command


@command
def collect(task: TaskArgument, out: StrPath, *, options: Options) -> Json:
    """Record episodes to `out`, and return their mean return with its standard error.

    With `goal_offset`, each episode is an attempt at a goal, and the return is a success rate.
    """
    file = writable_file(out)
    if options.policy is None and options.model is not None:
        raise InputError("--model describes the checkpoint that acts; give that with --policy.")
    with users_imports(options):
        refs = [] if options.policy is None else [Models(options).one(options.policy)]
        check_replaceable(file, input_files(refs, *option_files(options)), are_our_episodes)
        play_env = PlayEnv.of(refs, options, "to play")
        play_env = GoalEnv.on(play_env) if options.goal_offset else play_env
        agent = play_env.agent(refs[0]) if refs else None
        # A checkpoint that reads frames can be scored only on episodes that have them.
        frame_size = options.pixels or (agent.frame_size if agent else None)
        _, of_frames = for_frames(play_env, frame_size)
        recording = play_env.record(agent, options.num_episodes, frame_size)
        random = play_env.random_returns(options.num_episodes) if agent else []
    with replacing(file, is_ours=are_our_episodes):
        write_npz(file, stored_arrays(recording))
    flags = [*recording.flags, *unused_by_agent(options, agent), *of_frames]
    flags += [] if frame_size else unused_without_frames(options)
    if agent is None:
        given = options.changed("noise", "precision", "weights")
        flags += unused(given, "actions are random without --policy")
    else:
        flags += unused_by_models(options, [ARCHITECTURE] if options.model else [])
    returns = returns_of(recording.episodes)
    flags += play_env.ending_flags(returns, recording.episodes.length)
    return collect_json(file, play_env.task.name, recording.policy, returns, flags, random)
