"""Find the way around a dreamerv3-torch log folder."""

import re
from pathlib import Path

LATEST = "latest.pt"
TRAINING_EPISODES = "train_eps"
_EPISODE_FOLDERS = ("eval_eps", TRAINING_EPISODES)  # The held-out ones come first.
_EPISODE = re.compile(r"\d{8}T\d{6}-[0-9a-f]{32}-\d+\.npz")
_METRICS = "metrics.jsonl"


def is_log_folder(folder: Path) -> bool:
    """Say whether a folder is laid out as a run's. A copied one may lack some of its parts."""
    has_episodes = any((folder / name).is_dir() for name in _EPISODE_FOLDERS)
    return has_episodes or all((folder / name).is_file() for name in (LATEST, _METRICS))


def _episodes_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.npz") if _EPISODE.fullmatch(file.name))


def episodes_of(folder: Path) -> list[Path]:
    """List the episodes of a log folder, or of one of its two folders of episodes."""
    is_of_episodes = folder.name in _EPISODE_FOLDERS
    places = [folder] if is_of_episodes else [folder / name for name in _EPISODE_FOLDERS]
    return next(filter(None, map(_episodes_in, places)), [])


def returns_log(folder: Path) -> Path | None:
    log = folder / _METRICS
    return log if is_log_folder(folder) and log.is_file() else None
