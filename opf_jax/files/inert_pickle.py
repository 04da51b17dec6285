"""Read a pickle as plain data. Nothing that it names is imported or called.

`pickle.Unpickler` can be kept from importing, but not from allocating what a file declares or
from hashing keys nested deeply enough to crash the interpreter. So the opcodes are run here.
"""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

MAX_OPCODES = 1_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    op.name
    for op in pickletools.opcodes
    if op.arg and not op.stack_before and op.stack_after not in ([], [pickletools.anyobject])
}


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


def load_inert(stream: Any, rebuild: Callable[[Record], Any] = lambda record: record) -> Any:
    """Read one pickle from `stream` into dicts, lists, tuples, scalars and records.

    Sets become lists. `rebuild` may replace each record as it is made; a persistent id arrives
    as the record named "persistent". A malformed pickle raises a built-in exception.
    """
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[Any, Any] = {}

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for number, (op, arg, _) in enumerate(pickletools.genops(stream)):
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
