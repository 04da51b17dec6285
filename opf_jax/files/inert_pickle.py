"""Read a pickle as plain data. Nothing that it names is imported or called.

`pickle.Unpickler` can be kept from importing, but not from allocating what a file declares or
from hashing keys nested deeply enough to crash the interpreter. So the opcodes are run here.
"""

import io
import pickletools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opf_jax.errors import InputError

MAX_OPCODES = 1_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    op.name
    for op in pickletools.opcodes
    if op.arg and not op.stack_before and op.stack_after not in ([], [pickletools.anyobject])
}
_BY_CODE = {op.code.encode("latin-1"): op for op in pickletools.opcodes}
# These opcodes are followed by a size of this many bytes, and then by that much data.
_SIZED_BYTES = {"BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}
_SIZED_OTHERS = {"BINUNICODE": 4, "BINUNICODE8": 8, "BINSTRING": 4, "LONG4": 4}
MAX_DEPTH = 64
MAX_ENTRIES = 200_000
MAX_NAME = 1000
Children = Callable[[Any], Iterable[tuple[str, Any]]]


class Span(NamedTuple):
    """Bytes that were left in the file."""

    offset: int
    size: int


@dataclass(frozen=True)
class Global:
    """A class or function that the pickle names, such as `torch.Size`."""

    name: str


@dataclass(eq=False, repr=False)
class Record:
    """An object that the pickle would have built: what it calls, and all that it hands over."""

    name: str
    args: Any
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


def _assign(target: Any, flat: list[Any]) -> None:
    items = target.items if isinstance(target, Record) else target
    if not isinstance(items, dict):
        raise ValueError("items are set on something that is no mapping")
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        plain = isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 64)
        items[key if plain else Record("key", key)] = value


def _extend(target: Any, values: list[Any]) -> None:
    (target.elements if isinstance(target, Record) else target).extend(values)


def _call(function: Any, args: Any, rebuild: Callable[[Record], Any]) -> Any:
    name = function.name if isinstance(function, Global | Record) else "unknown"
    # An ordered dict's items follow as opcodes. Copying arguments instead would let a short
    # pickle ask for any amount of work.
    return {} if name == "collections.OrderedDict" and not args else rebuild(Record(name, args))


def _operations_without_bytes(stream: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each opcode with its argument, but seek past long runs of bytes."""
    start = stream.tell()
    end = stream.seek(0, io.SEEK_END)
    stream.seek(start)
    while True:
        op = _BY_CODE.get(stream.read(1))
        if op is None:
            raise ValueError("its pickle ends early, or has an unknown opcode")
        width = _SIZED_BYTES.get(op.name) or _SIZED_OTHERS.get(op.name, 0)
        size = int.from_bytes(stream.read(width), "little")
        if size > end - stream.tell():
            raise ValueError("its pickle declares more bytes than the file has")
        if op.name in _SIZED_BYTES:
            yield op, Span(stream.tell(), size)
            stream.seek(size, io.SEEK_CUR)
            continue
        stream.seek(-width, io.SEEK_CUR)
        yield op, op.arg.reader(stream) if op.arg else None
        if op.name == "STOP":
            return


def load_inert(
    stream: Any,
    rebuild: Callable[[Record], Any] = lambda record: record,
    *,
    skips_bytes: bool = False,
) -> Any:
    """Read one pickle from `stream` into dicts, lists, tuples, scalars and records.

    Sets become lists. `rebuild` may replace each record as it is made; a persistent id arrives
    as the record named "persistent". With `skips_bytes`, long runs of bytes are not read, and
    arrive as spans. A malformed pickle raises a built-in exception.
    """
    operations = _operations_without_bytes if skips_bytes else pickletools.genops
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[Any, Any] = {}

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for number, (op, arg, *_) in enumerate(operations(stream)):
        if number == MAX_OPCODES:
            raise ValueError(f"its pickle has more than {MAX_OPCODES:,} opcodes, the limit")
        if pickletools.markobject in op.stack_before:
            marked, stack = stack, outer.pop()
        match op.name:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                memo[arg] = stack[-1]
            case name if name in _LITERALS:
                stack.append(arg)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(memo[arg])
            case "MARK":
                outer.append(stack)
                stack = []
            case "TUPLE":
                stack.append(tuple(marked))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(int(op.name[-1]))))
            case "LIST" | "FROZENSET":
                stack.append(marked)
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "DICT":
                stack.append({})
                _assign(stack[-1], marked)
            case "SETITEM" | "SETITEMS":
                flat = pop(2) if op.name == "SETITEM" else marked
                _assign(stack[-1], flat)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = pop(1) if op.name == "APPEND" else marked
                _extend(stack[-1], values)
            case "GLOBAL":
                stack.append(Global(str(arg).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Global(".".join(part[:200] for part in pop(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, args, *_ = pop(len(op.stack_before))
                stack.append(_call(function, args, rebuild))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Record):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(rebuild(Record("persistent", stack.pop())))
            case "POP":
                stack.pop()
            case "PROTO" | "FRAME" | "POP_MARK" | "STOP":
                pass
            case _:
                raise ValueError(f"its pickle uses {op.name}, which no checkpoint needs")
    return stack.pop()


class _Pending(NamedTuple):
    name: str
    node: Any
    depth: int


def walk(path: Path, root: Any, children: Children) -> Iterator[tuple[str, Any]]:
    """Yield everything in `root` with its dotted name, in the file's order.

    The walk has limits, since a pickle's containers may even be cyclic.
    """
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
