"""`opf score`: one checkpoint, or one file of latents."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

import opf_jax
from opf_jax.commands.collect import load_agent, record
from opf_jax.commands.flags import sample_flags
from opf_jax.commands.loading import load
from opf_jax.commands.options import PLANNING, READING, Options
from opf_jax.commands.scoring import Scorer, describe, naming
from opf_jax.control.workers import Camera
from opf_jax.errors import Flag, InputError
from opf_jax.formats.arrays import Npz, scalar
from opf_jax.formats.checkpoint import digest, locate
from opf_jax.formats.episodes import read_recording
from opf_jax.formats.files import StrPath, file_digest
from opf_jax.formats.latents import read_latents
from opf_jax.formats.recording import entry_names
from opf_jax.formats.results import Json, flag_list
from opf_jax.kernel.evaluate import evaluate
from opf_jax.kernel.latents import REPLAY, as_episodes
from opf_jax.kernel.plan import MIN_ANCHORS, make_plan
from opf_jax.kernel.scores import Scores
from opf_jax.models.tasks import DISCOUNT


def _without_model_controls(scores: Scores) -> Scores:
    """Stored predictions cannot be rerun with other actions or to other horizons."""
    kept = [name for name in scores.metrics if not name.startswith("shuffled_actions.")]
    return scores._replace(
        metrics={name: scores.metrics[name] for name in kept}, resampled={}, curve={}, alignment={}
    )


def _score_latents(path: StrPath, options: Options) -> Json:
    file = Npz(path)
    arrays, flags = read_latents(file), []
    count, labels = len(arrays["target"]), arrays.get("episode")
    if count < MIN_ANCHORS:
        raise InputError(f"{file.path}: it has {count} anchors, and a split needs {MIN_ANCHORS}.")
    if options.stride != 1:
        raise InputError("--stride thins the anchors of episodes; give it to `opf export`.")
    if options.probe and "observables" not in arrays:
        raise InputError(f"{file.path}: --probe needs `observables` (anchors, K) in the file.")
    if labels is None:
        options = replace(options, protocol="paper")
        message = (
            "The file has no `episode`, so the protocol is `paper`, whose intervals are far too "
            "narrow when anchors come from the same episodes."
        )
        flags.append(Flag("paper_protocol", message))
    stored = scalar(file, "discount") if options.discount is None else options.discount
    discount = DISCOUNT if stored is None else stored
    options = replace(options, controls=options.controls and "start" in arrays, discount=discount)
    episodes, observables, names = as_episodes(arrays), None, tuple[str, ...]()
    if options.probe:
        observables = np.stack([arrays["observables"]] * 2, axis=1)
        names = entry_names({"observables": observables.shape[-1]})
        if "observable_names" in file and file["observable_names"].shape == (len(names),):
            names = tuple(map(str, file["observable_names"]))
    groups = np.zeros(count, int) if labels is None else labels
    with naming(file.path):
        plan = make_plan(episodes, **replace(options, horizon=1).pick(*PLANNING), groups=groups)
        scores = evaluate(REPLAY, None, episodes, plan, discount=discount, observables=observables)
        scores = _without_model_controls(jax.device_get(scores))
    numbers = np.unique(groups).tolist()
    result, found, _ = describe(scores, plan, numbers, names)
    if labels is not None:
        flags += sample_flags(len(plan.episodes), len(numbers), options.protocol)
    settings = options.pick(*PLANNING, "discount") | {
        "horizon": scalar(file, "horizon"),
        "version": opf_jax.__version__,
        "latents": str(file.path),
        "latents_digest": file_digest(file.path),
    }
    return (
        {"name": file.path.name}
        | result
        | {"flags": flag_list([*found, *flags]), "settings": settings}
    )


def score(
    checkpoint: StrPath | None = None,
    episodes: StrPath | None = None,
    *,
    latents: StrPath | None = None,
    num_episodes: int = 8,
    **options: Any,
) -> Json:
    """Score a checkpoint on episodes, or a file of `latents`, and return the score JSON.

    With `task` and no episodes, `num_episodes` are first played by the checkpoint's own planner.
    The other keywords are the flags of `opf score`, such as `horizon=5` or `controls=False`.
    """
    chosen = Options(**options)
    if latents is not None and checkpoint is None and episodes is None:
        return _score_latents(latents, chosen)
    if checkpoint is None or latents is not None:
        raise InputError("Give either a checkpoint with --episodes or --task, or --latents alone.")
    path, played = locate(checkpoint), {}
    if episodes is not None:
        recording = read_recording(episodes, **chosen.pick(*READING))
    elif chosen.task:
        agent = load_agent(path, chosen)
        camera = Camera() if agent.config.channels else None
        recording = record(chosen.task, num_episodes, chosen.seed, agent, camera=camera)
        message = "It played these episodes itself; scores compare only on the same episodes."
        recording = recording._replace(flags=(Flag("own_episodes", message),))
        played = {"num_episodes": num_episodes}
    else:
        load(path, chosen)  # a bad file or a missing task is the more useful message
        raise InputError(
            "Give --episodes FILE, or --task NAME to play episodes with the checkpoint."
        )
    scorer, loaded = Scorer(recording, chosen), load(path, chosen, recording)
    # One compiled program does the work, so there are no steps to count.
    with tqdm(bar_format=f"scoring {len(scorer.plan.unit):,} anchors…", disable=None, leave=False):
        result = scorer.part(loaded, digest(path), scorer.evaluate(loaded)).result
    return {"name": path.name} | result | {"settings": result["settings"] | played}
