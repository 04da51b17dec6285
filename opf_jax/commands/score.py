"""`opf score`: score one checkpoint, or one file of latents."""

from dataclasses import replace
from typing import Any

from opf_jax.architectures.refs import CheckpointRef, LatentsRef
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath, existing_file
from opf_jax.jobs.advice import scoring_advice
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.latents import score_latents, scoring_like
from opf_jax.jobs.models import Models, built_in_loader, users_imports, with_runs_replay
from opf_jax.jobs.score import SCORING, score_checkpoint, scoring_on
from opf_jax.jobs.unused import unused_by_agent, unused_by_models, unused_discount
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options, names_for, unused
from opf_jax.progress import as_one
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.store.to_json import Json, score_json
from opf_jax.signatures import command

_PLAYING = ("num_episodes", *names_for("agent"))


def _flags_without_playing(options: Options, scored: Scored) -> list[Flag]:
    flags = unused(options.changed(*_PLAYING), "no episodes are played")
    return flags + unused_discount(options, [scored])


def _of_latents(path: StrPath, options: Options) -> Json:
    file = existing_file(path)
    ref = LatentsRef(file.name, file, built_in_loader(Options()))
    scored = score_latents(scoring_like(file, options), ref, Cache(), SharedDevice())
    flags = _flags_without_playing(options, scored)
    return score_json(ref.name, replace(scored, flags=(*scored.flags, *flags)))


def _played_by(ref: CheckpointRef, options: Options) -> Recording:
    from opf_jax.jobs.play import PlayEnv  # Most scores need no simulator.
    from opf_jax.jobs.resizing import for_frames

    if not options.task:
        ref.load(None)  # A bad file, or a model that needs a task, is the more useful message.
        raise InputError(
            "Give --episodes FILE, or --task NAME to play episodes with the checkpoint."
        )
    play_env = PlayEnv.of([ref], options, "to play")
    agent = play_env.agent(ref)
    _, of_frames = for_frames(play_env, agent.frame_size)
    recording = play_env.record(agent, options.num_episodes, agent.frame_size)
    message = "It played these episodes itself; scores compare only on the same episodes."
    flags = (Flag("own_episodes", message), *unused_by_agent(options, agent), *of_frames)
    return replace(recording, flags=flags)


def _of_checkpoint(ref: CheckpointRef, options: Options) -> Json:
    if options.task is None:
        options = with_runs_replay(options, [ref])
    episodes = _played_by(ref, options) if options.episodes is None else options.episodes
    scoring = scoring_on(episodes, options)
    assert scoring.recording is not None
    with as_one(SCORING, scoring_advice(options, scoring.recording)):
        scored = score_checkpoint(scoring, ref, Cache(), SharedDevice())
    flags = unused_by_models(options, [scored.settings["architecture"]])
    if options.episodes is None:
        flags += unused(options.changed(*names_for("reading")), "no episode file is read")
        scored = replace(scored, settings={**scored.settings, **options.settings(*_PLAYING)})
    else:
        flags += _flags_without_playing(options, scored)
    return score_json(ref.name, replace(scored, flags=(*scored.flags, *flags)))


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
    has_a_model = checkpoint is not None or options.changed("model", "load", "functionals")
    if options.latents is not None and episodes is None and not has_a_model:
        return _of_latents(options.latents, options)
    if checkpoint is None or options.latents is not None:
        raise InputError("Give either a checkpoint with --episodes or --task, or --latents alone.")
    with users_imports(options):
        return _of_checkpoint(Models(options).one(checkpoint), options)
