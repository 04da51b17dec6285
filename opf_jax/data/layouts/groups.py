"""Files with a group of arrays for each episode, such as `data/demo_0/actions`."""

import re
from collections.abc import Collection
from functools import partial

from opf_jax.data.layouts.columns import Arrays
from opf_jax.data.layouts.roles import Roles
from opf_jax.files.arrays import LazyArrays, header_of
from opf_jax.files.names import natural

_NUMBERED = re.compile(r"(.*?\d)/")


def _holders(names: Collection[str], field: str) -> set[str]:
    """Find the groups that hold an array or a dict of this name. The file's top is ""."""
    parts = (f"/{name}/".partition(f"/{field}/") for name in names)
    return {before[1:] for before, found, _ in parts if found}


def groups_of(stored: Arrays, roles: Roles) -> dict[str, LazyArrays]:
    """Return the arrays of each group that has actions, unless the file has them at its top.

    If no actions are found at all, numbered groups count, so that a refusal can list just one.
    """
    groups = {group for field in roles["action"] for group in _holders(stored, field)}
    numbered = [match[1] for match in map(_NUMBERED.match, stored) if match]
    if not groups and len(set(numbered)) > 1 and 2 * len(numbered) > len(stored):
        groups = set(numbered)
    if "" in groups:
        return {}
    inner: dict[str, dict[str, str]] = {group: {} for group in sorted(groups, key=natural)}
    for name in stored:
        prefixes = (name[: slash.start()] for slash in re.finditer("/", name))
        if group := next((prefix for prefix in prefixes if prefix in inner), None):
            inner[group][name.removeprefix(f"{group}/")] = name
        elif len(inner) == 1:  # One table may keep its offsets elsewhere, as in `meta/`.
            next(iter(inner.values()))[name] = name

    def view(paths: dict[str, str]) -> LazyArrays:
        header = partial(header_of, stored)
        return LazyArrays(paths, lambda name: stored[paths[name]], lambda name: header(paths[name]))

    return {group: view(paths) for group, paths in inner.items() if paths}
