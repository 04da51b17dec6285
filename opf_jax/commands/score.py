"""`opf score`: score one checkpoint, or one file of latents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opf_jax.architectures.refs import CheckpointRef, LatentsRef
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath, existing_file
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.latents import LatentsScoring
from opf_jax.jobs.models import Models, built_in_loader
from opf_jax.jobs.options import for_jobs
from opf_jax.jobs.own_replay import own_replay, sampling
from opf_jax.jobs.scoring import Scoring
from opf_jax.jobs.unused import (
    READING_OPTIONS,
    unused,
    unused_by_models,
    unused_discount,
)
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options, names_for
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.store.to_json import Json, score_json
from opf_jax.signatures import command


def _amended(scored: Scored, flags: Sequence[Flag], settings: Json) -> Scored:
    return replace(scored, flags=(*scored.flags, *flags), settings={**scored.settings, **settings})


def _of_latents(path: StrPath, options: Options, flags: list[Flag]) -> Json:
    file = existing_file(path)
    entry = LatentsRef(file.name, file, built_in_loader(for_jobs(Options())))
    scoring = LatentsScoring(None, for_jobs(options), file)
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
    play_env = PlayEnv.of([entry.training_env()], for_jobs(options), "to play")
    behaviour = play_env.behaviour(entry)
    assert behaviour.agent is not None
    camera = Camera(behaviour.agent.frame_size) if behaviour.agent.frame_size else None
    recording = record(play_env.task, count, options.seed, behaviour, camera)
    message = "It played these episodes itself; scores compare only on the same episodes."
    return replace(
        recording,
        flags=(
            Flag("own_episodes", message),
            *unused_by_agents(for_jobs(options), [behaviour.agent]),
        ),
    )


def _of_checkpoint(
    entry: CheckpointRef, episodes: StrPath | Episodes | Recording, options: Options
) -> Scored:
    scoring = Scoring(None, for_jobs(options), episodes)
    scored = scoring.complete(entry, scoring.run(entry, SharedDevice()))
    return _amended(scored, unused_by_models(options, [scored.settings["architecture"]]), {})


@command
def score(
    checkpoint: Any = None, episodes: StrPath | Episodes | None = None, *, options: Options
) -> Json:
    """Score a checkpoint on episodes, or score a file of latents.

    Without `episodes`, the checkpoint first plays some of `task`. Without a task either, a save is
    scored on some of its run's replay.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
    """
    options = for_jobs(options)
    model, load, functionals = options.model, options.load, options.functionals
    latents, num_episodes = options.latents, options.num_episodes
    plays = checkpoint is not None and episodes is None and options.task is not None
    idle = options.changed("num_episodes", *names_for("agent"))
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
