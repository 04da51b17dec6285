"""Tie a log to the saves of the same run, by the folders in which they lie."""

import glob
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from opf_jax.data.logs import dreamerv3, tdmpc2_jax
from opf_jax.data.returns.events import event_files_under, is_event_file
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.data.returns.series import IN_ANY_PATH
from opf_jax.errors import Flag, InputError


def _run_of(path: Path) -> Path | None:
    if settings := dreamerv3.run_settings(path):
        return settings.path.parent.resolve()
    run = tdmpc2_jax.run_of(path)
    return run and run.resolve()


def _runs_of(checkpoints: Sequence[ReturnsQuery]) -> dict[str, Path]:
    """Find the log folder of each checkpoint that still lies in one."""
    found = {save.name: _run_of(Path(save.location)) for save in checkpoints if save.location}
    return {name: run for name, run in found.items() if run}


def score_logs_under(folder: Path, checkpoints: Sequence[ReturnsQuery]) -> list[Path]:
    """List the logs of those DreamerV3 runs in a folder that the checkpoints are from."""
    runs = sorted(set(_runs_of(checkpoints).values()))
    logs = [run / dreamerv3.SCORES for run in runs if run.is_relative_to(folder.resolve())]
    return [log for log in logs if log.is_file() and log.stat().st_size]


def of_the_logs_run(log: Path, checkpoints: Sequence[ReturnsQuery]) -> list[ReturnsQuery]:
    """Leave out the saves of other runs. A log that was moved can serve only a single run."""
    runs, run = _runs_of(checkpoints), _run_of(log)
    if run is None and len(set(runs.values())) > 1:
        raise InputError(
            f"{log}: it is of one run, and the checkpoints are of several. Give --returns the "
            "folder that holds their log folders."
        )
    if run is None or not runs:  # The log or the checkpoints were converted or moved.
        return list(checkpoints)
    saves = [save for save in checkpoints if runs.get(save.name) == run]
    if not saves:
        raise InputError(
            f"{log}: it is the log of another run than the checkpoints are from. If they belong "
            "together, copy it out of its run's folder."
        )
    return saves


def other_run_flags(log: Path, checkpoints: Sequence[ReturnsQuery]) -> list[Flag]:
    """Flag a log such as logs/a/eval.csv, if the checkpoints lie in b/ and logs/b has one too."""
    files = event_files_under(log) if log.is_dir() else [log]
    if len({file.parent for file in files}) != 1:
        return []
    parts = files[0].parent.resolve().parts
    pattern = "*tfevents*" if is_event_file(files[0]) else glob.escape(log.name)
    for folder in dict.fromkeys(Path(x.location or x.name).parent for x in checkpoints):
        names = folder.resolve().parts
        own = [x for x in names if x not in parts and not IN_ANY_PATH.fullmatch(f"/{x}/")]
        for (index, part), name in product(enumerate(parts), own):
            twin = Path(*parts[:index], name, *parts[index + 1 :])
            if part not in names and any(twin.glob(pattern)):
                message = (
                    f"The returns are from {log}, but the checkpoints in {folder} seem to have "
                    f"their own in {twin}. Check that they are of the same run."
                )
                return [Flag("moved_returns", message)]
    return []


def action_repeat(log: Path, checkpoints: Sequence[ReturnsQuery]) -> int | None:
    """Take it from DreamerV3's settings beside the log or the saves, or from converted saves."""
    paths = [log, *(Path(save.location) for save in checkpoints if save.location)]
    if settings := next(filter(None, map(dreamerv3.run_settings, paths)), None):
        return dreamerv3.training_env_of(settings).action_repeat or 1
    repeats = {save.action_repeat for save in checkpoints if save.action_repeat}
    if len(repeats) > 1:
        raise InputError(
            f"{log}: it is of one run, and the checkpoints have several action repeats. Give a "
            "table with a column `name`."
        )
    return repeats.pop() if repeats else None


def refuse_parallel_script(log: Path, saves: Sequence[ReturnsQuery]) -> None:
    for save in saves:
        location = Path(save.location or save.name)
        if save.step is None and dreamerv3.is_of_parallel_script(location):
            raise InputError(
                f"{log}: it goes by step, but the saves of DreamerV3's `--script parallel` hold no "
                "step, so its episodes cannot be matched to them. Give --returns a table with the "
                f"columns `name` and `return`, and names such as {save.name}."
            )
