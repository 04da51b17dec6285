"""Find the way around a tdmpc2-jax run folder."""

from pathlib import Path

from opf_jax.data.tasks import ACTION_REPEAT, GYMNASIUM, TrainingEnv, canonical
from opf_jax.files.settings_file import SettingsFile

AGENT = "agent"
BUFFER = "buffer_state"
STEPS = "checkpoint"
_SETTINGS = Path(".hydra", "config.yaml")
_LEVELS = 3  # A step lies at checkpoint/STEP.


def run_of(step: Path) -> Path | None:
    """Find the folder with the settings that belong to a step's folder."""
    step = step.absolute()
    folders = [step, *step.parents][:_LEVELS]
    return next((folder for folder in folders if (folder / _SETTINGS).is_file()), None)


def settings_path(step: Path) -> Path | None:
    run = run_of(step)
    return None if run is None else run / _SETTINGS


def training_env_of(settings: SettingsFile) -> TrainingEnv:
    name = settings.text("env.env_id")
    backend = settings.text("env.backend")
    if backend == "dmc":
        return TrainingEnv(task=canonical(name), action_repeat=ACTION_REPEAT)
    if backend == "gymnasium":
        return TrainingEnv(task=GYMNASIUM + name, action_repeat=1)
    return TrainingEnv(task=name)


def buffer_of(folder: Path) -> Path | None:
    """Find the buffer that a folder is or holds. Of several steps, the newest is taken."""
    steps = [*folder.glob(f"{STEPS}/*/"), *folder.glob("*/")]
    finished = [step for step in steps if step.name.isdecimal()]
    newest_first = sorted(finished, key=lambda step: int(step.name), reverse=True)
    buffers = [folder] if folder.name == BUFFER else []
    buffers += [step / BUFFER for step in (folder, *newest_first)]
    return next((buffer for buffer in buffers if (buffer / "_METADATA").is_file()), None)
