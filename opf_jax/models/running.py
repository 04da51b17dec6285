"""Open a runner on the host, for a model of either framework."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from opf_jax.kernel.choices import USUAL_CHUNK, Precision
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import PyTree, all_finite
from opf_jax.models.jax_calls import JaxNetworks
from opf_jax.models.jax_runner import OnEncoded, chunk_for, jax_states
from opf_jax.models.model import AnyModel, Functional, TorchWorldModel
from opf_jax.models.params import Params, send_packed
from opf_jax.models.runner import ModelRunner


def on_host(tree: PyTree) -> PyTree:
    """Fetch the JAX arrays in a tree, and leave images on the disk where they are."""
    return jax.tree.map(lambda x: jax.device_get(x) if isinstance(x, jax.Array) else x, tree)


@contextmanager
def host_loop() -> Iterator[None]:
    """Allow what the kernel does on the host: send chunks, and give NaN for what does not exist."""
    with jax.transfer_guard("allow"), jax.debug_nans(False), np.errstate(all="ignore"):
        yield


@contextmanager
def open_runner(
    model: AnyModel,
    params: Any,
    episodes: Episodes,
    frames: FrameSet,
    *,
    chunk: int | None,
    precision: Precision,
    functionals: tuple[Functional, ...] = (),
    frame_size: int | None = None,
    program: str | None = None,
    on_encoded: OnEncoded = lambda *_: None,
) -> Iterator[ModelRunner]:
    """Find a model's states at some frames, and yield the runner that reads them.

    The episodes and the frames must be on the host.

    Args:
        frame_size: The side at which the encoder works, if it enlarges images.
        program: The `Preflight.program` of a user's model.
        on_encoded: Told how far the encoding of images has come.
    """
    with host_loop():
        if isinstance(model, TorchWorldModel):
            from opf_jax.models.torch_calls import TorchCalls
            from opf_jax.models.torch_runner import torch_states

            calls, chunk = TorchCalls(model, params, functionals), chunk or USUAL_CHUNK
            with calls.running(precision, int(frames.seed)):
                states = torch_states(calls, episodes, frames, chunk)
                yield ModelRunner(calls, states, frames, chunk)
            return
        chunk = chunk or chunk_for(params, episodes)
        weights = Params.split(params)
        if jax.default_backend() != "cpu":
            weights = send_packed(weights)
        networks = jax.device_put(
            JaxNetworks(model, weights, frames.seed, functionals, precision, program)
        )
        states = jax_states(networks, episodes, frames, chunk, frame_size, on_encoded)
        yield ModelRunner(networks, states, frames, chunk)


def has_finite_weights(model: AnyModel, params: Any) -> bool:
    if not isinstance(model, TorchWorldModel):
        return bool(all_finite(on_host(Params.split(params))))
    from opf_jax.models.torch_calls import parameters_in

    return all(bool(tensor.isfinite().all()) for tensor in parameters_in(params))
