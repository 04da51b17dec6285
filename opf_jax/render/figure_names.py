"""Which figures a folder may hold, and which of those files are ours. This loads no Matplotlib."""

import base64
from collections.abc import Iterable
from pathlib import Path

from opf_jax.errors import Flag, listed
from opf_jax.results.store.folder import PAGE

REGRET_FIGURES = ("regret", "regret_horizon")
REPORT_FIGURES = (
    *("overview", "comparison", "probes", "bellman", "horizon", "functionals", "episodes"),
    *REGRET_FIGURES,
)
_SIGNATURE = "drawn by opf-jax"
SIGNED = {"png": {"Software": _SIGNATURE}, "pdf": {"Creator": _SIGNATURE}}


def _is_ours(file: Path) -> bool:
    """Look for our signature. An older, unsigned figure is known by being in the page."""
    if not file.is_file():
        return False
    if _SIGNATURE.encode() in file.read_bytes():
        return True
    picture, page = file.with_suffix(".png"), file.with_name(PAGE)
    if not (picture.is_file() and page.is_file()):
        return False
    content = picture.read_bytes()
    return _SIGNATURE.encode() not in content and base64.b64encode(content) in page.read_bytes()


def foreign_files(folder: Path, figures: Iterable[str]) -> list[Path]:
    files = [folder / f"{name}.{kind}" for name in figures for kind in SIGNED]
    return [file for file in files if file.exists() and not _is_ours(file)]


def kept_flags(folder: Path, figures: Iterable[str]) -> list[Flag]:
    """Flag the user's own files that have the names of these figures."""
    names = [file.name for file in foreign_files(folder, figures)]
    if not names:
        return []
    message = f"opf-jax did not write {listed(names)} in the output folder, and left it as it is."
    return [Flag("kept_files", message)]
