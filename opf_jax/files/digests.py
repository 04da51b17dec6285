"""XXH128 digests, by which results name their inputs and sweeps notice changes."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash


def file_digest(*paths: Path) -> str:
    """Hash these files' bytes end to end. For one file, this is what `xxh128sum` prints."""
    state = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as stream:
            while block := stream.read(1 << 18):
                state.update(block)
    return f"xxh128:{state.hexdigest()}"


@lru_cache(maxsize=4096)
def _digest_of_revision(path: Path, size: int, modified: int) -> str:
    return file_digest(path)


def current_digest(path: Path) -> str | None:
    """Hash a file unless it is as it was when last hashed. A missing file gives None."""
    if not path.is_file():
        return None
    status = path.stat()
    return _digest_of_revision(path, status.st_size, status.st_mtime_ns)


def array_digest(arrays: Iterable[np.ndarray]) -> str:
    """Hash these arrays' shapes, types and values."""
    state = xxhash.xxh3_128()
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"xxh128:{state.hexdigest()}"


def text_digest(text: str) -> str:
    """Hash some text to a name that is safe in any file system."""
    return xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))
