"""Remember which of a file's arrays were used, so that the others can be named."""

from collections.abc import Iterator, Mapping
from typing import Any

from opf_jax.errors import Flag, listed


class Tracked(Mapping[str, Any]):
    """A file's arrays. Taking one counts as using it, and asking whether it exists does not."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self._used: set[str] = set()

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> Any:
        self._used.add(name)
        return self._arrays[name]

    def flags(self) -> tuple[Flag, ...]:
        ignored = [name for name in self._arrays if name not in self._used]
        if not ignored:
            return ()
        message = (
            f"These arrays were not used: {listed(ignored, 12)}. If one marks padding or the ends "
            "of episodes, rename it to `length`, `mask` or `dones`."
        )
        return (Flag("ignored_arrays", message),)
