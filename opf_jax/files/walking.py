"""Walk the nested containers of a file, within limits, since a pickle's may even be cyclic."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opf_jax.errors import InputError

MAX_DEPTH = 64
MAX_ENTRIES = 200_000
MAX_NAME = 1000
Children = Callable[[Any], Iterable[tuple[str, Any]]]


class _Pending(NamedTuple):
    name: str
    node: Any
    depth: int


def walk(path: Path, root: Any, children: Children) -> Iterator[tuple[str, Any]]:
    """Yield everything in `root` with its dotted name, in the file's order."""
    pending = [_Pending("", root, 0)]
    entries = 0
    while pending:
        name, node, depth = pending.pop()
        yield name, node
        found = []
        for key, child in children(node):
            entries += 1
            dotted = f"{name}.{key}" if name else key
            if depth == MAX_DEPTH or entries > MAX_ENTRIES or len(dotted) > MAX_NAME:
                raise InputError(
                    f"{path}: its contents pass the limit of {MAX_DEPTH} levels of nesting, "
                    f"{MAX_ENTRIES:,} entries or {MAX_NAME} characters in a name; save the state "
                    "dict alone."
                )
            found.append(_Pending(dotted, child, depth + 1))
        pending += reversed(found)
