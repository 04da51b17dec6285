"""Complete a command's signature with the options that the architectures declare."""

import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from opf_jax.architectures.registry import architecture_options
from opf_jax.jobs.options import Options
from opf_jax.jobs.unused import unused
from opf_jax.results.store.to_json import flags_json

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _signature(function: Callable[..., Any], only_stored: bool) -> inspect.Signature:
    signature = inspect.signature(function)
    *named, _architecture_options = signature.parameters.values()
    declared = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in architecture_options().values()
        if option.is_stored or not only_stored
    ]
    return signature.replace(parameters=[*named, *declared])


def with_architecture_options(
    *, only_stored: bool = False
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Spell out a function's `**architecture_options`, in its signature and in its errors.

    Programs may pass one set of options to every command. So an option of another command is
    accepted too: its value is checked, and the result says that it had no effect.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            own = _signature(function, only_stored).parameters
            foreign = {name: keywords.pop(name) for name in list(keywords) if name not in own}
            unknown = foreign.keys() - Options().settings().keys()
            if unknown:
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}"
                )
            idle = Options.from_keywords(foreign).changed(*foreign)
            flags = unused(idle, f"{function.__name__} does not use it")
            result = function(*args, **keywords)
            if isinstance(result, dict):
                return result | {"flags": result["flags"] + flags_json(flags)}
            for flag in flags:
                warnings.warn(flag.message, stacklevel=2)
            return result

        call.__signature__ = _signature(function, only_stored)  # type: ignore[attr-defined]
        return call

    return decorate
