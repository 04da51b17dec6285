"""Run the kernel on one loaded checkpoint, as a program that can be kept."""

from collections.abc import Callable
from dataclasses import Field, fields
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.entries import Entry, FileEntry
from opf_jax.data.recording import Recording
from opf_jax.jobs.inputs import KernelInputs
from opf_jax.jobs.programs import run_program
from opf_jax.kernel.dry_run import program_text
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.evaluate import evaluate
from opf_jax.kernel.model import TorchWorldModel, WorldModel
from opf_jax.kernel.params import Params
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.scores import Scores
from opf_jax.results.to_json import Json


class Prepared(NamedTuple):
    """A checkpoint of a run, with the plan and the episodes that it is to be scored on."""

    entry: Entry
    checkpoint: Checkpoint
    recording: Recording
    plan: Plan


def _evaluate(
    model: WorldModel, params: Params, episodes: Episodes, plan: Plan, keywords: dict[str, Any]
) -> Scores:
    return evaluate(model, params.join(), episodes, plan, **keywords)


def _plain_fields(record: Any, wanted: Callable[[Field[Any]], object]) -> Json:
    values = {own.name: getattr(record, own.name) for own in fields(record) if wanted(own)}
    return {name: callable(own) or own for name, own in values.items()}


def _program_name(prepared: Prepared) -> Json:
    """Give all that decides the program for a checkpoint, besides the shapes of its arrays."""
    entry, checkpoint, recording, plan = prepared
    name: Json = {
        "plan": _plain_fields(plan, lambda own: own.metadata),
        "batches": str(jax.tree.structure(plan.frames)),
        "model": _plain_fields(checkpoint.model, bool),
        "settings": checkpoint.settings,
        "identity": entry.identity(recording),
    }
    if checkpoint.is_users_code:
        episodes = checkpoint.episodes_of(recording)
        functionals = checkpoint.functionals
        name["text"] = program_text(checkpoint.model, checkpoint.params, episodes, functionals)
        name["dependencies"] = entry.dependencies()
    return name


def scores_of(prepared: Prepared, inputs: KernelInputs, device: Any) -> Scores:
    """Score a checkpoint on a device, and bring its scores to the host."""
    model, params, episodes = inputs
    plan = prepared.plan
    keywords: dict[str, Any] = {
        "functionals": prepared.checkpoint.functionals,
        "discount": np.float32(prepared.checkpoint.discount),
        "observables": prepared.recording.observables if plan.probe else None,
    }
    if isinstance(model, TorchWorldModel):
        return jax.device_get(evaluate(model, params, episodes, plan, **keywords))
    can_be_kept = isinstance(prepared.entry, FileEntry) and plan.progress is None
    name = partial(_program_name, prepared) if can_be_kept else None
    arguments = (model, Params.split(params), episodes, plan, keywords)
    with jax.debug_nans(False):  # A NaN here is a number that does not exist.
        return jax.device_get(run_program(_evaluate, arguments, device, name))
