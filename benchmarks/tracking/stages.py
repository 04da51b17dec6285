"""Train one task's checkpoints, let them play, and score them. Each stage skips what is done."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

import opf_jax as opf
from benchmarks.tracking.tasks import Task, log_episodes
from benchmarks.tracking.training import Run, train
from opf_jax.data.episodes import stored_arrays
from opf_jax.files.arrays import Npz, write_npz
from opf_jax.files.digests import file_digest, text_digest
from opf_jax.results.store.to_json import Json
from opf_jax.version import __version__

HERE = Path(__file__).parent
ADAPTER = HERE / "adapter.py"
# No two of these sets of episodes share a start.
TRAINING_SEED, SCORING_SEED, RETURNS_SEED, BANK_SEED = range(1, 5)


class Design(NamedTuple):
    """The sizes of the benchmark. Each width, amount of data and time gets a run of its own."""

    widths: tuple[int, ...] = (16, 32, 64)
    training_episodes: tuple[int, ...] = (8, 16, 32, 64, 128)
    training_steps: tuple[int, ...] = (500, 1000, 1500, 2000)
    scored_episodes: int = 64
    real_episodes: int = 16
    plan_candidates: int = 64
    plan_iterations: int = 3
    bank_candidates: int = 64

    @property
    def runs(self) -> list[Run]:
        grid = itertools.product(self.widths, self.training_steps, self.training_episodes)
        return [
            Run(seed, width, episodes, steps) for seed, (width, steps, episodes) in enumerate(grid)
        ]


def folder_of(root: Path, name: str, design: Design) -> Path:
    """Name a task's folder by all that decides its checkpoints and returns."""
    modules = "tasks", "model", "adapter", "training", "stages"
    key = str([__version__, design, *(file_digest(HERE / f"{module}.py") for module in modules)])
    return root / f"{name}-{text_digest(key)[-8:]}"


def _playing(task: Task, design: Design) -> dict[str, Any]:
    """Return the options by which a checkpoint plays in the real task."""
    return {
        "model": ADAPTER,
        "task": task.name,
        "steps": task.steps,
        "action_repeat": task.action_repeat,
        "plan_horizon": task.plan_horizon,
        "plan_candidates": design.plan_candidates,
        "plan_iterations": design.plan_iterations,
    }


def train_checkpoints(folder: Path, task: Task, design: Design) -> None:
    if all((folder / "models" / run.name).exists() for run in design.runs):
        return
    logs = log_episodes(task, max(design.training_episodes), TRAINING_SEED).episodes
    for _, alike in itertools.groupby(design.runs, lambda run: (run.width, run.steps)):
        runs = list(alike)
        files = [folder / "models" / run.name for run in runs]
        if not all(file.exists() for file in files):
            for file, params in zip(files, train(task, logs, runs), strict=True):
                write_npz(file, flatten_dict(params, sep="."))


def real_returns(folder: Path, task: Task, design: Design) -> np.ndarray:
    """Return the returns [C, E] of `opf collect`, in which all checkpoints play the same starts."""
    returns = []
    for run in design.runs:
        file = folder / "played" / run.name
        if not file.exists():
            opf.collect(
                out=file,
                policy=folder / "models" / run.name,
                num_episodes=design.real_episodes,
                seed=RETURNS_SEED,
                **_playing(task, design),
            )
        returns.append(Npz(file)["reward"].sum(1, dtype=float))
    return np.array(returns)


def offline_scores(folder: Path, task: Task, design: Design) -> Json:
    """Return the result of `opf sweep`, which is told neither the task nor the returns."""
    episodes, bank = folder / "episodes.npz", folder / "bank.npz"
    if not episodes.exists():
        write_npz(episodes, stored_arrays(log_episodes(task, design.scored_episodes, SCORING_SEED)))
    if not bank.exists():
        most_trained = folder / "models" / design.runs[-1].name
        opf.regret(
            most_trained,
            policy=most_trained,
            bank=bank,
            candidates=design.bank_candidates,
            seed=BANK_SEED,
            **_playing(task, design),
        )
    return opf.sweep(
        folder / "models",
        episodes,
        out=folder / "sweep",
        probe="ridge",
        bank=bank,
        model=ADAPTER,
        play_offline=True,
        plan_horizon=task.plan_horizon,
    )
