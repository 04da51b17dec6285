"""Call all of a model's functions on a few frames, to find its faults before any long work."""

import hashlib
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet, Slots
from opf_jax.kernel.functionals import check_names
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.subject import JaxSubject, Trials, Work
from opf_jax.models.frames import state_reader
from opf_jax.models.jax_calls import Calls
from opf_jax.models.model import AnyModel, Functional, TorchWorldModel, WorldModel
from opf_jax.models.params import Params

_EPISODES = 3  # No width is likely to be mistaken for a batch of this size.
_WORK = Work(chunk=64, precision="float32")


class Excerpt(NamedTuple):
    """The first steps of a few episodes, in memory."""

    episodes: Episodes
    frames: FrameSet

    @classmethod
    def of(cls, model: AnyModel, episodes: Episodes) -> "Excerpt":
        longest = np.resize(np.argsort(-episodes.lengths(), kind="stable"), (_EPISODES, 1))
        last_step = episodes.shape[1] - 1
        times = np.arange(model.action_rows + 1)[None].clip(max=last_step)
        short = Episodes(
            obs=take(episodes.obs, (longest, times)),
            action=take(episodes.action, (longest, times[:, :-1])),
            pixels=take(episodes.pixels, (longest, times)) if model.reads_pixels else None,
        )
        slots = Slots(short)
        slots.add(FrameIndex(np.arange(_EPISODES), np.full(_EPISODES, model.action_rows)))
        return cls(short, slots.frame_set(_WORK.chunk, seed=0))

    def trials(self) -> Trials:
        return Trials(
            name="dry run",
            start=self.frames.places.episode,  # Episode i has slot i.
            actions=lambda number: take(self.episodes.action, number),
            every_step=True,
            rewards=True,
        )


@partial(jax.jit, keep_unused=True)
def _trace(model: WorldModel, params: Params, excerpt: Excerpt, functionals: Any) -> PyTree:
    work = _WORK._replace(functionals=functionals)
    calls = Calls(model, params.join(), excerpt.frames.seed)
    state = state_reader(calls, excerpt.episodes, excerpt.frames, work.chunk)
    subject = JaxSubject(calls, state, excerpt.frames, work.functionals)
    return jax.vmap(partial(subject.predict, excerpt.trials()))(jnp.arange(_EPISODES))


def _run_torch(
    model: TorchWorldModel, net: Any, excerpt: Excerpt, functionals: tuple[Functional, ...]
) -> PyTree:
    from opf_jax.kernel.torch_subject import record_subject

    work = _WORK._replace(functionals=functionals)
    return record_subject(model, net, *excerpt, work, [excerpt.trials()], _EPISODES)


def _torch_program(
    model: TorchWorldModel, net: Any, excerpt: Excerpt, functionals: tuple[Functional, ...]
) -> str:
    import torch

    calls = []

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            leaves = jax.tree.leaves((args, kwargs))
            constants = [leaf for leaf in leaves if isinstance(leaf, int | float | str)]
            calls.append(f"{func.__name__}{constants}")
            return func(*args, **(kwargs or {}))

    with Listener():
        results = _run_torch(model, net, excerpt, functionals)
    return "\n".join([*calls, *(leaf.tobytes().hex() for leaf in jax.tree.leaves(results))])


class Preflight(NamedTuple):
    """The digest of what a model computes, apart from its weights, and the caveats on its code."""

    program: str
    flags: tuple[Flag, ...] = ()


def preflight(
    model: AnyModel, params: Any, episodes: Episodes, functionals: tuple[Functional, ...] = ()
) -> Preflight:
    """Call every function of a model on a few frames, and raise whatever they raise."""
    check_names(functionals)
    excerpt = Excerpt.of(model, episodes)
    if isinstance(model, TorchWorldModel):
        text = _torch_program(model, params, excerpt, functionals)
    else:
        text = _trace.lower(model, Params.split(params), excerpt, functionals).as_text()
    return Preflight(hashlib.sha256(text.encode()).hexdigest())
