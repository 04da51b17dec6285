"""Say what a file holds that could not be read as episodes, and how to get it read."""

import re
import shlex
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from opf_jax.data.layouts.roles import Roles
from opf_jax.errors import InputError, listed
from opf_jax.files.arrays import Header, header_of
from opf_jax.files.paths import first_bytes

RECIPE = (
    "Load it with its own library, and save it with np.savez(FILE, obs=…, action=…, reward=…, "
    'length=…). The five lines are under "Any other format" in docs/episodes.md.'
)
_BY_SUFFIX = {
    suffix: name
    for name, suffixes in {
        "Zarr": ".zarr .zgroup .zarray",
        "Lance": ".lance",
        "Parquet": ".parquet",
        "Arrow": ".arrow .feather",
        "TFRecord (RLDS)": ".tfrecord .tfrecords",
        "pickle": ".pkl .pickle",
        "single .npy arrays": ".npy",
        "TensorDict memmap": ".memmap",
        "safetensors": ".safetensors",
        "MessagePack": ".msgpack",
        "a ROS bag": ".bag .mcap",
        "MATLAB": ".mat",
        "video": ".mp4 .avi .gif",
        "a table of text": ".csv .tsv",
        "JSON": ".json .jsonl",
    }.items()
    for suffix in suffixes.split()
}
_BY_FIRST_BYTES = {b"PAR1": "Parquet", b"\x93NUMPY": "single .npy arrays", b"\x80": "pickle"}
_ARCHIVES = (".gz", ".tgz", ".tar", ".zip", ".bz2", ".xz", ".zst")
_FILES_EXAMINED = 200
_HINTS = {  # An array takes the first role whose pattern is in its name.
    "next_obs": r"next|prime|tp1|^(s|o|obs)2$",
    "reward": r"rew|^r(_t)?$",
    "action": r"(?<![a-z])ac(t|s)|ctrl|control|command|cmd|torque|^[au]s?(_t)?$",
    "done": r"done|term|trunc|timeout|over|finish|^d$",
    "first": r"first|reset|new",
    "episode": r"(ep|traj|demo|rollout|trial).*(id|index|num)",
    "obs": r"ob(s|$)|state|pos|vel|sensor|joint|proprio|^[sox]s?(_t)?$",
}


def _format_of(path: Path) -> str | None:
    if path.is_file():
        head = first_bytes(path, 8)
        if by_bytes := [name for magic, name in _BY_FIRST_BYTES.items() if head.startswith(magic)]:
            return by_bytes[0]
    inner = islice(path.rglob("*"), _FILES_EXAMINED) if path.is_dir() else ()
    names = (file.name.replace("zarr.json", ".zarr") for file in (path, *inner))
    suffixes = {suffix for name in names for suffix in re.findall(r"\.[a-z0-9]+", name)}
    return next((name for suffix, name in _BY_SUFFIX.items() if suffix in suffixes), None)


def unknown_format(path: Path) -> InputError:
    """Refuse a file or a folder, and name its format if that shows."""
    if name := _format_of(path):
        return InputError(f"{path}: its format is {name}, which opf-jax does not read. {RECIPE}")
    if path.suffix in _ARCHIVES:
        return InputError(f"{path}: this is an archive; unpack it first.")
    kind = "has no episode files" if path.is_dir() else "is not an episode file"
    return InputError(
        f"{path}: it {kind}. opf-jax reads .npz, HDF5 and Torch files, folders of them, Minari "
        f"datasets and runs with a replay. Is it in another format? {RECIPE}"
    )


def _likely_role(name: str, header: Header, stored: Mapping[str, Any], rows: int) -> str | None:
    shape, dtype = header
    if dtype.kind not in "biuf" or not shape:
        return None
    if dtype == "uint8" and len(shape) > 3:
        return None if "next" in name else "pixels"
    if len(shape) == 1 and shape[0] < rows - 1 and dtype.kind in "iu":
        values = stored[name][:]
        if values.sum() in (rows, rows - len(values)):
            return "length"
        is_rising = len(values) > 1 and (values[1:] > values[:-1] + 1).all()
        return "offsets" if is_rising and (values[0] == 0 or values[-1] >= rows - 1) else None
    hinted = (role for role, hint in _HINTS.items() if re.search(hint, name, re.IGNORECASE))
    return next(hinted, "done" if dtype.kind == "b" else None)


def inventory(stored: Mapping[str, Any], roles: Roles, *needed: str) -> str:
    """List a file's arrays, and fill in `--arrays` as far as their names and shapes allow.

    Each of the `needed` roles that nothing suits is left as NAME.
    """
    headers = {name: header_of(stored, name) for name in stored}
    found = {role: roles.entries(stored, role, "") for role in (*_HINTS, "pixels")}
    known = {name for entries in found.values() for name in entries.values()}
    known |= {*roles.named, *roles["done"], *roles["reward"], *(f"next/{name}" for name in stored)}
    sizes = sorted(header.shape[0] for header in headers.values() if header.shape)
    rows = min((size for size in sizes if 2 * size > sizes[-1]), default=0)
    likely: dict[str, list[str]] = {}
    for name in (name for name in stored if name not in known):
        role = _likely_role(name, headers[name], stored, rows)
        if role and not found.get(role) and role not in roles.stated:
            likely.setdefault(role, []).append(name)
    filled = {role: "+".join(names) for role, names in roles.stated.items()}
    for role, names in likely.items():
        is_clear = len(names) == 1 or role in ("obs", "next_obs", "done")
        filled[role] = "+".join(names) if is_clear else "NAME"
    has_end = filled.keys() & {"first", "episode", "length", "offsets"}
    for role in needed:
        if not filled.get(role) and not (role == "done" and has_end):
            filled[role] = "NAME"
    option = shlex.quote(",".join(f"{role}={names}" for role, names in filled.items()))
    arrays = [f"{name} {header.shape}" for name, header in headers.items()]
    return f"It holds {listed(arrays, 30)}. Check and set their roles: --arrays {option}"
