"""A device that several threads share."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.kernel.model import TorchWorldModel


class SharedDevice:
    """Programs overlap freely on `device`, except that each one's first run is alone.

    A `device` of None stands for JAX's default one.
    """

    def __init__(self, device: Any = None) -> None:
        self.device = device
        self._lock = threading.Lock()
        self._compiled: set[Hashable] = set()

    def name_for(self, checkpoint: Checkpoint) -> str:
        """Name the hardware on which a checkpoint's networks run."""
        if isinstance(checkpoint.model, TorchWorldModel):
            from opf_jax.kernel.torch_calls import device_name

            return device_name(checkpoint.params)
        return (self.device or jax.local_devices()[0]).device_kind

    @contextmanager
    def running(self, program: Hashable) -> Iterator[None]:
        """Hold other threads back while `program` is new, or each of them would compile it."""
        with self._lock:
            if program not in self._compiled:
                yield
                self._compiled.add(program)
                return
        yield
