"""Read the arrays of a checkpoint in any usual format, without running any of its code."""

import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz
from opf_jax.files.inert_pickle import load_inert, walk
from opf_jax.files.orbax_folders import is_orbax, restore_step
from opf_jax.files.paths import StrPath, existing_file, first_bytes, local_path
from opf_jax.files.pickle_file import as_array, children
from opf_jax.files.torch_file import TorchFile, is_torch_file

Arrays = dict[str, np.ndarray]
_SAFETENSORS_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "I8": np.int8,
    "U64": np.uint64,
    "U32": np.uint32,
    "U16": np.uint16,
    "U8": np.uint8,
    "BOOL": np.bool_,
}
_MSGPACK_MAPS = (*range(0x81, 0x90), 0xDE, 0xDF)  # A Flax file begins with one of these bytes.


def is_safetensors(file: Path) -> bool:
    """Look for the length of a header, followed by the JSON that it is."""
    head = first_bytes(file, 9)
    return head[8:] == b"{" and int.from_bytes(head[:8], "little") < file.stat().st_size


def read_safetensors(file: Path) -> Arrays:
    import safetensors

    try:
        tensors = safetensors.deserialize(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"{file}: it is truncated or damaged ({error}); copy it again.") from error
    arrays = {}
    for name, tensor in sorted(tensors, key=lambda named: named[0]):
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise InputError(f"{file}: {name} is {tensor['dtype']}; use unquantised weights.")
        dtype = _SAFETENSORS_TYPES[tensor["dtype"]]
        arrays[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
    return arrays


def _arrays_in(path: Path, tree: Any) -> Arrays:
    found = {}
    for name, node in walk(path, tree, children):
        is_array = isinstance(node, np.ndarray | np.generic)
        array = np.asarray(node) if is_array else as_array(node)
        if array is not None:
            found[name] = array
    return found


def _read_torch(file: Path) -> Arrays:
    torch_file = TorchFile(file)
    tensors = torch_file.tensors()
    torch_file.verify(tensors.values())
    return tensors


def _read(path: Path) -> Arrays:
    if is_orbax(path):
        return _arrays_in(path, restore_step(path))
    file = existing_file(path)
    (first,) = first_bytes(file, 1)
    if is_safetensors(file):
        return read_safetensors(file)
    if is_torch_file(file):
        return _read_torch(file)
    if zipfile.is_zipfile(file):
        return dict(Npz(file))
    if first == 0x80:
        with file.open("rb") as stream:
            return _arrays_in(file, load_inert(stream))
    if first in _MSGPACK_MAPS:
        from flax.serialization import msgpack_restore

        return _arrays_in(file, msgpack_restore(file.read_bytes()))
    raise InputError(
        f"{file}: it is no Torch, safetensors, .npz, msgpack or pickle file, or it is truncated. "
        "For another format, give your adapter a load(path)."
    )


def load_weights(path: StrPath) -> dict[str, np.ndarray]:
    """Read a checkpoint's arrays by name, without Torch and without running any of its code.

    The formats are Torch, safetensors, `.npz`, Flax msgpack, plain pickles and Orbax folders.
    The keys of nested containers are joined by dots, so `{"model": {"w": w}}` gives "model.w".
    Whatever is not an array of numbers is left out.
    """
    local = local_path(path)
    try:
        arrays = _read(local)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own exceptions, and Orbax raises plain ones.
        raise InputError(
            f"{local}: it cannot be read ({str(error)[:200]}); it may be truncated or damaged."
        ) from error
    numbers = {name: array for name, array in arrays.items() if array.dtype.kind not in "OSU"}
    if not numbers:
        raise InputError(f"{local}: it holds no arrays.")
    # The copies are writable and do not depend on the file any more.
    return {name: array.astype(array.dtype.newbyteorder("=")) for name, array in numbers.items()}
