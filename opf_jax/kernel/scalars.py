"""`scalars`: some scores as the flat numbers that a logger takes."""

from typing import Any

import jax

from opf_jax.kernel.scores import Scores

_WITH_CONTEXT = ("full_f", "shared_f", "custom_f")


def scalars(scores: Scores, prefix: str = "opf/") -> dict[str, Any]:
    """Flatten scores for W&B or TensorBoard, under keys such as "opf/full_f".

    Every metric of the model gets a key. `full_f` also gets "_low" and "_high" for its interval,
    and "_persistence" and "_shuffled_actions" for its controls, as do `shared_f` and `custom_f`.
    "ok" is 1 if there is a score. Outside `jit` the values are Python floats, or NumPy arrays if
    the scores are stacked.
    """
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(scores))
    scores = scores if is_traced else jax.device_get(scores)
    flat = {"ok": scores.status.ok.astype("float32")}
    for name, estimate in scores.metrics.items():
        control, _, metric = name.rpartition(".")
        if not control:
            flat[name] = estimate.value
        if metric not in _WITH_CONTEXT:
            continue
        if control:
            flat[f"{metric}_{control}"] = estimate.value
        elif scores.resampled[name].shape[-1] > 1:
            flat |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return {
        prefix + name: value if is_traced or value.ndim else float(value)
        for name, value in flat.items()
    }
