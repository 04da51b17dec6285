"""Find the way around a DreamerV3 log folder."""

import re
from contextlib import suppress
from pathlib import Path

from opf_jax.data.tasks import GYMNASIUM, TrainingEnv, canonical
from opf_jax.errors import InputError
from opf_jax.files.settings_file import SettingsFile

SETTINGS = "config.yaml"
SCORES = "scores.jsonl"
WEIGHTS = "agent.pkl"
TIME = r"\d{8}T\d{6}F\d{6}"
CHUNK = re.compile(rf"{TIME}-(?P<id>\w{{22}})-(?P<successor>\w{{22}})-\d+\.npz")
HELD_OUT_REPLAYS = ("eval_replay", "replay_eval")
_LEVELS = 4  # The deepest save is ckpt/agent/TIME/agent.pkl.


def settings_path(path: Path) -> Path | None:
    """Find the nearest settings in a folder, or above it or above a file."""
    path = path.absolute()
    folders = [path, *path.parents] if path.is_dir() else list(path.parents)
    files = (folder / SETTINGS for folder in folders[:_LEVELS])
    return next((file for file in files if file.is_file()), None)


def run_settings(path: Path) -> SettingsFile | None:
    """Return the settings of the DreamerV3 run that a path belongs to, if any."""
    file = settings_path(path)
    if file is not None:
        with suppress(InputError):  # Other programs have files of that name too.
            settings = SettingsFile(file)
            if settings.get("agent.dyn") and settings.get("task"):
                return settings
    return None


def is_of_parallel_script(weights: Path) -> bool:
    """Return whether a save is from `--script parallel`, which saves the step apart from it."""
    return weights.match(f"ckpt/agent/*/{WEIGHTS}")


def training_env_of(settings: SettingsFile) -> TrainingEnv:
    """Read the task, which is spelled as SUITE_NAME, and its suite's action repeat."""
    task = settings.text("task")
    suite, _, name = task.partition("_")
    repeat = f"env.{suite}.repeat"
    return TrainingEnv(
        task={"dmc": canonical(name), "gym": GYMNASIUM + name}.get(suite, task),
        action_repeat=1 if settings.get(repeat) is None else settings.count(repeat),
    )


def chunks_in(folder: Path) -> list[Path]:
    """List the chunks of a replay folder, which has a folder for each replica if there are many."""
    files = [*folder.glob("*.npz"), *folder.glob("[0-9][0-9][0-9][0-9][0-9]/*.npz")]
    return sorted(file for file in files if CHUNK.fullmatch(file.name))


def replay_of(folder: Path) -> list[Path]:
    """List the chunks of a replay folder or of a log folder, where held-out ones come first."""
    places = (folder / name for name in (".", *HELD_OUT_REPLAYS, "replay"))
    return next(filter(None, map(chunks_in, places)), [])
