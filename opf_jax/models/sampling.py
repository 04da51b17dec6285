"""Which models sample, and how one that returns its mean by default is made to."""

import inspect
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from opf_jax.models.checks import wants_key
from opf_jax.models.model import AnyModel, Function

Model = TypeVar("Model", bound=AnyModel)
_MAY_SAMPLE = ("encode", "initial", "update", "observe", "step")


def can_sample(model: AnyModel) -> bool:
    """Return whether the model's rollouts from one state differ from each other."""
    return wants_key(model.step, num_arguments=3)


def _has_optional_key(function: Function | None) -> bool:
    with suppress(TypeError, ValueError, KeyError):  # There may be no signature, or no key in it.
        return inspect.signature(function).parameters["key"].default is None  # type: ignore[arg-type]
    return False


@dataclass(frozen=True)
class _WithKey:
    """A function that requires its key. Equal ones share their compiled code, unlike closures."""

    function: Function

    def __call__(self, *arguments: Any, key: Any) -> Any:
        return self.function(*arguments, key=key)


@dataclass(frozen=True)
class _IgnoringKey:
    function: Function

    def __call__(self, *arguments: Any, key: Any) -> Any:
        return self.function(*arguments)


def with_noisy_step(model: Model) -> Model:
    """Return the model, marked as one that samples although its `step` takes no key."""
    return model if _has_optional_key(model.step) else replace(model, step=_IgnoringKey(model.step))


def sampler_of(model: Model) -> Model:
    """Return the model whose functions with `key=None` get a key, if it then samples."""
    functions = {name: getattr(model, name) for name in _MAY_SAMPLE}
    keyed: dict[str, Any] = {
        name: _WithKey(function)
        for name, function in functions.items()
        if _has_optional_key(function)
    }
    sampler = replace(model, **keyed)
    return sampler if can_sample(sampler) else model
