"""`opf adapter`: write a commented adapter, for a user to fill in."""

from importlib.resources import files
from typing import Literal

from opf_jax.errors import InputError, check_choice
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file


def adapter(framework: Literal["torch", "jax"], out: StrPath = "adapter.py") -> dict[str, str]:
    """Write the new file `out`, and return its path under that key."""
    check_choice("framework", framework, ("torch", "jax"))
    template = files("opf_jax.architectures.own") / "templates" / f"{framework}_adapter.py"
    file = writable_file(out)
    try:
        with file.open("xb") as stream:
            stream.write(template.read_bytes())
    except FileExistsError:
        raise InputError(
            f"{file}: already exists; name another file, as in `opf adapter {framework} mine.py`."
        ) from None
    return {"out": str(file)}
