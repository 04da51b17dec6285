"""Count and hash the weights of a user's model, in either framework."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from opf_jax.architectures.checkpoint import count_parameters
from opf_jax.files.digests import array_digest
from opf_jax.models.model import AnyModel, TorchWorldModel
from opf_jax.models.params import Params


def count_weights(model: AnyModel, params: Any) -> int:
    if not isinstance(model, TorchWorldModel):
        return count_parameters(params)
    from opf_jax.models.torch_calls import parameters_in

    return sum(parameter.numel() for parameter in parameters_in(params))


def _torch_arrays(net: Any) -> Iterator[np.ndarray]:
    from opf_jax.models.torch_calls import modules_in, parameters_in, to_numpy

    buffers = [buffer for module in modules_in(net) for buffer in module.buffers()]
    for tensor in (*parameters_in(net), *buffers):
        yield to_numpy(tensor.detach())


def _jax_arrays(params: Any) -> Iterator[np.ndarray]:
    for leaf in jax.tree.leaves(Params.split(params)):
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def weights_digest(model: AnyModel, params: Any) -> str:
    is_torch = isinstance(model, TorchWorldModel)
    return array_digest(_torch_arrays(params) if is_torch else _jax_arrays(params))
