"""Trees of arrays in Orbax's folders. No other module calls Orbax."""

import errno
import json
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError

_TREE_MARKER = "_METADATA"
_CHECKPOINT_MARKER = "_CHECKPOINT_METADATA"


def is_orbax(path: Path) -> bool:
    """Return whether a folder is a saved tree, or one step of a `CheckpointManager`."""
    return (path / _TREE_MARKER).is_file() or (path / _CHECKPOINT_MARKER).is_file()


def save_tree(path: Path, tree: Any) -> None:
    """Write a new folder, inside one that exists."""
    import orbax.checkpoint as ocp

    # The leaves are NumPy arrays, because JAX ones record their device and restore only there.
    tree = jax.tree.map(np.asarray, tree)
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    # The space is checked first, because Orbax's threads log a traceback for each write that fails.
    if shutil.disk_usage(path.parent).free < sum(leaf.nbytes for leaf in jax.tree.leaves(tree)):
        raise full
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path, tree)
    except ValueError as error:  # TensorStore reports a full disk in this way.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise full from error


def restore_tree(path: Path) -> Any:
    """Read a tree as NumPy arrays, whichever devices it was saved from."""
    import orbax.checkpoint as ocp

    with ocp.PyTreeCheckpointer() as checkpointer:
        metadata = checkpointer.metadata(path.absolute())
        # Later versions of Orbax wrap the tree of metadata once or twice.
        metadata = getattr(metadata, "item_metadata", metadata)
        metadata = getattr(metadata, "tree", metadata)
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), metadata)
        return checkpointer.restore(path.absolute(), restore_args=as_numpy)


class OrbaxLeaves:
    """A saved tree, whose leaves are read one at a time, whichever devices they were saved from.

    Attributes:
        names: The leaves' keys, joined by dots.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._metadata = json.loads((path / _TREE_MARKER).read_bytes())
            self.names = [
                ".".join(str(level["key"]) for level in leaf["key_metadata"])
                for leaf in self._metadata["tree_metadata"].values()
                if not leaf["value_metadata"].get("skip_deserialize")
            ]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> InputError:
        return InputError(
            f"{self.path}: this Orbax folder is incomplete or damaged ({str(error)[:200]}); "
            "copy it again."
        )

    def read(self, name: str) -> np.ndarray:
        import tensorstore

        if name not in self.names:
            raise InputError(f"{self.path}: it has no {name}, so another program wrote it.")
        files = {"driver": "file", "path": f"{self.path.absolute()}/"}
        if self._metadata.get("use_ocdbt", (self.path / "manifest.ocdbt").is_file()):
            files = {"driver": "ocdbt", "base": files}  # type: ignore[dict-item]
        driver = "zarr3" if self._metadata.get("use_zarr3") else "zarr"
        spec: dict[str, Any] = {"driver": driver, "kvstore": files, "path": name}
        if self._metadata.get("store_array_data_equal_to_fill_value"):
            spec["fill_missing_data_reads"] = False  # A lost file must not read as zeros.
        try:
            return np.asarray(tensorstore.open(spec, open=True).result().read().result())
        except ValueError as error:
            raise self._damaged(error) from error


def restore_step(path: Path) -> Any:
    """Read a tree, or all the trees in a manager's step by the names of their items."""
    if (path / _TREE_MARKER).is_file():
        return restore_tree(path)
    folders = [marker.parent for marker in path.glob(f"*/{_TREE_MARKER}")]
    items = {folder.name: restore_tree(folder) for folder in folders}
    return items["default"] if list(items) == ["default"] else items
