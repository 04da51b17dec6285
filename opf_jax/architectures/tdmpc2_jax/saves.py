"""Find the steps that tdmpc2-jax has saved in a run folder."""

from pathlib import Path

from opf_jax.architectures.interface import Save
from opf_jax.architectures.tdmpc2_jax import ARCHITECTURE
from opf_jax.data.logs.tdmpc2_jax import AGENT, STEPS, run_of, settings_path

_IN_PROGRESS = ".orbax-checkpoint-tmp"


def _is_agent(folder: Path) -> bool:
    metadata = folder / "_METADATA"
    return metadata.is_file() and b"'model', 'dynamics_model', 'params'" in metadata.read_bytes()


def save_at(path: Path) -> Save | None:
    step = path.parent if path.name == AGENT else path
    is_finished = _IN_PROGRESS not in step.name
    is_begun = not is_finished and step.parent.name == STEPS and run_of(step) is not None
    if not (is_begun or _is_agent(step / AGENT)):
        return None
    settings = settings_path(step)
    weights = sorted(file for file in (step / AGENT).rglob("*") if file.is_file())
    return Save(
        architecture=ARCHITECTURE.name,
        source=step,
        files=(*weights, settings) if settings else tuple(weights),
        run=run_of(step) or step.parent,
        place=step,
        step=int(step.name) if step.name.isdecimal() else None,
        is_finished=is_finished,
    )
