"""An explanation's JSON. Errors are RMS, in SDs of the real observable."""

import base64
import io

import numpy as np
from PIL import Image

from opf_jax.explanation.fields import Field
from opf_jax.explanation.measure import NOT_HELD, Measured, Moment, Observable, rms
from opf_jax.results.store.to_json import Json, plain

_PANELS = 4
_MOST_FRAMES = 9  # in a strip
_CLEARLY = 0.99  # To beat another error, one must be below this share of it.
_STEADY_FROM = 0.75  # the bias's share of the squared error


def _stops_beating(steps: np.ndarray, error: np.ndarray, no_change: np.ndarray) -> Json:
    """Return the first step at which an error is below the other, and the next at which not."""
    beats = error < _CLEARLY * no_change
    if not beats.any():
        return {"beats_from": None, "stops_at": steps[0]}
    losses = steps[~beats & (steps > steps[beats][0])]
    return {"beats_from": steps[beats][0], "stops_at": losses[0] if len(losses) else None}


def _observables(measured: Measured) -> list[Json]:
    misses, steps, curves = measured.misses, measured.curve_steps, measured.curves
    assert steps is not None
    assert curves is not None
    errors, latent, dynamics = (rms(x, axis=0) for x in misses[1:])
    biases = misses.signed.mean(0, np.float64)
    imagined, no_change = (rms(x, axis=0) for x in curves)
    rows = []
    for index in np.argsort(-errors, kind="stable"):
        observable, error, bias = measured.observables[index], errors[index], biases[index]
        rows.append(
            {
                "name": observable.name,
                "label": observable.label,
                "read_by": observable.source,
                "sd": observable.sd,
                "error": error,
                "latent": latent[index],
                "dynamics": dynamics[index],
                "cause": "latent" if latent[index] > dynamics[index] else "dynamics",
                "bias": bias,
                "scatter": np.sqrt(np.maximum(error**2 - bias**2, 0)),
                "pattern": "bias" if bias**2 > _STEADY_FROM * error**2 else "scatter",
                **_stops_beating(steps, imagined[:, index], no_change[:, index]),
            }
        )
    return rows


def _trust(measured: Measured) -> Json:
    steps, curves = measured.curve_steps, measured.curves
    assert steps is not None
    assert curves is not None
    error, no_change = (rms(squares.mean(0, np.float64), axis=1) for squares in curves)
    return {
        **_stops_beating(steps, error, no_change),
        "like_average_at": steps[error >= 1][0] if (error >= 1).any() else None,
        "anchors": len(curves.imagined),
        "steps": steps,
        "error": error,
        "no_change": no_change,
    }


def _where(measured: Measured) -> Json | None:
    if measured.where is None:
        return None
    observable, finding = measured.where
    variable, low, high, is_between = finding.condition
    return {
        "observable": observable,
        "variable": variable,
        "label": measured.fields.label(variable),
        "low": low,
        "high": high,
        "between": is_between,
        "ratio": finding.ratio,
        "share": finding.share,
        "p_value": finding.p_value,
        "capped": finding.is_capped,
        "edges": finding.edges,
        "errors": finding.errors,
    }


def overall_json(measured: Measured) -> Json:
    """Return what holds for all of a checkpoint's rollouts."""
    with np.errstate(all="ignore"):  # A diverged rollout has an infinite error.
        overall = {
            "error": rms(measured.misses.squared),
            "latent": rms(measured.misses.latent),
            "dynamics": rms(measured.misses.dynamics),
            "anchors": len(measured.misses.squared),
            "observables": _observables(measured),
            "constant": measured.constant,
            "where": _where(measured),
            "trust": _trust(measured),
        }
    return plain(overall)


def _errors_at(
    measured: Measured, moment: Moment, horizon: int, kind: str = "imagined"
) -> dict[str, float]:
    """Return each observable's error on one kind of path, at the end of the first horizon."""
    errors, (end,) = {}, np.flatnonzero(moment.steps == horizon)
    for name, _, field, entry, _ in measured.observables:
        real, read = moment.paths[field].real, getattr(moment.paths[field], kind)
        gap = (read[end, entry].astype(np.float64) - real[end, entry]) / field.sd[entry]
        errors[name] = float(np.nan_to_num(rms(gap**2), nan=np.inf, posinf=np.inf))
    return errors


def _line(moment: Moment, observable: Observable, kind: str) -> np.ndarray:
    return getattr(moment.paths[observable.field], kind)[:, observable.entry, 0]


def _png(picture: np.ndarray) -> str | None:
    """Return a picture whose values run from 0 to 1 as a PNG in base 64."""
    if np.isnan(picture).any():
        return None
    pixels, stream = (picture.clip(0, 1) * 255).round().astype(np.uint8), io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(stream, "png")
    return base64.b64encode(stream.getvalue()).decode()


def _frames(moment: Moment, field: Field, steps: np.ndarray) -> Json:
    """Return the rows of a strip. In a difference, white is none and red is the largest."""
    rows = np.searchsorted(moment.steps, steps)
    real, seen, imagined = ([field.as_picture(x) for x in y[rows]] for y in moment.paths[field])
    gaps = [abs(x - y).max(-1, keepdims=True) for x, y in zip(real, imagined, strict=True)]
    differences = [1 - np.sqrt(gap.clip(0, 1)) * np.array([0.25, 1, 1]) for gap in gaps]
    pictures = {"real": real, "seen": seen, "imagined": imagined, "difference": differences}
    return {kind: list(map(_png, row)) for kind, row in pictures.items()}


def _strip_steps(moment: Moment, field: Field, horizon: int) -> np.ndarray:
    """Choose a few steps that have an imagined frame: each horizon's end, and some early ones."""
    steps = moment.steps[(moment.steps > 0) & ~np.isnan(moment.paths[field].imagined[:, 0, 0])]
    ends = moment.steps[(moment.steps >= 0) & (moment.steps % horizon == 0)]
    early = steps[steps < horizon]
    return np.union1d(ends, early[:: 1 + len(early) // (_MOST_FRAMES - len(ends) + 1)])


def _drawn(measured: Measured, errors: dict[str, float]) -> list[Observable]:
    """Choose a moment's worst observables, and the checkpoint's worst among the others."""
    overall = dict(zip(errors, rms(measured.misses.squared, axis=0), strict=True))
    numeric = [x for x in measured.observables if x.field.kind != "image"]
    here = sorted(numeric, key=lambda x: -errors[x.name])[: _PANELS - 1]
    return list(dict.fromkeys(here + sorted(numeric, key=lambda x: -overall[x.name])))[:_PANELS]


def moment_json(
    measured: Measured,
    number: int,
    episodes: list[int],
    horizon: int,
    against: Measured | None = None,
) -> Json:
    """Return one moment, with its paths and its strips of frames."""
    moment = measured.moments[number]
    errors = _errors_at(measured, moment, horizon)
    latent = _errors_at(measured, moment, horizon, "seen")
    worst = max(errors, key=errors.__getitem__)
    is_held = dict(zip(errors, rms(measured.misses.latent, axis=0) < NOT_HELD, strict=True))
    paths = [
        {
            "name": observable.name,
            "label": observable.label,
            "sd": observable.sd,
            "error": errors[observable.name],
            **{kind: _line(moment, observable, kind) for kind in ("real", "seen", "imagined")},
        }
        for observable in _drawn(measured, errors)
    ]
    strips = []
    for field in measured.fields.images:
        steps = _strip_steps(moment, field, horizon)
        about = {"name": field.key, "read_by": measured.sources[field], "steps": steps}
        strips.append(about | _frames(moment, field, steps))
    result = {
        "episode": episodes[moment.start.episode],
        "step": moment.start.time,
        "error": rms(np.square(list(errors.values()))),
        "worst": {
            "name": worst,
            "error": errors[worst],
            "latent": latent[worst],
            "is_held": is_held[worst],
        },
        "steps": moment.steps,
        "paths": paths,
        "strips": strips,
    }
    if against is not None:
        _add_other(result, against, against.moments[number], list(errors), horizon)
    return plain(result)


def _add_other(
    result: Json, other: Measured, moment: Moment, names: list[str], horizon: int
) -> None:
    """Put another checkpoint's rollout from the same start beside the first one's."""
    errors, by_name = _errors_at(other, moment, horizon), {x.name: x for x in other.observables}
    has_all = errors.keys() >= set(names)
    result["against_error"] = rms(np.square([errors[x] for x in names])) if has_all else None
    for path in result["paths"]:
        if path["name"] in by_name:
            path["against"] = _line(moment, by_name[path["name"]], "imagined")
    for strip in result["strips"]:
        for field in (field for field in other.fields.images if field.key == strip["name"]):
            strip["against"] = _frames(moment, field, strip["steps"])["imagined"]
            strip["against_read_by"] = other.sources[field]
