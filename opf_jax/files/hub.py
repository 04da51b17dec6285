"""Turn `hf://owner/repo/path` into a local path, through huggingface_hub and its cache."""

import glob
import os
import re
from pathlib import Path
from urllib.parse import unquote

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath

PREFIX = "hf://"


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
