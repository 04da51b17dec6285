"""The stage that has checkpoints predict the costs of a bank's candidates, to find their regret."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.entries import Entry
from opf_jax.data.bank import Bank, read_bank
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath
from opf_jax.jobs.blame import blamed_on
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.inputs import frames_setting, kernel_inputs, work_for
from opf_jax.jobs.options import Options
from opf_jax.jobs.parts import Part
from opf_jax.jobs.stage import Stage, recording_key
from opf_jax.kernel.costs import COSTS, place_candidates
from opf_jax.kernel.model import WorldModel
from opf_jax.kernel.params import put_params
from opf_jax.kernel.running import ask
from opf_jax.results.from_json import read_costed
from opf_jax.results.records import Costed
from opf_jax.results.regret import Resampling, regret_on_bank
from opf_jax.results.to_json import Json, costed_json


class Costing(Stage[Costed]):
    """Judges models on one bank, at one horizon and with the same resamples."""

    label = "regret"
    recording: Recording

    def __init__(self, folder: Path | None, options: Options, bank: StrPath | Bank) -> None:
        super().__init__(folder, options, bank)
        self.options = options
        self.bank = bank if isinstance(bank, Bank) else read_bank(bank)
        self.recording = self.bank.recording
        if options.horizon > self.bank.horizon:
            raise InputError(
                f"{self.recording.name}: it holds costs up to horizon {self.bank.horizon}; "
                "lower --horizon."
            )
        self.resampling = Resampling.of(self.bank.starts.episode, options.resamples, options.seed)

    def key(self) -> Json:
        return {
            "bank": self.bank.digest,
            "episodes": recording_key(self.recording),
            "horizon": self.options.horizon,
            "seed": self.options.seed,
            "resamples": self.options.resamples,
            "precision": self.options.precision,
        }

    @property
    def settings(self) -> Json:
        """Describe the bank, and the options that it is used with."""
        starts, candidates, _ = self.bank.costs.shape
        return {
            "bank": self.recording.name,
            "bank_digest": self.bank.digest,
            "task": self.recording.task,
            "policy": self.recording.policy,
            "proposal": self.bank.proposal,
            "starts": starts,
            "candidates": candidates,
            "discount": self.bank.discount,
            "horizon": self.options.horizon,
            "seed": self.options.seed,
            "resamples": self.options.resamples,
            "precision": self.options.precision,
            **self.options.architecture_settings(),
        }

    def predict(self, checkpoint: Checkpoint, device: SharedDevice) -> np.ndarray:
        """Give a checkpoint's predicted costs [B, Q, S], on the host."""
        bank, options = self.bank, self.options
        episodes = checkpoint.episodes_of(self.recording)
        sequences = bank.sequences[:, :, : options.horizon]
        candidates = place_candidates(
            checkpoint.model,
            episodes,
            bank.starts,
            sequences,
            discount=bank.discount,
            chunk=options.chunk,
            seed=options.seed,
        )
        inputs = kernel_inputs(checkpoint, episodes, candidates.frames, options, device.device)
        if isinstance(inputs.model, WorldModel):
            inputs = inputs._replace(params=put_params(inputs.params, device.device))
        return np.asarray(ask(COSTS, *inputs, candidates, work_for(options, inputs)))

    def compute(self, entry: Entry, digest: str, device: SharedDevice) -> Costed:
        checkpoint = entry.load(self.recording)
        true = self.bank.costs[..., : self.options.horizon]
        with blamed_on(entry.location), device.running(checkpoint.model):
            costed = regret_on_bank(true, self.predict(checkpoint, device), self.resampling)
        flags = [*checkpoint.flags, *costed.flags]
        if checkpoint.model.reward is None:
            message = "It has no reward head, so a probe fitted on the bank's episodes gives costs."
            flags.append(Flag("reward_probe", message))
        settings = {
            "architecture": checkpoint.settings["architecture"],
            "checkpoint_digest": digest,
            "device": device.name_for(checkpoint),
            **frames_setting(checkpoint, self.recording),
        }
        return replace(costed, flags=tuple(flags), settings=settings)

    def to_part(self, result: Costed) -> Part:
        return Part(costed_json(result), result.samples)

    def from_part(self, part: Part) -> Costed:
        return read_costed(part.result, part.arrays)
