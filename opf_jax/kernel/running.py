"""Run some traced code on a subject, whichever framework its model is written in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.kernel.streaming import encode_ahead, in_memory
from opf_jax.kernel.subject import JaxSubject, RecordedSubject, Subject, Trials, Work
from opf_jax.models.frames import state_reader
from opf_jax.models.jax_calls import Calls
from opf_jax.models.meshes import on_any_mesh
from opf_jax.models.model import AnyModel, Functional, TorchWorldModel, WorldModel
from opf_jax.models.params import Params, all_finite
from opf_jax.models.precision import in_precision


class Setting(NamedTuple):
    """What the traced code of a question gets."""

    subject: Subject
    episodes: Episodes
    chunk: int
    finite_weights: jax.Array


class Question(NamedTuple):
    """Something that is asked of a model. Its `inputs` are a pytree with a field `frames`.

    Attributes:
        answer: `(setting, inputs) -> arrays` is traced and compiled.
        trials: `(episodes, inputs, action_rows)` lists the trials that `answer` looks at.
        num_read: `(inputs)` counts the first slots, at which `answer` needs the model's outputs.
    """

    answer: Callable[[Setting, Any], PyTree]
    trials: Callable[[Episodes, Any, int], Sequence[Trials]]
    num_read: Callable[[Any], int]


@partial(jax.jit, static_argnames=("question", "chunk", "precision"))
def _ask_jax(
    model: WorldModel, *arrays: Any, question: Question, chunk: int, precision: Precision
) -> PyTree:
    def answer(
        params: Params, episodes: Episodes, inputs: Any, functionals: tuple[Functional, ...]
    ) -> PyTree:
        calls = Calls(model, params.join(), inputs.frames.seed)
        state = state_reader(calls, episodes, inputs.frames, chunk)
        subject = JaxSubject(calls, state, inputs.frames, functionals)
        return question.answer(Setting(subject, episodes, chunk, all_finite(params)), inputs)

    return in_precision(precision, partial(on_any_mesh, answer, *arrays))


@partial(jax.jit, static_argnames=("question", "chunk"))
def _ask_recorded(
    subject: RecordedSubject,
    finite_weights: jax.Array,
    episodes: Episodes,
    inputs: Any,
    *,
    question: Question,
    chunk: int,
) -> PyTree:
    return question.answer(Setting(subject, episodes, chunk, finite_weights), inputs)


def _ask_torch(
    question: Question,
    model: TorchWorldModel,
    net: Any,
    episodes: Episodes,
    inputs: Any,
    work: Work,
) -> PyTree:
    from opf_jax.kernel.torch_subject import record_subject
    from opf_jax.models.torch_calls import parameters_in

    def to_host(leaf: Any) -> Any:
        return jax.device_get(leaf) if isinstance(leaf, jax.Array) else leaf

    host_episodes, host_inputs = jax.tree.map(to_host, (episodes, inputs))
    trials = question.trials(host_episodes, host_inputs, model.action_rows)
    frames, num_read = host_inputs.frames, question.num_read(inputs)
    subject = record_subject(model, net, host_episodes, frames, work, trials, num_read)
    finite_weights = all(bool(own.isfinite().all()) for own in parameters_in(net))
    episodes = episodes._replace(obs=in_memory(episodes.obs), pixels=None)
    arrays = jax.device_put((subject, finite_weights, episodes, inputs))
    return _ask_recorded(*arrays, question=question, chunk=work.chunk)


def placed(arrays: PyTree) -> PyTree:
    """Transfer what is on the host explicitly, which a strict `jax_transfer_guard` allows."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), arrays)


def ask(
    question: Question, model: AnyModel, params: Any, episodes: Episodes, inputs: Any, work: Work
) -> PyTree:
    """Answer a question about a model.

    A JAX model is compiled into one program with the answer. A Torch model runs first, and the
    same answer is then computed from what it gave.
    """
    with jax.debug_nans(False):  # A NaN here is a number that does not exist.
        if isinstance(model, TorchWorldModel):
            return _ask_torch(question, model, params, episodes, inputs, work)
        model, episodes = encode_ahead(model, params, episodes, inputs.frames, work)
        arrays = placed((Params.split(params), episodes, inputs, work.functionals))
        settings = {"question": question, "chunk": work.chunk, "precision": work.precision}
        return _ask_jax(model, *arrays, **settings)
