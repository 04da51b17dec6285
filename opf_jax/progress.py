"""Follow long work: with a bar on a terminal, and with one forecast of its time on any stream."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, Literal, TypeVar

import jax
from tqdm import tqdm

from opf_jax.errors import counted

Item = TypeVar("Item")
Bound = Literal["about", "up to", "at least"]

_LONG_SECONDS = 60
_MEASURED_SECONDS = 5  # A rate is trusted once it covers so much time,
_MEASURED_UNITS = 2  # and so many units, since two that run side by side may end together.

# The work that this thread is in the middle of, and how many of its units are being done.
_enclosing: ContextVar[tuple["Progress | None", int]] = ContextVar("enclosing", default=(None, 0))
_lock = threading.RLock()
_compilations = 0


def _count_compilation(event: str, *_: Any, **__: Any) -> None:
    global _compilations
    _compilations += event.startswith("/jax/core/compile/")


jax.monitoring.register_event_duration_secs_listener(_count_compilation)


def _in_words(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes < 90:
        return counted(minutes, "minute")
    hours = minutes / 60
    return f"{round(hours, 1 if hours < 10 else None):,g} hours"


class Progress:
    """Work of `total` equal units, which says once how long it will take if that is long.

    The rate is measured between updates, leaving out those that waited for the compiler. Work that
    begins within another's `doing` says nothing itself. Its rate goes into the other's forecast,
    which therefore need not wait for a whole unit.

    Attributes:
        name: A word for the work, such as "racing".
        total: The number of units.
        done: The units that are done or skipped.
        advice: A sentence on how to shorten the work.
        bound: How the real time relates to that of all units at the measured rate.
    """

    def __init__(
        self, name: str, total: int, *, advice: str = "", bound: Bound = "about", **bar: Any
    ) -> None:
        """The other keywords are for tqdm's bar."""
        self.name = name
        self.total = total
        self.done = 0
        self.advice = advice
        self.bound = bound
        self._bar = tqdm(desc=name, total=total, **{"disable": None, **bar})
        self._outer, self._outer_units = _enclosing.get()
        self._inner: set[Progress] = set()
        self._last_update: tuple[float, int] | None = None  # its time, and the compilations by then
        self._seconds = 0.0
        self._units = 0
        self._has_forecast = False

    def __enter__(self) -> "Progress":
        if self._outer:
            with _lock:
                self._outer._inner.add(self)
                self._outer.advice = self._outer.advice or self.advice
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._bar.close()
        if self._outer:
            with _lock:
                self._outer._inner.discard(self)

    def update(self, units: int = 1) -> None:
        """Count some units as done since the last update."""
        with _lock:
            self._advance(units)
            before, self._last_update = self._last_update, (monotonic(), _compilations)
            if before is None or before[1] != _compilations:
                return
            self._seconds += self._last_update[0] - before[0]
            self._units += units
            if self._seconds >= _MEASURED_SECONDS and self._units >= _MEASURED_UNITS:
                self._forecast(self._seconds / self._units, "about")

    def reach(self, done: int, total: int) -> None:
        """Update work that learns its total as it goes."""
        self.total = self._bar.total = total
        self.update(done - self.done)

    def skip(self, units: int = 1) -> None:
        """Count some units that took no work, as when a cache had their results."""
        with _lock:
            self._advance(units)

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items, and count each as a unit."""
        for item in items:
            self.update()
            yield item

    @contextmanager
    def doing(self, units: int = 1) -> Iterator[None]:
        """Take any work that begins in this block, on this thread, to be so many of the units."""
        token = _enclosing.set((self, units))
        try:
            yield
        finally:
            _enclosing.reset(token)

    def _advance(self, units: int) -> None:
        self.done += units
        self._bar.update(units)

    def _forecast(self, seconds_per_unit: float, inner_bound: Bound) -> None:
        bounds = {inner_bound, self.bound} - {"about"}
        bound: Bound = bounds.pop() if len(bounds) == 1 else "about"  # Opposite bounds cancel.
        if self._outer:
            side_by_side = len(self._outer._inner) * self._outer_units
            self._outer._forecast(seconds_per_unit * self.total / side_by_side, bound)
            return
        begun = sum(
            inner._outer_units * inner.done / inner.total for inner in self._inner if inner.done
        )
        seconds = seconds_per_unit * (self.total - self.done - begun)
        if seconds >= _LONG_SECONDS and not self._has_forecast:
            self._has_forecast = True
            line = f"Time left for {self.name}: {bound} {_in_words(seconds)}. {self.advice}"
            tqdm.write(line.strip(), file=sys.stderr)


@contextmanager
def as_one(name: str, advice: str, bound: Bound = "about") -> Iterator[None]:
    """Let the pieces of work in this block share one forecast, made by the first long one."""
    with Progress(name, 1, advice=advice, bound=bound, disable=True) as progress, progress.doing():
        yield
