"""Tell a waiting user how far the work has come, and how long the rest may take."""

import sys
import time

from tqdm import tqdm

from opf_jax.errors import counted

LONG_SECONDS = 60
_WARM_UP = 2  # The first results wait for the compiler, so they say nothing of the others.
_TIMED = 4


class Forecast:
    """It says once how long a stage will take, if that is long, and adds some advice."""

    def __init__(self, count: int, advice: str | None) -> None:
        self._count = count
        self._advice = advice
        self._done = 0
        self._times: list[float] = []

    def note(self, was_computed: bool) -> None:
        self._done += 1
        if not (was_computed and self._advice):
            return
        self._times.append(time.monotonic())
        timed = self._times[_WARM_UP - 1 :]
        if len(timed) <= _TIMED:
            return
        seconds = (timed[-1] - timed[0]) / (len(timed) - 1) * (self._count - self._done)
        if seconds > LONG_SECONDS and timed[-1] - timed[0] > 2:
            minutes = round(seconds / 60)
            expected = f"The rest will take about {counted(minutes, 'minute')}."
            tqdm.write(f"{expected} {self._advice}", file=sys.stderr)
            self._advice = None
