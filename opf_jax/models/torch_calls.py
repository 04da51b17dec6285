"""The calls to a PyTorch model's functions, on batches. Only a Torch model imports this."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import torch

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.models.checks import check_arrays, check_heads, check_scalar, check_state, wants_key
from opf_jax.models.model import Functional, TorchWorldModel

# Torch's random state and precision are global, so one thread at a time runs the user's code.
TORCH_LOCK = threading.RLock()
_MATMUL_PRECISION = {"float32": "highest", "tf32": "high", "bfloat16": "medium"}


def modules_in(net: Any) -> list[torch.nn.Module]:
    """Find the modules that `net` is, holds in containers, or has as attributes."""
    found = []
    for leaf in jax.tree.leaves(net):
        holds_modules = not isinstance(leaf, torch.nn.Module) and hasattr(leaf, "__dict__")
        candidates = vars(leaf).values() if holds_modules else [leaf]
        found += [own for own in candidates if isinstance(own, torch.nn.Module)]
    return found


def parameters_in(net: Any) -> list[torch.Tensor]:
    loose = [leaf for leaf in jax.tree.leaves(net) if isinstance(leaf, torch.Tensor)]
    return [*loose, *(own for module in modules_in(net) for own in module.parameters())]


def device_name(net: Any) -> str:
    device = next((own.device for own in parameters_in(net)), torch.device("cpu"))
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


def _flatten(batch: PyTree) -> torch.Tensor:
    columns = [leaf.reshape(len(leaf), -1).float() for leaf in jax.tree.leaves(batch)]
    return columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)


def _batch_of(tree: PyTree) -> tuple[int]:
    return (len(jax.tree.leaves(tree)[0]),)


def _like(state: PyTree, returned: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: new.to(old.dtype), state, returned)


class TorchCalls:
    """A model with its network. Every method takes a batch, inside `running`."""

    def __init__(self, model: TorchWorldModel, net: Any, seed: int = 0) -> None:
        self.model = model
        self._net = net
        self._seed = seed
        self.parameters = parameters_in(net)
        self._device = self.parameters[0].device if self.parameters else torch.device("cpu")
        float_types = {own.dtype for own in self.parameters if own.is_floating_point()}
        self._float_type = float_types.pop() if len(float_types) == 1 else torch.float32
        self._generator = torch.Generator(self._device).manual_seed(seed)
        self._keyed: dict[str, bool] = {}

    @contextmanager
    def running(self, precision: Precision) -> Iterator[None]:
        """Run in evaluation mode, without gradients and from a fixed seed. Undo that afterwards."""
        on_gpu = self._device.type == "cuda"
        with TORCH_LOCK, torch.no_grad(), torch.random.fork_rng([self._device] if on_gpu else []):
            modes = {own: own.training for top in modules_in(self._net) for own in top.modules()}
            matmul_precision = torch.get_float32_matmul_precision()
            convolutions_in_tf32 = torch.backends.cudnn.allow_tf32
            try:
                for module in modules_in(self._net):
                    module.eval()
                torch.manual_seed(self._seed)
                if on_gpu:
                    torch.set_float32_matmul_precision(_MATMUL_PRECISION[precision])
                    torch.backends.cudnn.allow_tf32 = precision != "float32"
                yield
            finally:
                for module, was_training in modes.items():
                    module.training = was_training
                if on_gpu:
                    torch.set_float32_matmul_precision(matmul_precision)
                    torch.backends.cudnn.allow_tf32 = convolutions_in_tf32

    def tensors(self, arrays: PyTree) -> PyTree:
        """Move arrays to the network's device. Floats take its type, and integers become long."""

        def convert(array: np.ndarray) -> torch.Tensor:
            tensor = torch.tensor(array)
            if tensor.is_floating_point():
                return tensor.to(self._device, self._float_type)
            keeps_type = tensor.dtype in (torch.uint8, torch.bool)
            return tensor.to(self._device, tensor.dtype if keeps_type else torch.long)

        return jax.tree.map(convert, arrays)

    def _call(self, name: str, *arguments: Any) -> PyTree:
        function: Callable[..., Any] = getattr(self.model, name)
        if name not in self._keyed:
            self._keyed[name] = wants_key(function, 1 + len(arguments))
        keywords = {"key": self._generator} if self._keyed[name] else {}
        return function(self._net, *arguments, **keywords)

    def encode(self, inputs: PyTree) -> PyTree:
        return check_arrays("encode", self._call("encode", inputs), _batch_of(inputs))

    def initial(self, embeddings: PyTree) -> PyTree:
        return check_arrays("initial", self._call("initial", embeddings), _batch_of(embeddings))

    def update(self, states: PyTree, actions: PyTree, embeddings: PyTree) -> PyTree:
        updated = self._call("update", states, actions, embeddings)
        check_state("update", updated, states)
        return _like(states, updated)

    def observe(self, embeddings: PyTree, actions: PyTree) -> PyTree:
        batch = tuple(jax.tree.leaves(embeddings)[0].shape[:2])
        return check_arrays("observe", self._call("observe", embeddings, actions), batch)

    def step(self, states: PyTree, actions: PyTree) -> PyTree:
        following = self._call("step", states, actions)
        check_state("step", following, states)
        return _like(states, following)

    def features(self, states: PyTree) -> torch.Tensor:
        if self.model.features is None:
            return _flatten(states)
        return _flatten(check_arrays("features", self._call("features", states), _batch_of(states)))

    def outputs(
        self, states: PyTree, functionals: tuple[Functional, ...]
    ) -> dict[str, torch.Tensor]:
        """Give the heads and the user's functionals, each as a vector for each state."""
        batch = _batch_of(states)
        outputs = check_heads(self._call("heads", states), batch) if self.model.heads else {}
        for functional in functionals:
            values = functional.fn(self._net, states)
            name = f"The functional {functional.name}"
            outputs[functional.name] = check_arrays(name, values, batch)
        return {name: _flatten(output) for name, output in outputs.items()}

    def reward(self, states: PyTree, actions: PyTree, following: PyTree) -> torch.Tensor:
        rewards = self._call("reward", states, actions, following)
        return check_scalar("reward", rewards, _batch_of(states)).reshape(-1)

    def terminal(self, states: PyTree) -> torch.Tensor:
        return check_scalar("terminal", self._call("terminal", states), _batch_of(states)).reshape(
            -1
        )

    def policy(self, states: PyTree) -> PyTree:
        return check_arrays("policy", self._call("policy", states), _batch_of(states))
