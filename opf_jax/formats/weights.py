"""What a key map makes of a checkpoint."""

from typing import Any, NamedTuple

from opf_jax.errors import Flag


class Weights(NamedTuple):
    """A checkpoint as a Flax parameter tree, before a task or action statistics are chosen.

    Attributes:
        architecture: "tdmpc2" or "lewm".
        config: the architecture's frozen dataclass, whose fields are JSON scalars.
        params: nested dicts of NumPy arrays, which may be views of a memory map.
        flags: what had to be assumed in reading it.
    """

    architecture: str
    config: Any
    params: dict[str, Any]
    flags: tuple[Flag, ...] = ()
