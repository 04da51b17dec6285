"""Name the checkpoints that were found, with short names that differ.

A checkpoint's *depth* is the number of last parts of its path, or of its run's, in its name.
"""

from collections import Counter
from pathlib import Path

from opf_jax.architectures.interface import Save


def _distinct_names(depths: dict[Path, int]) -> dict[Path, str]:
    """Name each path by its last parts, and take more of them wherever names would collide."""
    depths = dict(depths)
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        uses = Counter(names.values())
        colliding = [path for path, name in names.items() if uses[name] > 1]
        if not colliding:
            return names
        for path in colliding:
            depths[path] += 1


def named(depths: dict[Path | Save, int]) -> dict[str, Path]:
    """Name the files by their paths, and the saves by their steps and, if needed, their runs."""
    files = {path: depth for path, depth in depths.items() if isinstance(path, Path)}
    saves = [save for save in depths if isinstance(save, Save) and save.is_finished]
    runs = {save.run: depths[save] for save in saves}
    names = _distinct_names(runs | files)
    found = {names[path]: path for path in files}
    # A resumed run saves some steps twice.
    uses = Counter((save.run, save.name) for save in saves)
    for save in saves:
        run = f"{names[save.run]}/" if len(names) > 1 and names[save.run] != save.name else ""
        place = f"_{save.place.name}" if uses[save.run, save.name] > 1 else ""
        found[f"{run}{save.name}{place}"] = save.source
    return found
