"""Find an input, on the disk or on the hub, and say what it is if it cannot be read."""

import glob
import os
import re
from pathlib import Path
from typing import TypeGuard
from urllib.parse import unquote

from opf_jax.errors import InputError

StrPath = str | os.PathLike[str]
PREFIX = "hf://"


def is_path(value: object) -> TypeGuard[StrPath]:
    return isinstance(value, str | os.PathLike)


def first_bytes(file: Path, count: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(count)


def existing_file(path: StrPath) -> Path:
    """Return `path` if it is a file with real content, and refuse it otherwise."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"{file}: this is a folder; give a file.")
    try:
        head = first_bytes(file, 64)
    except FileNotFoundError:
        raise InputError(f"{file}: no such file; check the path.") from None
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from None
    if not head:
        raise InputError(f"{file}: the file is empty; copy or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{file}: this is a Git LFS pointer, not the data; run `git lfs pull`.")
    return file


def local_path(path: StrPath, *, beside: tuple[str, ...] = ()) -> Path:
    """Download `hf://[datasets/]owner/repo[@revision][/path]`, and pass any other path through.

    The path within the repository is a file, a folder or a glob. Files with the names `beside`
    are fetched from a file's folder too.
    """
    text = os.fspath(path)
    if not text.startswith(PREFIX):
        return Path(text).expanduser()
    import huggingface_hub

    # These revisions have slashes of their own. Any other must spell a slash as %2F.
    escaped = re.sub(r"@refs/(pr|convert)/", r"@refs%2F\1%2F", text.removeprefix(PREFIX), count=1)
    parts = escaped.strip("/").split("/")
    kind = "model"
    if parts[0] == "datasets":
        kind = "dataset"
        parts = parts[1:]
    if len(parts) < 2 or ".." in parts:
        raise InputError(f"{text}: write hf://owner/repo/path, or hf://datasets/owner/repo/path.")
    repo, _, revision = "/".join(parts[:2]).partition("@")
    inner = "/".join(parts[2:])
    patterns = [inner, f"{inner}/*", *("/".join([*parts[2:-1], name]) for name in beside)]
    try:
        root = huggingface_hub.snapshot_download(
            repo,
            repo_type=kind,
            revision=unquote(revision) or None,
            allow_patterns=patterns if inner else None,
        )
    except Exception as error:  # The classes differ between its versions and their HTTP clients.
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{text}: could not be downloaded ({cause}). Check the name, the network and HF_TOKEN."
        ) from error
    # Patterns that match nothing are no error to the hub.
    if not glob.glob(os.path.join(glob.escape(root), inner)):
        raise InputError(f"{text}: {repo} has no {inner}; check the path.")
    return Path(root, inner)
