"""The stage that has checkpoints predict the costs of a bank's candidates, to find their regret."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.bank import Bank, read_bank
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath
from opf_jax.jobs.blame import errors_naming
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.options import Options
from opf_jax.jobs.parts import Part
from opf_jax.jobs.running import device_name, frames_setting, predicted_costs
from opf_jax.jobs.stage import Stage, recording_key
from opf_jax.results.records.checkpoint import RegretScores
from opf_jax.results.regret import Resampling, regret_on_bank
from opf_jax.results.store.from_json import read_regret_scores
from opf_jax.results.store.to_json import Json, regret_scores_json


class Costing(Stage[RegretScores]):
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
            "dropped_starts": self.bank.dropped_starts,
            "source_episodes": self.resampling.num_units,
            "candidates": candidates,
            "discount": self.bank.discount,
            "horizon": self.options.horizon,
            "seed": self.options.seed,
            "resamples": self.options.resamples,
            "precision": self.options.precision,
            **self.options.architecture_settings(),
        }

    @property
    def flags(self) -> list[Flag]:
        """Give the flags on the bank itself."""
        dropped = self.bank.dropped_starts
        message = (
            f"{dropped} of {dropped + len(self.bank.costs)} starts were dropped, because the "
            "simulator did not reproduce them from their seed and actions."
        )
        return [Flag("dropped_starts", message)] if dropped else []

    def _end_flags(self, checkpoint: Checkpoint, predicted: np.ndarray) -> list[Flag]:
        """Say how much of the error is due to the candidates that end their episode."""
        last = self.options.horizon - 1
        has_ended = self.bank.has_ended[..., last]
        if not has_ended.any():
            return []
        squared = (predicted[..., -1] - self.bank.costs[..., last]) ** 2
        message = f"{has_ended.mean():.0%} of the candidates end their episode"
        if 0 < squared.sum() < np.inf:
            message += f", and carry {squared[has_ended].sum() / squared.sum():.0%} of the mse"
        message += ". They earn nothing after that."
        if checkpoint.model.terminal is None:
            message += " The model has no `terminal`, so it cannot foresee an end."
        return [Flag("episode_ends", message)]

    def compute(self, entry: CheckpointRef, digest: str, device: SharedDevice) -> RegretScores:
        checkpoint = entry.load(self.recording)
        true = self.bank.costs[..., : self.options.horizon]
        with errors_naming(entry.location), device.running(checkpoint.model):
            predicted = predicted_costs(
                checkpoint,
                self.bank,
                horizon=self.options.horizon,
                seed=self.options.seed,
                chunk=self.options.chunk,
                precision=self.options.precision,
            )
            hardware = device_name(checkpoint)
            regret = regret_on_bank(true, predicted, self.resampling)
        flags = [*checkpoint.flags, *regret.flags, *self._end_flags(checkpoint, predicted)]
        if checkpoint.model.reward is None:
            message = "It has no reward head, so a probe fitted on the bank's episodes gives costs."
            flags.append(Flag("reward_probe", message))
        settings = {
            "architecture": checkpoint.settings["architecture"],
            "checkpoint_digest": digest,
            "device": hardware,
            **frames_setting(checkpoint, self.recording),
        }
        return replace(regret, flags=tuple(flags), settings=settings)

    def to_part(self, result: RegretScores) -> Part:
        return Part(regret_scores_json(result), result.samples)

    def from_part(self, part: Part) -> RegretScores:
        return read_regret_scores(part.result, part.arrays)
