"""Write Torch files without Torch, well formed or not, and read results tersely."""

import contextlib
import pickle
import zipfile
from typing import NamedTuple

import jax
import numpy as np

from opf_jax.architectures.discovery import locate
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.files.torch_file import TorchFile

_STORAGES = {"float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16"}
_STORAGES |= {"int64": "Long", "int32": "Int", "int8": "Char"}


# A program that runs the command line, and kills it once it has saved %d results.
KILLED_AFTER = """
import os, signal, sys, threading
from opf_jax.cli import main
from opf_jax.jobs import cache
write, written, lock = cache.write_result, [], threading.Lock()
def write_until_killed(*arguments):
    with lock:
        written.append(write(*arguments))
        if len(written) == %d:
            os.kill(os.getpid(), signal.SIGKILL)
cache.write_result = write_until_killed
main(sys.argv[1:])
"""


class View(NamedTuple):
    """A tensor whose geometry is stated, whether or not it fits its storage."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


def _pickled(node, storages):
    if isinstance(node, np.ndarray):
        flat = np.array(node, order="C")
        node = View(flat, 0, flat.shape, tuple(s // flat.itemsize for s in flat.strides))
    if isinstance(node, View):
        key = str(len(storages))
        storages[key] = node.storage.tobytes()
        kind = f"ctorch\n{_STORAGES[node.storage.dtype.name]}Storage\n".encode()
        before, *after = (_pickled(x, {}) for x in ("storage", key, "cpu", node.storage.size))
        geometry = b"".join(_pickled(x, {}) for x in (*node[1:], False, None))
        return (
            b"ctorch._utils\n_rebuild_tensor_v2\n(("
            + before
            + kind
            + b"".join(after)
            + b"tQ"
            + geometry
            + b"tR"
        )
    if isinstance(node, dict):
        return b"}(" + b"".join(_pickled(x, storages) for item in node.items() for x in item) + b"u"
    return pickle.dumps(node, 2)[2:-1]


def save_archive(path, pickled, storages=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", pickled)
        for key, content in (storages or {}).items():
            archive.writestr(f"archive/data/{key}", content)
    return path


def save_torch(path, tree, **options):
    storages = {}
    return save_archive(path, b"\x80\x02" + _pickled(tree, storages) + b".", storages, **options)


def mutate(content, rng, places=None):
    """Damage some bytes anywhere, or just after one of these places."""
    content = bytearray(content)
    start = (
        rng.integers(len(content)) if places is None else rng.choice(places[:-1]) + rng.integers(2)
    )
    match rng.integers(4):
        case 0:
            del content[start:]
        case 1:
            content[start] = rng.integers(256)
        case 2:
            content[start : start + 4] = b"\xff\xff\xff\x7f"
        case _:
            content[start : start + rng.integers(9)] = rng.bytes(rng.integers(4))
    return bytes(content)


def read_weights(path, **options):
    return BuiltInLoader(options=options).read_weights(locate(path))


def state_dict(path):
    """A checkpoint's tensors, as writable copies."""
    return {k.removeprefix("model."): np.array(x) for k, x in TorchFile(path).tensors().items()}


def edited(source, target, **changes):
    """A copy of a checkpoint with these tensors scaled; `__` in a keyword stands for a dot."""
    state = state_dict(source)
    for name, factor in changes.items():
        state[name.replace("__", ".")] *= np.float32(factor)
    return save_torch(target, {"model": state})


def messages(result, code):
    """All that a result's flags with this code say."""
    return " ".join(flag["message"] for flag in result["flags"] if flag["code"] == code)


def codes(result):
    return {flag["code"] for flag in result["flags"]}


def values(result):
    return {name: estimate["value"] for name, estimate in result["metrics"].items()}


@contextlib.contextmanager
def compilations(phase="jaxpr_to_mlir_module"):
    """Yield a list that gains the name of each program that is lowered, or in another phase."""
    seen, active = [], [True]

    def listen(event, *_, fun_name="", **__):
        if active and event.endswith(f"{phase}_duration"):
            seen.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        active.clear()
