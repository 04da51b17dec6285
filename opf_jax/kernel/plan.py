"""The plan: all that an evaluation needs which depends on neither the model nor its parameters."""

from dataclasses import dataclass, field, fields
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.bootstrap import draw_counts
from opf_jax.kernel.episodes import Episodes

PROTOCOLS = ("episode", "paper")
PROBES = ("ridge", "mlp")
PRECISIONS = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "bfloat16"}
MIN_EPISODES = 4
MIN_ANCHORS = 4


def _static() -> Any:
    return field(metadata={"static": True})


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Anchors, split and resamples, from `make_plan`. A pytree, so pass it into `jit`.

    Its fields are the kernel's own business. A frame is numbered `episode · (T+1) + t`, and a row
    is a position in `frames`.
    """

    frames: jax.Array  # [F], every frame that is needed; the first `scored` need functionals
    fit: jax.Array  # [N_fit], rows of the fit anchors' targets; the first `training` train probes
    path: jax.Array  # [N, k+1] rows of the evaluation anchors' frames; [N, 2] without controls
    unit: jax.Array  # [N], the unit of resampling of each evaluation anchor
    unit_episode: jax.Array  # [U], each unit's position in `episodes`
    episodes: jax.Array  # [M], the episodes that have evaluation anchors
    other: jax.Array  # [N], another evaluation anchor, whose actions are the shuffled ones
    counts: jax.Array  # [R, U]
    length: jax.Array  # [E]
    key: jax.Array  # for the MLP probe
    scored: int = _static()
    training: int = _static()
    steps: int = _static()
    horizon: int = _static()
    protocol: str = _static()
    controls: bool = _static()
    probe: str | None = _static()
    chunk: int = _static()
    precision: str = _static()


jax.tree_util.register_dataclass(
    Plan,
    data_fields=[f.name for f in fields(Plan) if not f.metadata],
    meta_fields=[f.name for f in fields(Plan) if f.metadata],
)


def anchor_frames(episodes: Episodes, horizon: int, stride: int = 1) -> np.ndarray:
    """The start frame of every anchor, episode by episode."""
    if horizon < 1 or stride < 1:
        raise InputError(f"horizon and stride must be at least 1, not {horizon} and {stride}.")
    lengths, steps = episodes.lengths(), episodes.shape[1]
    if lengths.max(initial=0) < horizon:
        raise InputError(
            f"The episodes are shorter than the horizon: the longest has {lengths.max(initial=0)} "
            f"steps and the horizon is {horizon}. Lower --horizon or use longer episodes."
        )
    times = np.arange(0, steps, stride)
    episode, index = np.nonzero(times[None] + horizon <= lengths[:, None])
    return episode * (steps + 1) + times[index]


def _split(units: np.ndarray, seed: int) -> tuple[np.ndarray, int, np.ndarray]:
    """The fit anchors, how many of them train a probe, and the evaluation anchors.

    Both lists follow the permutation of the units, as `p[:n//2]` and `p[n//2:]` do.
    """
    count = units.max() + 1
    place = np.argsort(np.random.default_rng(seed).permutation(count))[units]
    order = np.argsort(place, kind="stable")
    fit, training = (int((place < n).sum()) for n in (count // 2, count // 2 * 4 // 5))
    return order[:fit], training, order[fit:]


def make_plan(
    episodes: Episodes,
    *,
    horizon: int = 5,
    stride: int = 1,
    protocol: str = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    probe: str | None = None,
    chunk: int = 512,
    precision: str = "float32",
    groups: Any = None,
) -> Plan:
    """Choose the anchors, the split and the resamples, once and on the host.

    Only the episodes' shape and lengths are read. Models evaluated with one plan are paired.

    Args:
        episodes: what will be evaluated on, or episodes of the same shape and lengths.
        horizon: rows of data between an anchor's start and its target.
        stride: rows between one anchor and the next.
        protocol: "episode" splits and resamples episodes; "paper" does so with anchors. With
            fewer than four episodes, "episode" splits anchors and gives no interval.
        seed: of the split, the resamples and the shuffled actions.
        resamples: of the bootstrap; 0 gives no interval.
        controls: whether to add persistence, shuffled actions, logged reward and the curve.
        probe: "ridge" or "mlp" adds the metrics on shared observables.
        chunk: the most anchors or frames that go through a network at once.
        precision: of the networks' products on accelerators: "float32", "tf32" or "bfloat16".
        groups: a label [E] for each episode, where several are pieces of one real episode.
    """
    for name, value, allowed in (
        ("protocol", protocol, PROTOCOLS),
        ("probe", probe, (None, *PROBES)),
        ("precision", precision, tuple(PRECISIONS)),
    ):
        if value not in allowed:
            raise InputError(f"{name} must be one of {allowed}, not {value!r}.")
    if chunk < 1 or seed < 0:
        raise InputError(f"chunk must be positive and seed not negative; got {chunk} and {seed}.")
    count, steps = episodes.shape
    starts = anchor_frames(episodes, horizon, stride)
    if len(starts) < MIN_ANCHORS:
        raise InputError(
            f"The episodes give {len(starts)} anchors, and a split needs at least {MIN_ANCHORS}. "
            "Lower --horizon or --stride, or use more episodes."
        )
    labels = np.arange(count) if groups is None else np.asarray(groups)
    episode = np.unique(labels, return_inverse=True)[1][starts // (steps + 1)]
    present, by_episode = np.unique(episode, return_inverse=True)
    enough = len(present) >= MIN_EPISODES
    units = by_episode if protocol == "episode" and enough else np.arange(len(starts))
    fit, training, evaluated = _split(units, seed)
    evaluated = np.sort(evaluated)

    path = starts[evaluated, None] + (np.arange(horizon + 1) if controls else [0, horizon])
    scored = np.unique(path if controls else path[:, -1])
    frames = np.r_[scored, np.setdiff1d(np.r_[path[:, 0], starts[fit] + horizon], scored)]
    row = np.zeros(count * (steps + 1), np.int32)
    row[frames] = np.arange(len(frames))

    _, first, unit = np.unique(units[evaluated], return_index=True, return_inverse=True)
    shown, unit_episode = np.unique(episode[evaluated][first], return_inverse=True)
    count_rng, shuffle_rng = np.random.default_rng(seed).spawn(2)
    cycle = shuffle_rng.permutation(len(evaluated))
    indices = {
        "frames": frames,
        "fit": row[starts[fit] + horizon],
        "path": row[path],
        "unit": unit,
        "unit_episode": unit_episode,
        "episodes": shown,
        "other": np.roll(cycle, 1)[np.argsort(cycle)],
        "length": episodes.lengths(),
    }
    arrays: dict[str, Any] = {name: x.astype(np.int32) for name, x in indices.items()}
    drawn = resamples if enough or protocol == "paper" else 0
    arrays["counts"] = draw_counts(count_rng, len(first), drawn)
    arrays["key"] = shuffle_rng.integers(1 << 32, size=2, dtype=np.uint32)
    return Plan(
        **jax.device_put(arrays),
        scored=len(scored),
        training=training,
        steps=steps,
        horizon=horizon,
        protocol=protocol,
        controls=controls,
        probe=probe,
        chunk=chunk,
        precision=precision,
    )
