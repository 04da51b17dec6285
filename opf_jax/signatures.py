"""Turn the body of a command into a public function, with a keyword for each of its options."""

import inspect
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from typing import Any, TypeVar

from opf_jax.options import (
    CHECKPOINT_READERS,
    SCORE_SETTINGS,
    OptionRow,
    Options,
    names_for,
    rows_of,
    unused,
)

Result = TypeVar("Result")
_DOCSTRING_WIDTH = 96


def _signature(body: Callable[..., Any]) -> inspect.Signature:
    """Return the body's signature, with the command's other options in place of `options`."""
    signature = inspect.signature(body)
    parameters = dict(signature.parameters)
    del parameters["options"]
    for name, row in rows_of(body.__name__).items():
        for keyword in filter(None, (row.spelling, name)):
            parameter = Parameter(
                keyword, Parameter.KEYWORD_ONLY, default=row.default, annotation=row.annotation
            )
            parameters.setdefault(keyword, parameter)
    return signature.replace(parameters=list(parameters.values()))


def _description(row: OptionRow) -> str:
    sentences = [row.help]
    if row.default is True:
        sentences = [f"If False: {row.help[0].lower()}{row.help[1:]}"]
    if row.in_python:
        sentences.append(row.in_python)
    if row.default_means:
        sentences.append(f"Default: {row.default_means}.")
    return " ".join(sentences)


def _docstring(body: Callable[..., Any]) -> str:
    """Return the body's docstring, with the command's options added to its last section, Args."""
    text = inspect.getdoc(body) or ""
    lines = [text if "\nArgs:" in text else f"{text}\n\nArgs:"]
    for name, row in rows_of(body.__name__).items():
        keywords = ", ".join(filter(None, (row.spelling, name)))
        lines += textwrap.wrap(
            f"{keywords}: {_description(row)}",
            _DOCSTRING_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
    return "\n".join(lines)


def command(body: Callable[..., Result]) -> Callable[..., Result]:
    """Make the public function of the command that `body` is named after.

    The body's last parameter is `options`, which holds the value of every option. The parameters
    before it begin the public signature as they stand. One of them may be an option too, to let
    callers give it by position or to require it.

    A program may pass one set of a score's options to every command that reads checkpoints. An
    option that the command does not take is then checked, and flagged as having had no effect.
    """
    name = body.__name__
    body_parameters = inspect.signature(body).parameters.keys() - {"options"}

    def run(*args: Any, **keywords: Any) -> Any:
        signature = _signature(body)  # An architecture may have been registered since the import.
        tolerated = names_for(*SCORE_SETTINGS) if name in CHECKPOINT_READERS else []
        foreign = {
            keyword: keywords.pop(keyword)
            for keyword in tolerated
            if keyword in keywords and keyword not in signature.parameters
        }
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None
        flags = unused(Options.of(name, **foreign).changed(*foreign), f"{name} does not use it")
        only_arguments = body_parameters - rows_of(name).keys()
        options = Options.of(name, **{key: given[key] for key in given.keys() - only_arguments})
        result = body(
            **{key: given[key] for key in given.keys() & body_parameters}, options=options
        )
        if isinstance(result, dict):
            if flags:
                result["flags"] = [*result["flags"], *(flag._asdict() for flag in flags)]
            return result
        for flag in flags:
            warnings.warn(flag.message, stacklevel=3)
        return result

    @wraps(body)
    def call(*args: Any, **keywords: Any) -> Any:
        from opf_jax.render import notebook  # It imports yaml, which the command line can spare.

        result = run(*args, **keywords)
        return notebook.Result(result) if isinstance(result, dict) else result

    call.plain = run  # type: ignore[attr-defined]
    call.__signature__ = _signature(body)  # type: ignore[attr-defined]
    call.__doc__ = _docstring(body)
    return call
