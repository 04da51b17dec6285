"""Plan for several episodes in one program."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from opf_jax.kernel.numerics.arrays import PyTree, take, zeros_like_shapes


def plan_in_each(plan: Callable[..., PyTree], episodes: tuple, is_running: Any) -> PyTree:
    """Call `plan` on each episode's arguments. What it gives for one that has ended is unused.

    An accelerator takes them all at once. On a CPU, one episode's candidates already fill the
    cores' cache, so they take turns, and those that have ended cost nothing.
    """
    if jax.default_backend() != "cpu":
        return jax.vmap(plan)(*episodes)
    if is_running is None:
        return jax.lax.map(lambda episode: plan(*episode), episodes)
    plan = jax.jit(plan)  # With jit, it is traced only once.
    nothing = partial(zeros_like_shapes, jax.eval_shape(plan, *take(episodes, 0)))

    def plan_if_running(item: tuple[jax.Array, tuple]) -> PyTree:
        runs, episode = item
        return jax.lax.cond(runs, lambda: plan(*episode), nothing)

    return jax.lax.map(plan_if_running, (is_running, episodes))
