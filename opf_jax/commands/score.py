"""`opf score`: score one checkpoint, or one file of latents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opf_jax.architectures.own.adapter import Load, ModelArgument
from opf_jax.architectures.refs import CheckpointRef, LatentsRef
from opf_jax.commands.keywords import with_architecture_options
from opf_jax.data.recording import Recording
from opf_jax.data.selection import Alignment, Resets
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath, existing_file
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.latents import LatentsScoring
from opf_jax.jobs.models import Models, built_in_loader
from opf_jax.jobs.options import Options, TaskArgument
from opf_jax.jobs.own_replay import own_replay, sampling
from opf_jax.jobs.scoring import Scoring
from opf_jax.jobs.unused import (
    READING_OPTIONS,
    those_set,
    unused,
    unused_by_models,
    unused_discount,
)
from opf_jax.kernel.choices import CONTROL_ANCHORS, AnchorCount, Precision, ProbeKind, Protocol
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import Functional
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.store.to_json import Json, score_json
from opf_jax.simulation.defaults import OWN_EPISODES


def _amended(scored: Scored, flags: Sequence[Flag], settings: Json) -> Scored:
    return replace(scored, flags=(*scored.flags, *flags), settings={**scored.settings, **settings})


def _of_latents(path: StrPath, options: Options, flags: list[Flag]) -> Json:
    file = existing_file(path)
    entry = LatentsRef(file.name, file, built_in_loader(Options()))
    scoring = LatentsScoring(None, options, file)
    scored = scoring.complete(entry, scoring.run(entry, SharedDevice()))
    return score_json(file.name, _amended(scored, flags + unused_discount(options, [scored]), {}))


def _own_episodes(entry: CheckpointRef, options: Options, count: int) -> Recording:
    from opf_jax.jobs.play_env import PlayEnv, unused_by_agents
    from opf_jax.simulation.play import record
    from opf_jax.simulation.simulator import Camera

    if not options.task:
        entry.load(None)  # A bad file, or a model that needs a task, is the more useful message.
        raise InputError(
            "Give --episodes FILE, or --task NAME to play episodes with the checkpoint."
        )
    play_env = PlayEnv.of([entry.training_env()], options, "to play")
    behaviour = play_env.behaviour(entry)
    assert behaviour.agent is not None
    camera = Camera(behaviour.agent.frame_size) if behaviour.agent.frame_size else None
    recording = record(play_env.task, count, options.seed, behaviour, camera)
    message = "It played these episodes itself; scores compare only on the same episodes."
    return replace(
        recording,
        flags=(Flag("own_episodes", message), *unused_by_agents(options, [behaviour.agent])),
    )


def _of_checkpoint(
    entry: CheckpointRef, episodes: StrPath | Episodes | Recording, options: Options
) -> Scored:
    scoring = Scoring(None, options, episodes)
    scored = scoring.complete(entry, scoring.run(entry, SharedDevice()))
    return _amended(scored, unused_by_models(options, [scored.settings["architecture"]]), {})


@with_architecture_options()
def score(
    checkpoint: Any = None,
    episodes: StrPath | Episodes | None = None,
    *,
    model: ModelArgument | None = None,
    load: Load | None = None,
    functionals: Sequence[Functional] = (),
    latents: StrPath | None = None,
    num_episodes: int = OWN_EPISODES,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    task: TaskArgument | None = None,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = CONTROL_ANCHORS,
    curve: bool = True,
    probe: ProbeKind | None = None,
    discount: float | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    **architecture_options: Any,
) -> Json:
    """Score a checkpoint on episodes, or score a file of latents.

    `make_plan` describes the keywords of the anchors and intervals, and `load_episodes` those of
    the episode file. `collect` describes those of playing.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
        episodes: A file of episodes, or `Episodes`. Without them, the checkpoint first plays some
            of `task`. Without a task either, a save is scored on some of its run's replay.
        model: A model of your own: a `WorldModel`, a `TorchWorldModel`, or the path of an adapter
            file that defines one.
        load: It maps a checkpoint's path to the first argument of the model's functions. The
            default is the adapter file's, or else `load_weights`.
        functionals: Your own functionals of the model's state.
        latents: A latents file, in place of both.
        num_episodes: How many episodes the checkpoint plays if it is given none.
        task: The task of a multitask model, of a dataset's episodes or of the simulator.
        discount: The γ of the Bellman residual. The default is the model's or the task's.
    """
    options = Options.from_arguments(locals())
    plays = checkpoint is not None and episodes is None and options.task is not None
    idle = [*those_set(num_episodes=num_episodes != OWN_EPISODES), *options.playing.changed()]
    flags = [] if plays else unused(idle, "no episodes are played")
    has_a_model = checkpoint is not None or model is not None or load is not None or functionals
    if latents is not None and episodes is None and not has_a_model:
        return _of_latents(latents, options, flags)
    if checkpoint is None or latents is not None:
        raise InputError("Give either a checkpoint with --episodes or --task, or --latents alone.")
    entry = Models(options, model, load, functionals).one(checkpoint)
    if episodes is None and not plays and (episodes := own_replay([entry])):
        options = sampling(options)
    if episodes is not None:
        scored = _of_checkpoint(entry, episodes, options)
        flags += unused_discount(options, [scored])
        return score_json(entry.name, _amended(scored, flags, {}))
    scored = _of_checkpoint(entry, _own_episodes(entry, options, num_episodes), options)
    flags += unused(options.changed(*READING_OPTIONS), "no episode file is read")
    return score_json(
        entry.name,
        _amended(scored, flags, {"num_episodes": num_episodes, **options.playing.settings()}),
    )
