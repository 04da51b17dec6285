"""`load_weights` reads what each library's own saving function writes."""

import dataclasses
import os
import pickle
from collections import OrderedDict
from typing import NamedTuple

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from flax.core import FrozenDict
from flax.serialization import to_bytes

import opf_jax as opf
from tests.helpers import save_torch

KERNEL = np.arange(6, dtype=np.float32).reshape(2, 3)
NARROW = np.array([1.5, -2], ml_dtypes.bfloat16)
TREE = {"dense": {"kernel": KERNEL, "scale": NARROW}, "count": np.arange(2, dtype=np.int32)}
FLAT = {"dense.kernel": KERNEL, "dense.scale": NARROW, "count": TREE["count"]}


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass
class State:
    params: object
    note: str = "text"


def assert_holds(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
        assert found[name].flags.writeable


def save_orbax(path):
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(path) as manager:
        on_device = {
            "dense": TREE["dense"] | {"kernel": jnp.asarray(KERNEL)},
            "count": TREE["count"],
        }
        manager.save(7, args=ocp.args.StandardSave(on_device))
    return path / "7"


def save_safetensors(path):
    from safetensors.flax import save_file

    save_file({name: jnp.asarray(array) for name, array in FLAT.items()}, path)
    return path


def written(content):
    def write(path):
        path.write_bytes(content())
        return path

    return write


FORMATS = {
    "torch": lambda path: save_torch(path, TREE),
    "safetensors": save_safetensors,
    "msgpack": written(lambda: to_bytes(TREE)),
    "orbax": save_orbax,
    **{f"pickle {n}": written(lambda n=n: pickle.dumps(TREE, n)) for n in (2, 4, 5)},
}


@pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_arrays(save, tmp_path):
    assert_holds(opf.load_weights(save(tmp_path / "weights")), FLAT)


def test_an_npz_keeps_its_names(tmp_path):
    np.savez(tmp_path / "x.npz", **{"dense/kernel": KERNEL, "note": "text"})
    assert_holds(opf.load_weights(tmp_path / "x.npz"), {"dense/kernel": KERNEL})


@pytest.mark.parametrize("protocol", [4, 5])
def test_the_containers_and_arrays_that_people_pickle(tmp_path, protocol):
    cube = np.arange(24.0).reshape(2, 3, 4)
    inner = OrderedDict(
        jax=jnp.asarray(KERNEL), turned=cube.transpose(1, 2, 0), big=KERNEL.astype(">f4")
    )
    tree = State(Pair(FrozenDict(inner), [KERNEL.T, np.float32(3)]))
    (tmp_path / "x.pkl").write_bytes(pickle.dumps(tree, protocol))
    expected = {f"params.0.{name}": np.asarray(array) for name, array in inner.items()}
    expected |= {"params.0.big": KERNEL, "params.1.0": KERNEL.T, "params.1.1": np.float32(3)}
    assert_holds(opf.load_weights(tmp_path / "x.pkl"), expected)


def test_a_pickles_code_is_not_run(tmp_path):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "x.pkl").write_bytes(pickle.dumps({"w": KERNEL, "extra": Makes()}))
    assert_holds(opf.load_weights(tmp_path / "x.pkl"), {"w": KERNEL})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["torch", "safetensors", "msgpack", "pickle 4"])
def test_a_truncated_file_is_refused(name, tmp_path):
    path = FORMATS[name](tmp_path / "weights")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(opf.InputError, match="truncated"):
        opf.load_weights(path)
