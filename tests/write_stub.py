"""Write `opf_jax/keywords.pyi`, from which editors and type checkers learn the commands' keywords.

Run `python -m tests.write_stub` after a change to the table of options, or to the parameters or the
docstring of a command.
"""

import ast
import inspect
import json
import textwrap
from pathlib import Path

import opf_jax
from opf_jax import options

STUB = Path(opf_jax.__file__).with_name("keywords.pyi")
HEADER = """\
# `python -m tests.write_stub` writes this file from the table in options.py. Do not edit it.
# ruff: noqa: I001
# fmt: off
"""


def commands():
    """The public function of each command that takes options from the table."""
    names = {command for row in options.table().values() for command in row.commands}
    return [getattr(opf_jax, name) for name in sorted(names)]


def imports_for(annotation, module):
    """The import statements that the names in one of a module's annotations need."""
    homes = dict.fromkeys(vars(module), module.__name__)
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom):
            homes |= {alias.name: node.module for alias in node.names}
    names = {node.id for node in ast.walk(ast.parse(annotation)) if isinstance(node, ast.Name)}
    return {f"from {homes[name]} import {name}" for name in names & homes.keys()}


def declaration(function):
    """The lines that declare one command, and the imports that they need."""
    body = inspect.unwrap(function)
    module = inspect.getmodule(body)
    (source,) = ast.parse(inspect.getsource(body)).body
    arguments = [*source.args.args, *source.args.kwonlyargs]
    written = {argument.arg: ast.unparse(argument.annotation) for argument in arguments}
    returned = ast.unparse(source.returns)
    imports = imports_for(returned, module)
    positional, keywords = [], []
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = written.get(name, parameter.annotation)
        imports |= imports_for(annotation, module if name in written else options)
        line = f"    {name}: {annotation}"
        if parameter.default is not parameter.empty:
            spell = json.dumps if isinstance(parameter.default, str) else repr
            line += f" = {spell(parameter.default)}"
        (keywords if parameter.kind is parameter.KEYWORD_ONLY else positional).append(f"{line},")
    lines = [f"def {function.__name__}(", *positional, *(["    *,"] if keywords else []), *keywords]
    lines += [f") -> {returned}:", textwrap.indent(f'"""{function.__doc__}\n"""', "    ")]
    return "\n".join(lines), imports


def stub():
    declarations, imports = zip(*map(declaration, commands()), strict=True)
    return "\n\n".join([HEADER + "\n".join(sorted(set().union(*imports))), *declarations]) + "\n"


if __name__ == "__main__":
    STUB.write_text(stub())
