import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from opf_jax import InputError
from opf_jax.files import torch_file
from opf_jax.files.inert_pickle import load_inert
from opf_jax.files.torch_file import TorchFile
from tests.helpers import View, mutate, read_weights, save_archive, save_torch, state_dict

FOUR = np.arange(4, dtype=np.float32)


@pytest.mark.parametrize("name", ["views", "shared", "dtypes", "cuda", "nested", "legacy"])
def test_tensors_read_exactly(data, name):
    file, expected = (
        TorchFile(data / f"tdmpc2/torch_{name}.pt"),
        np.load(data / f"tdmpc2/torch_{name}.npz"),
    )
    found = {key.replace(".", "/"): x for key, x in file.tensors().items()}
    assert found.keys() == {key.replace(".", "/") for key in expected}
    for key in expected:
        tensor = found[key.replace(".", "/")]
        tensor = tensor.astype("f") if tensor.dtype.name == "bfloat16" else tensor
        np.testing.assert_array_equal(tensor, expected[key], strict=True)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_reads_as_pickle_reads_it(protocol):
    shared = [1.5, None]
    tree = {"a": shared, "b": (shared, (), (1,), True), 3: ["é", -(10**30), {"c": 70000}]}
    assert load_inert(pickle.dumps(tree, protocol)) == tree


def test_a_payload_is_not_run(data, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = save_torch(
        tmp_path / "model.pt", {"model": state_dict(data / "tdmpc2/single_old.pt"), "x": Payload()}
    )
    assert read_weights(path).config.latent_dim == 24
    assert TorchFile(path).root["x"].name.endswith("mkdir")
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickle.dumps(Payload()))
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (View(FOUR, 1, (4,), (1,)), "outside its storage"),
        (View(FOUR, 0, (2, 2), (1, 3)), "outside its storage"),
        (View(FOUR, -1, (1,), (1,)), "impossible"),
        (View(FOUR, 3, (4,), (-1,)), "impossible"),
        (View(FOUR, 0, (1,) * 99, (1,) * 99), "impossible"),
        (View(FOUR, 0, (2, 2), (1,)), "damaged"),
        (View(FOUR, 0, (10**6, 10**6), (0, 0)), "times the data"),
    ],
)
def test_views_must_fit(tmp_path, view, message):
    with pytest.raises(InputError, match=message):
        TorchFile(save_torch(tmp_path / "x.pt", {"x": view})).tensors()


def test_files_that_share_a_pickle_keep_their_own_values_and_checks(tmp_path):
    first, second = (save_torch(tmp_path / f"{n}.pt", {"x": FOUR * n}) for n in (1, 2))
    np.testing.assert_array_equal(TorchFile(first).tensors()["x"], FOUR)
    np.testing.assert_array_equal(TorchFile(second).tensors()["x"], 2 * FOUR)
    with zipfile.ZipFile(first) as whole, zipfile.ZipFile(tmp_path / "short.pt", "w") as short:
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[: 8 if "/data/" in name else None])
    with pytest.raises(InputError, match="outside its storage"):
        TorchFile(tmp_path / "short.pt").tensors()


def test_a_flipped_bit_in_a_weight_is_noticed(data, tmp_path):
    source = data / "tdmpc2/single_old.pt"
    content = bytearray(source.read_bytes())
    content[content.index(state_dict(source)["_pi.1.weight"].tobytes()) + 40] ^= 1
    (tmp_path / "x.pt").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        read_weights(tmp_path / "x.pt")


def test_a_recompressed_file_reads_and_a_huge_one_is_refused(tmp_path, monkeypatch):
    path = save_torch(tmp_path / "x.pt", {"x": FOUR}, compression=zipfile.ZIP_DEFLATED)
    np.testing.assert_array_equal(TorchFile(path).root["x"], FOUR)
    monkeypatch.setattr(torch_file, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        TorchFile(path)


def test_bombs_are_refused_under_a_memory_cap(tmp_path):
    pickles = {
        "nesting": b"]" * 100_000 + b"a" * 99_999 + b".",
        "cycle": b"]q\x00h\x00a.",
        "laughs": b"]q\x00" + b"(h\x00h\x00lq\x00" * 60 + b".",
        "hash": b"})" + b"\x85" * 300_000 + b"Ns.",
        "memo": b"Nr\xff\xff\xff\x7f.",
        "length": b"\x8e" + (1 << 40).to_bytes(8, "little") + b".",
        "opcodes": b"N0" * 600_000 + b"N.",
        "copies": b"ccollections\nOrderedDict\nq\x00(("
        + b"K\x01N\x86" * 50_000
        + b"ltq\x01"
        + b"h\x00h\x01R" * 50_000
        + b".",
        "pickle": b"\0" * (70 << 20),
    }
    for name, content in pickles.items():
        save_archive(tmp_path / f"{name}.pt", content, compression=zipfile.ZIP_DEFLATED)
    save_archive(tmp_path / "zip.pt", b"N.", {"0": bytes(200 << 20)}, zipfile.ZIP_DEFLATED)
    code = """
import pathlib, resource, sys
from opf_jax.errors import InputError
from opf_jax.files.torch_file import TorchFile
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2)
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        file = TorchFile(path)
        print(path.stem, len(file.tensors()))
    except InputError:
        print(path.stem, "refused")
"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path], text=True, env=env
    ).splitlines()
    harmless = {"hash": "0", "memo": "0", "copies": "0"}
    assert dict(map(str.split, lines)) == dict.fromkeys([*pickles, "zip"], "refused") | harmless


@pytest.mark.parametrize(
    "name",
    [
        "tdmpc2/torch_views.pt",
        "tdmpc2/torch_legacy.pt",
        "tdmpc2/single_old.pt",
        "lewm/a_object.ckpt",
    ],
)
def test_fuzzed_files_are_read_or_refused(data, tmp_path, name):
    """Small files are mutated whole, and models in their pickle, behind a valid checksum."""
    rng, refused, source = np.random.default_rng(0), 0, data / name
    rounds = int(os.environ.get("OPF_FUZZ_ROUNDS", 150))
    for _ in range(rounds):
        (path := tmp_path / "x.pt").unlink(missing_ok=True)
        try:
            if "torch_" in name:
                path.write_bytes(mutate(source.read_bytes(), rng))
                for tensor in TorchFile(path).tensors().values():
                    tensor.tobytes()
            else:
                with zipfile.ZipFile(source) as archive:
                    members = {n.split("/", 1)[1]: archive.read(n) for n in archive.namelist()}
                storages = {n[5:]: x for n, x in members.items() if n.startswith("data/")}
                read_weights(save_archive(path, mutate(members["data.pkl"], rng), storages))
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert rounds / 4 < refused < rounds
