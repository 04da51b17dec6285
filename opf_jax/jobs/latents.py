"""Score the predictions that are stored in a latents file."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from opf_jax.architectures.registry import architecture_options
from opf_jax.data.latents import Latents
from opf_jax.data.tasks import DISCOUNT
from opf_jax.errors import Flag, InputError
from opf_jax.jobs.blame import blamed_on
from opf_jax.jobs.options import Options
from opf_jax.jobs.unused import READING_OPTIONS, unused
from opf_jax.kernel.evaluate import evaluate
from opf_jax.kernel.latents import REPLAY, as_episodes
from opf_jax.kernel.plan import MIN_ANCHORS, make_plan
from opf_jax.results.flags import design_flags
from opf_jax.results.records import Scored
from opf_jax.results.summarise import summarise


def unused_by_latents(options: Options, latents: Latents) -> list[Flag]:
    """Flag the options that are about models and episodes, of which a latents file has neither."""
    idle = options.changed("task", "precision", *READING_OPTIONS, *architecture_options())
    if options.horizon != latents.horizon:
        idle += options.changed("horizon")
    return unused(idle, "a latents file holds finished predictions")


def _check(path: Path, latents: Latents, options: Options) -> None:
    if latents.num_anchors < MIN_ANCHORS:
        raise InputError(
            f"{path}: it has {latents.num_anchors} anchors, and a split needs {MIN_ANCHORS}."
        )
    if options.stride != 1:
        raise InputError("--stride thins the anchors of episodes; give it to `opf export`.")
    if options.probe and latents.observables is None:
        raise InputError(f"{path}: --probe needs `observables` (anchors, K) in the file.")


def score_latents(path: Path, latents: Latents, options: Options) -> Scored:
    _check(path, latents, options)
    discounts = (options.discount, latents.discount, DISCOUNT)
    discount = next(own for own in discounts if own is not None)
    options = replace(
        options,
        protocol="paper" if latents.episode is None else options.protocol,
        controls=options.controls and "start" in latents.arrays,
    )
    episodes = as_episodes(latents.arrays)
    labels = np.zeros(latents.num_anchors, int) if latents.episode is None else latents.episode
    observables = None
    if options.probe and latents.observables is not None:
        observables = np.stack([latents.observables] * 2, axis=1)
    with blamed_on(path):
        plan = make_plan(episodes, **replace(options, horizon=1).plan_keywords(), groups=labels)
        # Stored predictions cannot be rerun, which leaves persistence as the only control.
        plan = replace(plan, controlled=None)
        scores = evaluate(REPLAY, None, episodes, plan, discount=discount, observables=observables)
        scores = jax.device_get(scores)
    scored = summarise(scores, np.unique(labels).tolist(), latents.observable_names)
    if latents.episode is None:
        message = (
            "The file has no `episode`, so the protocol is `paper`, whose intervals are far too "
            "narrow when anchors come from the same episodes."
        )
        flags = [Flag("paper_protocol", message)]
    else:
        flags = design_flags(scores.design, len(scores.episodes))
    settings = options.plan_keywords() | {"horizon": latents.horizon, "discount": discount}
    return replace(scored, flags=(*scored.flags, *flags), settings=settings)
