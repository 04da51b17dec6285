"""From what a user passed as checkpoints to the entries of a run."""

from collections.abc import Sequence

from opf_jax.architectures.discovery import discover, locate
from opf_jax.architectures.entries import Entry, FileEntry
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.files.paths import StrPath
from opf_jax.jobs.options import Options


def built_in_loader(options: Options) -> BuiltInLoader:
    return BuiltInLoader(options.task, options.discount, options.architecture_options)


class Models:
    """Finds checkpoints, which all load under one run's options."""

    def __init__(self, options: Options) -> None:
        self._loader = built_in_loader(options)

    def one(self, checkpoint: StrPath) -> Entry:
        path = locate(checkpoint)
        return FileEntry(path.name, path, self._loader)

    def many(self, paths: StrPath | Sequence[StrPath], skip: Sequence[StrPath] = ()) -> list[Entry]:
        found = discover(paths, skip=skip)
        return [FileEntry(name, path, self._loader) for name, path in found.items()]
