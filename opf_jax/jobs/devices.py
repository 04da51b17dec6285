"""A device that several threads share."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import jax


class SharedDevice:
    """Programs overlap freely on `device`, except that each one's first run is alone.

    A `device` of None stands for JAX's default one.
    """

    def __init__(self, device: Any = None) -> None:
        self.device = device
        self._lock = threading.Lock()
        self._compiled: set[Hashable] = set()

    @contextmanager
    def running(self, program: Hashable) -> Iterator[None]:
        """Hold other threads back while `program` is new, or each of them would compile it."""
        with jax.default_device(self.device):
            with self._lock:
                if program not in self._compiled:
                    yield
                    self._compiled.add(program)
                    return
            yield
