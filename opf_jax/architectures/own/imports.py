"""Import a user's modules as a new process would, and digest their sources.

Python imports a module once for each process. Without this, a second adapter would get the first
one's module of the same name, and an edit would go unnoticed until Python is restarted.
"""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from opf_jax.files.digests import current_digest, file_digest, text_digest
from opf_jax.users_code import is_users_file

_imported_now: dict[Path, str] = {}  # The digest of each source that this command has imported.
_first_seen: WeakKeyDictionary[ModuleType, str | None] = WeakKeyDictionary()


class _UsersModule(NamedTuple):
    """An imported module that is not installed. Its `root` is the place on `sys.path`."""

    name: str
    module: ModuleType
    file: Path | None  # None for a folder without `__init__.py`.
    root: Path

    def digests(self) -> set[str | None]:
        """Return the source's digest now and when it was first seen, which an edit makes two."""
        now = current_digest(self.file) if self.file else None
        return {now, _first_seen.setdefault(self.module, now)}


def _users_modules() -> list[_UsersModule]:
    found = []
    for name, module in sys.modules.copy().items():
        attributes = getattr(module, "__dict__", {})
        spec, file = attributes.get("__spec__"), attributes.get("__file__")
        if not isinstance(spec, ModuleSpec) or spec.name != name:
            continue  # A script, or another name for a module.
        place = next(iter(spec.submodule_search_locations or ()), file)
        is_source = file is None or str(file).endswith(".py")
        if is_source and isinstance(place, str) and is_users_file(place):
            root = Path(os.path.abspath(place + "/.." * (name.count(".") + 1))).resolve()
            found.append(_UsersModule(name, module, Path(file) if file else None, root))
    return found


def sources_digest(*files: Path) -> str:
    """Digest these files, and the sources of all the user's modules that have been imported."""
    sources = {(file.name, current_digest(file)) for file in files}
    sources |= {(file.name, digest) for file, digest in _imported_now.items()}
    for found in _users_modules():
        if found.file is not None:
            sources |= {(found.file.name, digest) for digest in found.digests()}
    return text_digest(str(sorted(map(str, sources))))


def _current_code(loader: Any, name: str) -> CodeType | None:
    """Return a module's code, and never from bytecode that is older than the user's source.

    Python's own check of a `.pyc` misses an edit that keeps the file's size and its second.
    """
    if is_users_file(loader.path):
        source = Path(loader.path)
        _imported_now[source] = file_digest(source)
        with suppress(FileNotFoundError):
            if source.stat().st_ctime_ns >= os.stat(cache_from_source(loader.path)).st_mtime_ns:
                return loader.source_to_code(source.read_bytes(), loader.path)
    return SourceLoader.get_code(loader, name)


def _is_shadowed(found: _UsersModule, folders: Sequence[Path]) -> bool:
    """Say whether one of these folders has another module or package of the same name."""
    spec = PathFinder.find_spec(found.name.partition(".")[0], list(map(str, folders)))
    if spec is None or found.root in folders:
        return False
    # Any plain subfolder counts as a package, but Python prefers one that has a file.
    return spec.origin is not None or not getattr(sys.modules.get(spec.name), "__file__", None)


@contextmanager
def fresh_imports(files: Sequence[Path]) -> Iterator[None]:
    """Run a command that runs these files of the user's, and then forget what they imported.

    That covers the modules beside the files, and in the folders that the files add to `sys.path`.
    A module that the calling program has imported is shared with the files. It is set aside for the
    command only if its folder has been edited, or if the files have a module of the same name.
    """
    importlib.invalidate_caches()
    folders = [file.resolve().parent for file in files]
    known = _users_modules()
    edited = {found.root for found in known if len(found.digests()) > 1}
    outdated = [found for found in known if found.root in edited or _is_shadowed(found, folders)]
    set_aside = {found.name: sys.modules.pop(found.name) for found in outdated}
    path, shared, get_code = list(sys.path), set(sys.modules), SourceFileLoader.get_code
    SourceFileLoader.get_code = _current_code  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign]
        added = [place for place in sys.path if place not in path]
        of_libraries = [place for place in added if not is_users_file(os.path.join(place, ""))]
        roots = {*folders, *edited, *(Path(place).resolve() for place in added)}
        for found in _users_modules():
            is_new = found.name.partition(".")[0] not in shared
            if is_new and found.root in roots:
                del sys.modules[found.name]
            else:
                found.digests()  # So that a later command notices an edit.
        sys.modules.update(set_aside)
        sys.path[:] = path + of_libraries
        _imported_now.clear()
