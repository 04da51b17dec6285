"""Explain a checkpoint: in full, or by its worst moment for a sweep's page."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.own.loader import ARCHITECTURE as OWN
from opf_jax.architectures.refs import CheckpointRef, MemoryRef
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.explanation.measure import Measured, Request, measure
from opf_jax.explanation.summary import moment_json, overall_json
from opf_jax.explanation.words import findings, moment_sentence
from opf_jax.files.paths import is_path
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.models import Models
from opf_jax.jobs.running import device_name
from opf_jax.jobs.score import Scoring
from opf_jax.jobs.unused import unused_by_models
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import stack
from opf_jax.options import Options, names_for, rows_of, spelled, unused
from opf_jax.results.store.folder import PLAYED
from opf_jax.results.store.to_json import Json, flags_json, plain
from opf_jax.version import __version__

FORMAT = 1
_MOMENT = "moment"  # its kind in a sweep's cache
_PATHS = ("checkpoint", "episodes")  # These settings may change while a score stays the same.


def checkpoints_of(checkpoint: Any, options: Options) -> tuple[CheckpointRef, CheckpointRef | None]:
    """Find a checkpoint and any to hold it against. Of two, either may be a built-in model."""
    models = Models(options)
    if options.against is None:
        return models.one(checkpoint), None
    ref, against = (models.one(given, mixed=True) for given in (checkpoint, options.against))
    if against.name == ref.name:  # Such as the same step of two runs.
        against = replace(against, name=f"{against.name} (against)")
    return ref, against


def _measure(
    ref: CheckpointRef,
    checkpoint: Checkpoint,
    recording: Recording,
    options: Options,
    *,
    at: FrameIndex | None = None,
    is_brief: bool = False,
) -> Measured:
    given = {name: getattr(options, name) for name in Request._fields if name != "is_brief"}
    with SharedDevice().running_model(ref, checkpoint.model):
        return measure(checkpoint, recording, Request(**given, is_brief=is_brief), at)


def _with_sentence(moment: Json, horizon: int) -> Json:
    return moment | {"sentence": moment_sentence(moment, horizon)}


def explanation_of(
    ref: CheckpointRef, against: CheckpointRef | None, recording: Recording, options: Options
) -> Json:
    """Return a checkpoint's explanation. Another is loaded only when the first is done with."""
    checkpoint = ref.load(recording)
    measured = _measure(ref, checkpoint, recording, options)
    flags = [*recording.flags, *checkpoint.flags, *measured.flags]
    architectures = [checkpoint.settings["architecture"]]
    settings = {
        **options.settings(
            *(x for x in names_for("model", "plan", "reading") if x in rows_of("explain"))
        ),
        "stride": measured.stride,
        "checkpoint": ref.location,
        "episodes": recording.name,
        "architecture": architectures[0],
        "device": device_name(checkpoint),
        "version": __version__,
    }
    other, other_json = None, None
    if against is not None:
        del checkpoint
        checkpoint = against.load(recording)
        starts = stack([moment.start for moment in measured.moments])
        other = _measure(against, checkpoint, recording, options, at=starts)
        other_json = {"name": against.name, **overall_json(other)}
        settings["against"] = against.location
        architectures.append(checkpoint.settings["architecture"])
        its_flags = [flag for flag in (*checkpoint.flags, *other.flags) if flag not in flags]
        flags += [
            flag._replace(message=f"For {against.name}: {flag.message}") for flag in its_flags
        ]
    flags += unused_by_models(options, architectures)
    flags += unused(options.changed("discount"), "an explanation sums no rewards over time")

    numbers, horizon = list(recording.numbers), options.horizon
    *worst, typical = (
        _with_sentence(moment_json(measured, number, numbers, horizon, other), horizon)
        for number in range(len(measured.moments))
    )
    result = {
        "format": FORMAT,
        "name": ref.name,
        **overall_json(measured),
        "moments": sorted(worst, key=lambda x: (x["error"] is not None, -(x["error"] or 0))),
        "typical": typical,
        "against": other_json,
        "flags": flags_json(flags),
        "settings": plain(settings),
    }
    return result | {"findings": findings(result)}


def _command(ref: CheckpointRef, options: Options, folder: Path) -> str:
    """Spell the command that explains a sweep's checkpoint, or Python's if it needs objects."""
    if options.episodes is None:
        options = replace(options.without_reading(), episodes=folder / PLAYED)
    names = [name for name in rows_of("explain") if name not in ("against", "out", "discount")]
    given = {name: getattr(options, name) for name in options.changed(*names)}
    if options.obs_keys:
        given["obs_keys"] = ",".join(options.obs_keys)
    is_typed = all(is_path(value) or isinstance(value, int) for value in given.values())
    if isinstance(ref, MemoryRef) or options.environment or not is_typed:
        keywords = "".join(f"{name}=..., " for name in given)
        return f"opf.explain(checkpoint, {keywords}out={str(folder)!r})"
    arguments = [word for name, value in given.items() for word in (spelled([name]), str(value))]
    return shlex.join(["opf", "explain", ref.location, *arguments, "--out", str(folder)])


def _best(results: Json) -> Json | None:
    return next((row for row in results["checkpoints"] if row["name"] == results["best"]), None)


def _key(best: Json) -> Json:
    """Return what decides a checkpoint's worst moment, from its row in a sweep's results alone."""
    settings = {name: value for name, value in best["settings"].items() if name not in _PATHS}
    return {"settings": settings, "full_f": best["metrics"]["full_f"]["value"]}


def kept_worst_moment(folder: Path, results: Json) -> Json | None:
    """Return what a sweep into this folder has kept of the best checkpoint's worst moment."""
    best = _best(results)
    kept = best and "settings" in best and Cache(folder / "parts").read(_MOMENT, _key(best))
    return kept.json if kept else None


def _find_worst_moment(ref: CheckpointRef, best: Json, scoring: Scoring, cache: Cache) -> Json:
    recording, options = scoring.recording, scoring.options
    assert recording is not None
    turn = begin_turn(ref, cache, partial(ref.open, recording))
    if turn.digest != best["settings"]["checkpoint_digest"]:
        raise InputError(f"{ref.location}: it has changed since it was scored.")
    with turn.loaded() as checkpoint:
        measured = _measure(ref, checkpoint, recording, options, is_brief=True)
    moment = moment_json(measured, 0, list(recording.numbers), options.horizon)
    return _with_sentence(moment, options.horizon) | {"anchors": len(measured.misses.squared)}


def keep_worst_moment(
    refs: Sequence[CheckpointRef], scoring: Scoring, folder: Path, results: Json
) -> None:
    """Keep the best checkpoint's worst moment in a sweep's cache, with the command for the rest.

    A failure is kept in its place, and tried again by a rerun. An array job runs no model on the
    host that submits it, so it keeps only the command.
    """
    best, cache = _best(results), Cache(folder / "parts")
    if best is None or "settings" not in best or scoring.recording is None:
        return
    ref = next(ref for ref in refs if ref.name == best["name"])
    before = kept_worst_moment(folder, results)
    kept: Json = {"moment": before and before["moment"], "failure": None}
    if kept["moment"] is None and scoring.options.array is None:
        try:
            kept["moment"] = _find_worst_moment(ref, best, scoring, cache)
        except Exception as error:  # The sweep's page is worth more than this part of it.
            kept["failure"] = str(error) or repr(error)
    options = scoring.options
    if best["settings"]["architecture"] != OWN:  # A comparison may mix both kinds.
        options = replace(options, model=None, load=None)
    kept["command"] = _command(ref, options, folder)
    if kept != before:
        cache.write(_MOMENT, _key(best), CachedResult(kept))
