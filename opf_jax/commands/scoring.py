"""Score models on one set of episodes with one plan, and describe the scores as JSON."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jax
import numpy as np

import opf_jax
from opf_jax.commands.flags import sample_flags, score_flags
from opf_jax.commands.frames import batch_size, encoded, frames_digest
from opf_jax.commands.loading import Loaded
from opf_jax.commands.options import PLANNING, Options
from opf_jax.errors import Flag, InputError
from opf_jax.formats.recording import Recording
from opf_jax.formats.results import FORMAT, Json, Part, estimate, flag_list, in_order, number
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.evaluate import evaluate
from opf_jax.kernel.functionals import HEADS
from opf_jax.kernel.model import PyTree, WorldModel
from opf_jax.kernel.plan import Plan, make_plan
from opf_jax.kernel.scores import Scores


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Name the file in the kernel's refusals, and the setting to lower when memory runs out."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except (RuntimeError, ValueError, MemoryError) as error:
        exhausted = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
        if not exhausted and not isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{source}: the device ran out of memory. Lower --chunk; if that is not enough, "
            "lower --max-episodes or --resamples."
        ) from error


def kernel_inputs(
    loaded: Loaded, params: PyTree, episodes: Episodes, frames: Any, options: Options
) -> tuple[WorldModel, Episodes]:
    """The model and episodes for the kernel: a pixel model has these frames encoded first."""
    if not loaded.model.reads_pixels:
        return loaded.model, episodes._replace(pixels=None)
    side = max(getattr(loaded.config, "image_size", 0), *episodes.pixels.shape[2:4])
    size = batch_size(side, options.chunk)
    return encoded(loaded.model, params, episodes, np.asarray(frames), size, options.precision)


def observable_names(recording: Recording) -> list[str]:
    return [*recording.obs_names, *(["reward"] if recording.episodes.reward is not None else [])]


def describe(
    scores: Scores, plan: Plan, numbers: Sequence[object], observables: Sequence[str]
) -> tuple[Json, list[Flag], dict[str, np.ndarray]]:
    """Scores on the host as JSON, their flags, and each metric's values [1+R]."""
    errors = {head: scores.functionals[head][0] for head in HEADS if head in scores.functionals}
    errors |= {f"pc_{i + 1}": error for i, error in enumerate(scores.functionals["geometry"])}
    result: Json = {
        "format": FORMAT,
        "metrics": {name: estimate(*scores.metrics[name]) for name in in_order(scores.metrics)},
        "functionals": {
            name: number(error) for name, error in errors.items() if np.isfinite(error)
        },
        "directions": int(np.isfinite(scores.functionals["geometry"]).sum()),
        "anchors": {"fit": len(plan.fit), "evaluated": len(plan.unit)},
        "episodes": {"number": [numbers[index] for index in scores.episodes]}
        | {n: number(x) for n, x in scores.episode_errors.items() if n in ("full_f", "shared_f")},
    }
    if scores.curve:
        steps = len(scores.curve["full_f"])
        horizons = [plan.horizon // steps * (step + 1) for step in range(steps)]
        result["curve"] = {"horizon": horizons} | {
            n: number(scores.curve[n]) for n in in_order(scores.curve)
        }
    arrays = {name: np.r_[scores.metrics[name].value, x] for name, x in scores.resampled.items()}
    if probes := scores.probes:
        columns = zip(
            observables, probes.r2, probes.strength, scores.functionals["probes"], strict=True
        )
        result["probes"] = {
            name: {"r2": number(r2), "lambda": number(strength), "error": number(error)}
            for name, r2, strength, error in columns
            if np.isfinite(error)
        }
        arrays["probes/r2"] = probes.r2
        arrays |= {f"probes/{prefix}squared": x for prefix, x in probes.squared_errors.items()}
    return result, score_flags(scores, numbers, plan.probe, observables), arrays


class Scorer:
    """The episodes, anchors, split and resamples that every model of a run shares."""

    def __init__(self, recording: Recording, options: Options) -> None:
        self.recording, self.options = recording, options
        with naming(recording.name):
            self.plan = make_plan(recording.episodes, **options.pick(*PLANNING))
        usable = int((recording.episodes.lengths() >= options.horizon).sum())
        self.flags = [
            *recording.flags,
            *sample_flags(len(self.plan.episodes), usable, options.protocol),
        ]
        if short := len(recording.numbers) - usable:
            self.flags.append(
                Flag("short_episodes", f"{short} episodes are shorter than the horizon and unused.")
            )
        self.settings = options.as_json() | {
            "version": opf_jax.__version__,
            "episodes": recording.name,
            "episodes_digest": recording.digest(),
        }
        self._placed: dict[Any, tuple[Episodes, Plan]] = {}

    @cached_property
    def frames_digest(self) -> str | None:
        episodes = self.recording.episodes
        return None if episodes.pixels is None else frames_digest(episodes)

    def _on(self, device: Any) -> tuple[Episodes, Plan]:
        if device not in self._placed:
            arrays = (self.recording.episodes._replace(pixels=None), self.plan)
            self._placed[device] = jax.device_put(arrays, device)
        return self._placed[device]

    def evaluate(self, loaded: Loaded, device: Any = None) -> Scores:
        """A model's scores, on the host."""
        with naming(loaded.path):
            params, (episodes, plan) = jax.device_put(loaded.params, device), self._on(device)
            episodes = episodes._replace(pixels=self.recording.episodes.pixels)
            model, episodes = kernel_inputs(loaded, params, episodes, plan.frames, self.options)
            return jax.device_get(evaluate(model, params, episodes, plan, discount=loaded.discount))

    def part(self, loaded: Loaded, digest: str, scores: Scores) -> Part:
        """The score JSON of a model whose checkpoint has this digest."""
        names = observable_names(self.recording)
        result, flags, arrays = describe(scores, self.plan, self.recording.numbers, names)
        settings = (
            self.settings
            | loaded.about
            | {"checkpoint": str(loaded.path), "checkpoint_digest": digest}
        )
        if loaded.model.reads_pixels:
            settings["frames_digest"] = self.frames_digest
        listed = flag_list([*flags, *loaded.flags, *self.flags])
        return Part(
            result | {"parameters": loaded.parameters, "flags": listed, "settings": settings},
            arrays,
        )
