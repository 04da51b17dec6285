"""Tell from their paths which checkpoints are saves of one run, and which seed of which method."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from opf_jax.errors import Flag, listed
from opf_jax.files.names import seed_in, without_suffix
from opf_jax.results.records.checkpoint import CheckpointResult

Members = Mapping[str, Sequence[int]]  # the positions of each method's checkpoints
Parts = tuple[str, ...]
_STEP = re.compile(r"(step|epoch|iter|update|checkpoint|ckpt)[a-z]*[_=-]?\d", re.IGNORECASE)
_KEPT = re.compile(r"(?<![a-z])(best|last|latest|final)(?![a-z])", re.IGNORECASE)
_SEED = re.compile(r"[_-]?(?<![a-z])(seed|run|trial|s)[_=-]?\d+|seed[_=-]?\d+", re.IGNORECASE)
_GENERIC = re.compile(r"^(model|agent|weights|checkpoint|ckpt)$", re.IGNORECASE)


class RunLabel(NamedTuple):
    """The run that saved a checkpoint. `method` is None if nothing tells the methods apart."""

    method: str | None
    seed: str


def _path_of(checkpoint: CheckpointResult) -> str:
    """Prefer the name if it alone has the step, as it does for a save in a log folder."""
    name, location = checkpoint.name, PurePath(checkpoint.location or checkpoint.name).as_posix()
    return name if _STEP.search(name) and not location.endswith(name) else location


def _run_of(checkpoint: CheckpointResult) -> Parts:
    """Return the parts of a checkpoint's path, without what marks it as one save among others.

    So a/seed_1/step_9.pt, a/seed_1/best.pt and a/seed_1/9/model.pt all give ("a", "seed_1").
    """
    parts = without_suffix(_path_of(checkpoint)).split("/")
    bare_step = re.compile(rf"(?<!\d)0*{checkpoint.step}(?!\d)")
    for index in reversed(range(len(parts))):
        seeds = [found.group().strip("_-") for found in _SEED.finditer(parts[index])]
        rest = _SEED.sub("", parts[index])
        marks = [_KEPT.search(rest) if index == len(parts) - 1 else _KEPT.fullmatch(rest)]
        if checkpoint.step is not None:
            marks = [_STEP.search(rest), bare_step.search(rest), *marks]
        if mark := next(filter(None, marks), None):
            stem = _GENERIC.sub("", rest[: mark.start()].strip("_-. "))
            parts[index] = "_".join(filter(None, [stem, *seeds]))
            break
    return tuple(part for part in parts if part and not _GENERIC.match(part))


def _what_differs(paths: Sequence[Parts]) -> list[str]:
    """Return each path without the parts that all of them have."""
    shared = set.intersection(*map(set, paths))
    return ["/".join(part for part in parts if part and part not in shared) for parts in paths]


def _seed_labels(runs: Sequence[Parts]) -> dict[Parts, str]:
    """Label a method's runs by the seeds that they name, or else by what tells them apart."""
    runs = list(dict.fromkeys(runs))
    named = [seed_in("/".join(run)) or "" for run in runs]
    for labels in (named, _what_differs(runs)):
        if len(set(labels)) == len(runs) and (all(labels) or labels is not named):
            return dict(zip(runs, labels, strict=True))
    return {run: "/".join(run) for run in runs}


def formed_by_user(checkpoints: Sequence[CheckpointResult], groups: Members) -> Members:
    """Leave out the groups that a comparison makes of the checkpoints which no pattern matches."""
    return {
        group: members
        for group, members in groups.items()
        if [checkpoints[index].name for index in members] != [group]
    }


def label_runs(checkpoints: Sequence[CheckpointResult], groups: Members | None) -> list[RunLabel]:
    """Label each checkpoint. Without `groups`, runs that differ only in the seed are one method."""
    runs = list(map(_run_of, checkpoints))
    methods = _what_differs(
        [tuple(_SEED.sub("", part).strip("_-") for part in run) for run in runs]
    )
    for group, members in formed_by_user(checkpoints, groups or {}).items():
        for index in members:
            methods[index] = group
    seeds = {
        method: _seed_labels([run for run, of in zip(runs, methods, strict=True) if of == method])
        for method in set(methods)
    }
    return [
        RunLabel(method or None, seeds[method][run])
        for method, run in zip(methods, runs, strict=True)
    ]


def repeated_seed_flags(methods: Sequence[Sequence[CheckpointResult]]) -> list[Flag]:
    """Flag the runs of a method that name the same seed. Each run is given as its last save."""
    repeated = []
    for runs in methods:
        named = [seed_in(run.name) for run in runs]
        repeated += [
            run.name for run, x in zip(runs, named, strict=True) if x and named.count(x) > 1
        ]
    message = (
        f"These count as separate runs, although they repeat a seed: {listed(repeated)}. If they "
        "are saves of one run, the intervals are too narrow; put step_N into their paths."
    )
    return [Flag("repeated_seeds", message)] if repeated else []


def save_order(checkpoint: CheckpointResult) -> tuple[bool, int]:
    """Return a sort key that puts a run's last save last."""
    is_final = checkpoint.step is None and bool(re.search("last|latest|final", checkpoint.name))
    return is_final, -1 if checkpoint.step is None else checkpoint.step


def last_saves(
    checkpoints: Sequence[CheckpointResult], groups: Members
) -> tuple[dict[str, list[int]], list[Flag]]:
    """Keep the last save of each run in each group, and flag it if there were others."""
    last: dict[str, list[int]] = {}
    taken = []
    for group, members in groups.items():
        saves: dict[Parts, list[int]] = {}
        for index in sorted(members, key=lambda index: save_order(checkpoints[index])):
            saves.setdefault(_run_of(checkpoints[index]), []).append(index)
        last[group] = sorted(of_run[-1] for of_run in saves.values())
        taken += [checkpoints[of_run[-1]].name for of_run in saves.values() if len(of_run) > 1]
    flags = repeated_seed_flags([[checkpoints[index] for index in x] for x in last.values()])
    if not taken:
        return last, flags
    message = (
        "Several saves of one run are not seeds, so the methods are compared on each run's last "
        f"save: {listed(taken)}. If they are separate runs, put seed_N into their paths."
    )
    return last, [Flag("last_saves", message), *flags]
