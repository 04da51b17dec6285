"""The one place that calls a PyTorch model, for scoring and for planning.

Nothing is assumed of the user's functions. They get copies of their tensors, and what they return
is copied too, so they may work in place or reuse a buffer.
"""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from types import FunctionType, ModuleType
from typing import Any

import jax
import numpy as np
import torch

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.checks import check_arrays, check_heads, check_scalar, check_state, wants_key
from opf_jax.models.model import Functional, TorchWorldModel

_OPAQUE = (str, bytes, int, float, type, ModuleType, np.ndarray, torch.Tensor)


def _reachable(root: Any, *, through_functions: bool = False) -> Iterator[Any]:
    """Yield all that an object holds at any depth, each once and in a fixed order."""
    seen: dict[int, Any] = {}
    pending = [root]
    while pending:
        found = pending.pop()
        if id(found) in seen:
            continue
        seen[id(found)] = found
        yield found
        if isinstance(found, FunctionType):
            with suppress(ValueError):  # A variable of its closure may be unset.
                used = inspect.getclosurevars(found) if through_functions else ({}, {})
                pending += [*used[0].values(), *used[1].values()]
        elif isinstance(found, dict):
            pending += reversed(found.values())
        elif not isinstance(found, _OPAQUE):
            attributes = getattr(found, "__dict__", None)
            pending += [*gc.get_referents(found), attributes]


def modules_in(net: Any) -> list[torch.nn.Module]:
    """Find the modules that `net` is or holds, at any depth."""
    return [found for found in _reachable(net) if isinstance(found, torch.nn.Module)]


def tensors_in(net: Any) -> list[torch.Tensor]:
    """Find every tensor that `net` holds, at any depth."""
    return [found for found in _reachable(net) if isinstance(found, torch.Tensor)]


def parameters_in(net: Any) -> list[torch.Tensor]:
    """Find the parameters of all modules, and the tensors that lie in plain containers."""
    loose = [leaf for leaf in jax.tree.leaves(net) if isinstance(leaf, torch.Tensor)]
    learned = [tensor for module in modules_in(net) for tensor in module.parameters(recurse=False)]
    return list({id(tensor): tensor for tensor in (*loose, *learned)}.values())


def device_of(net: Any) -> torch.device:
    tensors = parameters_in(net) or tensors_in(net)
    return tensors[0].device if tensors else torch.device("cpu")


def device_name(net: Any) -> str:
    device = device_of(net)
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


def _flatten(batch: PyTree) -> np.ndarray:
    columns = [leaf.reshape(len(leaf), -1).float() for leaf in jax.tree.leaves(batch)]
    return to_numpy(columns[0] if len(columns) == 1 else torch.cat(columns, dim=1))


def _batch_of(tree: PyTree) -> tuple[int]:
    return (len(jax.tree.leaves(tree)[0]),)


def _like(state: PyTree, returned: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: new.to(old.dtype), state, returned)


def _copied(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, tree)


@contextmanager
def _set(target: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, before)


def _precision_settings(device: torch.device, precision: Precision) -> list[tuple[Any, str, Any]]:
    """List the switches that make float32 products exact, or that allow TF32 on a GPU."""
    backends: Any = torch.backends
    allows_tf32 = device.type == "cuda" and precision != "float32"
    if not hasattr(backends, "fp32_precision"):  # Torch before 2.9
        return [
            (backends.cuda.matmul, "allow_tf32", allows_tf32),
            (backends.cudnn, "allow_tf32", allows_tf32),
        ]
    operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    if device.type == "cuda":
        operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [(x, "fp32_precision", "tf32" if allows_tf32 else "ieee") for x in operations]


class TorchCalls:
    """A model with its network. Every method takes a batch, inside `running`.

    Inputs and actions are NumPy arrays, and so are all results but the states and embeddings.
    """

    def __init__(
        self, model: TorchWorldModel, net: Any, functionals: tuple[Functional, ...] = ()
    ) -> None:
        self.model = model
        self._net = net
        self._functionals = functionals
        self._device = device_of(net)
        float_types = {tensor.dtype for tensor in parameters_in(net) if tensor.is_floating_point()}
        self._float_type = float_types.pop() if len(float_types) == 1 else torch.float32
        functions = [getattr(model, field.name) for field in fields(model)]
        used = _reachable([net, functions, functionals], through_functions=True)
        self._modules = [found for found in used if isinstance(found, torch.nn.Module)]
        self._key = torch.Generator(self._device)
        self._keyed: dict[str, bool] = {}

    def _generator_states(self) -> list[torch.Tensor]:
        """Return the states of the global generators of the CPU and of the network's device."""
        if self._device.type == "cpu":
            return [torch.get_rng_state()]
        return [
            torch.get_rng_state(),
            getattr(torch, self._device.type).get_rng_state(self._device),
        ]

    def _set_generator_states(self, states: list[torch.Tensor]) -> None:
        torch.set_rng_state(states[0])
        if self._device.type != "cpu":
            getattr(torch, self._device.type).set_rng_state(states[1], self._device)

    def seed_key(self, seed: int) -> None:
        """Seed the generator that a parameter named `key` gets."""
        self._key.manual_seed(seed)

    def seed(self, seed: int) -> None:
        """Seed that generator, and the global ones."""
        self.seed_key(seed)
        on_cpu = torch.Generator().manual_seed(seed)
        self._set_generator_states([on_cpu.get_state(), self._key.get_state()])

    def random_state(self) -> bytes:
        """Return something that changes whenever the model draws a random number."""
        states = [*self._generator_states(), self._key.get_state()]
        return b"".join(state.numpy().tobytes() for state in states)

    @contextmanager
    def running(self, precision: Precision, seed: int) -> Iterator[None]:
        """Run in evaluation mode, without gradients and from a fixed seed. Undo that afterwards."""
        with ExitStack() as undo, torch.no_grad():
            undo.callback(self._set_generator_states, self._generator_states())
            self.seed(seed)
            for setting in _precision_settings(self._device, precision):
                undo.enter_context(_set(*setting))
            in_training = [module for module in self._modules if module.training]
            for module in in_training:
                undo.callback(setattr, module, "training", True)
            for module in in_training:
                if module.training:  # Its parent may have switched it already.
                    module.eval()
            yield

    def _tensors(self, arrays: PyTree, *, keeps_bytes: bool = False) -> PyTree:
        """Move arrays to the network's device. Floats take its type, and integers become long."""
        kept = (torch.bool, torch.uint8) if keeps_bytes else (torch.bool,)

        def convert(array: np.ndarray) -> torch.Tensor:
            tensor = torch.tensor(array)
            if tensor.is_floating_point():
                return tensor.to(self._device, self._float_type)
            return tensor.to(self._device, tensor.dtype if tensor.dtype in kept else torch.long)

        return jax.tree.map(convert, arrays)

    def _apply(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> PyTree:
        return _copied(function(self._net, *_copied(arguments), **keywords))

    def _call(self, name: str, *arguments: Any) -> PyTree:
        function = getattr(self.model, name)
        if name not in self._keyed:
            self._keyed[name] = wants_key(function, 1 + len(arguments))
        return self._apply(
            function, *arguments, **({"key": self._key} if self._keyed[name] else {})
        )

    def encode(self, inputs: PyTree) -> PyTree:
        embeddings = self._call("encode", self._tensors(inputs, keeps_bytes=True))
        return check_arrays("encode", embeddings, _batch_of(inputs))

    def initial(self, embeddings: PyTree) -> PyTree:
        return check_arrays("initial", self._call("initial", embeddings), _batch_of(embeddings))

    def update(self, states: PyTree, actions: PyTree, embeddings: PyTree) -> PyTree:
        updated = self._call("update", states, self._tensors(actions), embeddings)
        check_state("update", updated, states)
        return _like(states, updated)

    def observe(self, embeddings: PyTree, actions: PyTree) -> PyTree:
        states = self._call("observe", embeddings, self._tensors(actions))
        return check_arrays("observe", states, tuple(jax.tree.leaves(embeddings)[0].shape[:2]))

    def step(
        self, states: PyTree, actions: PyTree, start: Any = None, number: Any = None
    ) -> PyTree:
        """Make one step. Torch draws from a stream, so `start` and `number` do not matter."""
        reached = self._call("step", states, self._tensors(actions))
        check_state("step", reached, states)
        return _like(states, reached)

    def features(self, states: PyTree) -> np.ndarray:
        if self.model.features is None:
            return _flatten(states)
        return _flatten(check_arrays("features", self._call("features", states), _batch_of(states)))

    def outputs(self, states: PyTree) -> dict[str, np.ndarray]:
        batch = _batch_of(states)
        outputs = check_heads(self._call("heads", states), batch) if self.model.heads else {}
        for functional in self._functionals:
            values = self._apply(functional.fn, states)
            outputs[functional.name] = check_arrays(
                f"The functional {functional.name}", values, batch
            )
        return {name: _flatten(output) for name, output in outputs.items()}

    def reward(self, states: PyTree, actions: PyTree, reached: PyTree) -> np.ndarray:
        rewards = self._call("reward", states, self._tensors(actions), reached)
        return to_numpy(check_scalar("reward", rewards, _batch_of(states))).reshape(-1)

    def terminal(self, states: PyTree) -> np.ndarray:
        ended = self._call("terminal", states)
        return to_numpy(check_scalar("terminal", ended, _batch_of(states))).reshape(-1)

    def decode(self, states: PyTree) -> PyTree:
        decoded = check_arrays("decode", self._call("decode", states), _batch_of(states))
        return jax.tree.map(to_numpy, decoded)

    def policy(self, states: PyTree, frames: Any = None) -> PyTree:
        actions = check_arrays("policy", self._call("policy", states), _batch_of(states))
        return jax.tree.map(to_numpy, actions)
