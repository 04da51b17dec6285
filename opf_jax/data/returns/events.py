"""Read the scalars in TensorBoard's event files as a table of steps, tags and values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opf_jax.errors import Flag, InputError
from opf_jax.files.tables import Table

_FRAME_BYTES = 16  # A record has its length and two checksums around it.
_SMALL_BYTES = 4096


class _EventFile(NamedTuple):
    began_at: float
    scalars: list[tuple[str, str, str]]
    flags: list[Flag]


def is_event_file(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"brain.Event:" in stream.read(64)


def event_files_under(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.rglob("*tfevents*")) if file.is_file())
    return list(filter(is_event_file, files))


def _scalar(value: Any) -> np.floating | None:
    """Read one number. PyTorch writes it plainly, and TensorFlow and Flax as a tensor."""
    if value.HasField("simple_value"):
        return np.float32(value.simple_value)
    if not value.HasField("tensor") or any(dim.size != 1 for dim in value.tensor.tensor_shape.dim):
        return None
    from tensorboard.util.tensor_util import make_ndarray

    array = make_ndarray(value.tensor)
    return array.flat[0] if array.dtype.kind in "iuf" else None


def _events(file: Path) -> Iterator[tuple[int, Any]]:
    """Yield each event and its end in the file, up to the first that is cut short or damaged.

    TensorBoard's own loader sums every byte of a video in Python. So the checksum of a large
    record is checked here only if it holds a number.
    """
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    size = file.stat().st_size
    with file.open("rb") as stream:
        while (start := stream.tell()) + _FRAME_BYTES <= size:
            length = int.from_bytes(stream.read(12)[:8], "little")
            if start + length + _FRAME_BYTES > size:
                return
            record, checksum = stream.read(length), int.from_bytes(stream.read(4), "little")
            try:
                event = Event.FromString(record)
            except DecodeError:
                return
            numbers = (_scalar(value) is not None for value in event.summary.value)
            if (length < _SMALL_BYTES or any(numbers)) and masked_crc32c(record) != checksum:
                return
            yield stream.tell(), event


def _read_file(file: Path) -> _EventFile:
    size, read, began_at, scalars = file.stat().st_size, 0, 0.0, []
    for end, event in _events(file):
        read, began_at = end, began_at or event.wall_time
        for value in event.summary.value:
            if (number := _scalar(value)) is not None:
                scalars.append((str(event.step), value.tag, str(number)))
    if (unread := size - read) <= 0:
        return _EventFile(began_at, scalars, [])
    reached = f"up to step {scalars[-1][0]}" if scalars else "without finding a number"
    message = f"{file} was read {reached}. Its last {unread:,} bytes are half-written or damaged."
    return _EventFile(began_at, scalars, [Flag("log_cut_short", message)])


def _run_names(folder: Path, files: list[Path]) -> dict[Path, str]:
    """Name each file's run by its folder, without an ending that all share, as in a/tensorboard."""
    parts = {file: file.parent.relative_to(folder).parts for file in files}
    while min(map(len, parts.values())) > 1 and len({own[-1] for own in parts.values()}) == 1:
        parts = {file: own[:-1] for file, own in parts.items()}
    return {file: "/".join(own) or "." for file, own in parts.items()}


def read_events(path: Path, files: list[Path]) -> tuple[Table, list[Flag]]:
    """Join the event files of a path in the order in which they were begun. A folder is a `run`."""
    runs = _run_names(path if path.is_dir() else path.parent, files)
    read = sorted(((_read_file(file), file) for file in files), key=lambda pair: pair[0].began_at)
    rows = [(*scalar, runs[file]) for events, file in read for scalar in events.scalars]
    flags = [flag for events, _ in read for flag in events.flags]
    if not rows:
        causes = [f"{path}: its TensorBoard events hold no numbers.", *(x.message for x in flags)]
        raise InputError(" ".join(causes))
    columns = ["step", "tag", "value", "run"]
    cells = pd.DataFrame(rows, range(1, len(rows) + 1), columns)
    return Table(path, cells, {column: column for column in columns}, None), flags
