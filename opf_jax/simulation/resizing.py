"""Bring a Gymnasium environment's frames to a model's size. This loads no JAX.

The filter matters: a small encoder can take frames that were shrunk in another way than its
training frames for those of other states.
"""

import numpy as np

from opf_jax.simulation.defaults import FILTERS

USUAL_FILTER = "bilinear"
_CLEARLY_NEARER = 0.5  # the most that a filter's difference may be, over the next best one's


def resized(frame: np.ndarray, size: int, name: str) -> np.ndarray:
    """Return an RGB frame as [size, size, 3], by one of the `FILTERS`."""
    from PIL import Image

    return np.asarray(Image.fromarray(frame).resize((size, size), Image.Resampling[FILTERS[name]]))


def filter_of(recorded: np.ndarray, drawn: np.ndarray) -> str | None:
    """Find the filter that made some frames [N, size, size, 3], if one clearly did.

    `drawn` is a frame of the same task at full size. What stands still in both tells the filter.
    """

    def difference(name: str) -> float:
        candidate = resized(drawn, recorded.shape[1], name).astype(np.float32)
        return np.abs(recorded - candidate).mean((1, 2, 3)).min()

    differences = {name: difference(name) for name in FILTERS}
    best, second, *_ = sorted(FILTERS, key=differences.__getitem__)
    return best if differences[best] < _CLEARLY_NEARER * differences[second] else None
