"""Tell a waiting user how far the work has come, and how long the rest may take."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from tqdm import tqdm

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.errors import counted
from opf_jax.kernel.measure import total_cost
from opf_jax.kernel.model import TorchWorldModel
from opf_jax.kernel.plan import Plan

LONG_SECONDS = 60
_WARM_UP = 2  # The first results wait for the compiler, so they say nothing of the others.
_TIMED = 4
# Counting the chunks keeps a program out of every cache, which only a long run can afford. This is
# in weights times readings of the heads, and takes about half a minute on two cores.
_WORTH_COUNTING = 2e12


@contextmanager
def progress_of(checkpoint: Checkpoint, plan: Plan) -> Iterator[Callable[[float], None] | None]:
    """Show one checkpoint's scoring on a terminal, and yield what counts its work, if anything."""
    total = total_cost(plan)
    is_long = jax.default_backend() == "cpu" and checkpoint.num_parameters * total > _WORTH_COUNTING
    is_counted = is_long or isinstance(checkpoint.model, TorchWorldModel)
    label = f"scoring {plan.num_evaluated:,} anchors"
    layout = "{l_bar}{bar}| {elapsed}<{remaining}" if is_counted else f"{label}…"
    with tqdm(desc=label, total=total, bar_format=layout, disable=None, leave=False) as bar:

        def count(cost: float) -> None:
            bar.update(min(float(cost), total - bar.n))

        yield count if is_counted and not bar.disable else None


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
