"""Remember which of a file's arrays were used, so that the others can be named."""

from collections.abc import Mapping
from typing import Any

from opf_jax.data.layouts.columns import ArraysView
from opf_jax.errors import Flag, listed


class Tracked(ArraysView):
    """A file's arrays. Taking one counts as using it, and asking whether it exists does not."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        super().__init__(arrays)
        self._used: set[str] = set()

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
