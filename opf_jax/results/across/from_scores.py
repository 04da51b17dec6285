"""Results from the `Scores` that a program has computed itself, as in a training loop."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import steps_in_names
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.kernel.scores import Scores, actual_design
from opf_jax.results.across.conclude import Run
from opf_jax.results.records.checkpoint import CheckpointResult, Scored
from opf_jax.results.records.summarise import summarise
from opf_jax.results.words.flags import data_flags, described, on_host
from opf_jax.version import __version__


def _resamples(scores: Scores) -> int:
    return len(scores.resampled["full_f"])


def _settings(scores: Scores) -> dict[str, Any]:
    design = actual_design(scores)
    return {
        "horizon": design.horizon,
        "protocol": design.protocol,
        "resamples": _resamples(scores),
        "controls": "persistence.full_f" in scores.metrics,
        "probe": design.probe,
        "samples": design.samples if "crps_f" in scores.metrics else None,
        "version": __version__,
    }


def _scored(scores: Scores) -> Scored:
    scored = summarise(scores, described(scores))
    design = actual_design(scores)
    has_interval = design.protocol == "paper" or design.usable_episodes >= MIN_EPISODES
    return replace(
        scored,
        samples=scored.samples if has_interval else {},
        all_episodes=scored.all_episodes if has_interval else {},
        flags=(*scored.flags, *data_flags(scores)),
        settings=_settings(scores),
    )


def _pairing_flags(named: Mapping[str, Scores]) -> list[Flag]:
    def data_of(scores: Scores) -> tuple[Any, ...]:
        fingerprint = int(scores.sample.fingerprint) if scores.sample else None
        # A model that samples may take fewer of the same anchors.
        return fingerprint, replace(actual_design(scores), samples=None, evaluated_anchors=0)

    (first, reference), *_ = named.items()
    others = [name for name, scores in named.items() if data_of(scores) != data_of(reference)]
    if not others:
        return []
    message = (
        f"{listed(others, 3)} had other episodes or anchors than {first}. Scores compare only on "
        "the same ones, so there is no verdict; score them all on one held-out set."
    )
    return [Flag("different_episodes", message)]


def from_scores(given: Mapping[Any, Scores]) -> tuple[list[CheckpointResult], Run]:
    """Describe some named scores as a sweep's checkpoints. A whole number as a name is a step."""
    named = {str(name): on_host(scores, f"The scores of {name}") for name, scores in given.items()}
    if not named or len(named) < len(given):
        raise InputError("Give at least one Scores, each under a name of its own.")
    (first, settings), *rest = ((name, _settings(scores)) for name, scores in named.items())
    for name, other in rest:
        for key in ("horizon", "protocol", "resamples"):
            if other[key] != settings[key]:
                raise InputError(
                    f"{name} has the {key} {other[key]}, but {first} has {settings[key]}; "
                    "score them alike."
                )
    steps = steps_in_names(list(named))
    checkpoints = [
        CheckpointResult(
            name=name,
            step=steps[name],
            scored=_scored(scores),
        )
        for name, scores in named.items()
    ]
    units = named[first].units
    run = Run(
        metric="full_f",
        units=units and max(units, 2),
        flags=_pairing_flags(named),
        settings=settings,
    )
    return checkpoints, run
