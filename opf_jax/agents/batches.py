"""Plan for several episodes in one program."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from opf_jax.kernel.numerics.arrays import PyTree, fetch, take, zeros_like_shapes
from opf_jax.kernel.numerics.chunks import count_items, power_of_two

BATCH = 32  # The most episodes that are played side by side.
_SMALLEST_ON_AN_ACCELERATOR = 4


def _rows_of(tree: PyTree, rows: np.ndarray) -> PyTree:
    """Index every leaf in NumPy, since JAX would compile the indexing for each size."""

    def index(leaf: Any) -> Any:
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            data = index(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return fetch(leaf)[rows]

    return jax.tree.map(index, tree)


def in_full_batch(program: Callable[..., PyTree], is_running: Any, *episodes: PyTree) -> PyTree:
    """Return `program(is_running, *episodes)`, for a program that is built on `plan_in_each`.

    The batch is filled up with episodes that are not running, so that one compilation serves many
    numbers of episodes. An accelerator plans for those too, so it gets only a few of them.
    """
    count = count_items(episodes)
    smallest = BATCH if jax.default_backend() == "cpu" else _SMALLEST_ON_AN_ACCELERATOR
    places = np.arange(power_of_two(count, smallest))
    rows = np.minimum(places, count - 1)
    runs = places < count if is_running is None else (places < count) & is_running[rows]
    return _rows_of(program(runs, *_rows_of(episodes, rows)), places[:count])


def plan_in_each(plan: Callable[..., PyTree], episodes: tuple, is_running: Any) -> PyTree:
    """Call `plan` on each episode's arguments. Its result for one that has ended is unused.

    An accelerator takes them all at once. On a CPU, one episode's candidates already fill the
    cores' cache, so they take turns, and those that have ended cost nothing.
    """
    if jax.default_backend() != "cpu":
        return jax.vmap(plan)(*episodes)
    plan = jax.jit(plan)  # With jit, it is traced only once.
    nothing = partial(zeros_like_shapes, jax.eval_shape(plan, *take(episodes, 0)))

    def plan_if_running(item: tuple[jax.Array, tuple]) -> PyTree:
        runs, episode = item
        return jax.lax.cond(runs, lambda: plan(*episode), nothing)

    return jax.lax.map(plan_if_running, (is_running, episodes))
