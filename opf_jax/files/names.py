"""What the names of checkpoints say: their order, and the training step."""

import re
from pathlib import PurePosixPath

_STEP = re.compile(r"(?:step|epoch|iter|update)[a-z]*[_=-]?(\d+)|^(\d+)$")


def natural(name: str) -> tuple[list[int | str], str]:
    """Give a sort key that puts epoch 9 before epoch 10."""
    pieces = re.split(r"([0-9]+)", name)  # Text and numbers alternate, beginning with text.
    key = [int(piece) if index % 2 else piece.casefold() for index, piece in enumerate(pieces)]
    return key, name


def step_in_name(name: str) -> int | None:
    """Read the step, epoch or iteration that a checkpoint's name gives."""
    found = _STEP.search(PurePosixPath(name.lower()).stem)
    return int(found[1] or found[2]) if found else None
