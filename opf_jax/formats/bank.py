"""Candidate banks: start states, action sequences and their true costs, in one `.npz`."""

from typing import NamedTuple

import numpy as np

from opf_jax.errors import InputError
from opf_jax.formats.arrays import Npz, check_version, scalar, write_npz
from opf_jax.formats.episodes import as_arrays, read_recording
from opf_jax.formats.files import StrPath, array_digest
from opf_jax.formats.recording import Recording

FORMAT = 1


class Bank(NamedTuple):
    """S start states with N candidates each. The source episodes give models their history."""

    recording: Recording
    episode_seed: np.ndarray  # [E], the task seed of each source episode
    start_episode: np.ndarray  # [S]
    start_time: np.ndarray  # [S]
    start_state: np.ndarray  # [S, ...], MuJoCo's integration state
    sequences: np.ndarray  # [S, N, H, A]
    costs: np.ndarray  # [S, N, H], minus the discounted reward up to each horizon
    discount: float
    proposal: str  # "uniform" or "perturbed"

    def digest(self) -> str:
        arrays = (self.start_episode, self.start_time, self.sequences, self.costs)
        return array_digest([np.array(self.recording.digest()), *arrays, np.array(self.discount)])


def write_bank(path: StrPath, bank: Bank) -> None:
    """An episode file with the bank's arrays added, so that it also serves as `--episodes`."""
    own = {name: value for name, value in bank._asdict().items() if name != "recording"}
    write_npz(path, {**as_arrays(bank.recording), "bank_format": FORMAT, **own})


def read_bank(path: StrPath) -> Bank:
    file = Npz(path)
    if missing := [
        name for name in ("bank_format", "reward", *Bank._fields[1:]) if name not in file
    ]:
        raise InputError(
            f"{file.path}: not a candidate bank, as it lacks {missing[0]}; "
            "make one with `opf regret CKPT --task NAME --bank NEW_FILE`."
        )
    check_version(file, file.path, FORMAT, "bank_format")
    bank = Bank(
        recording=read_recording(path),
        discount=scalar(file, "discount"),
        proposal=scalar(file, "proposal"),
        **{name: file[name] for name in Bank._fields[1:-2]},
    )
    count, steps, width = bank.recording.episodes.action.shape
    fits = (
        bank.costs.ndim == 3
        and bank.costs.size
        and bank.sequences.shape == (*bank.costs.shape, width)
        and bank.start_episode.shape == bank.start_time.shape == bank.costs.shape[:1]
        and np.isin(bank.start_episode, np.arange(count)).all()
        and np.isin(bank.start_time, np.arange(steps + 1)).all()
        and (bank.recording.episodes.length == steps).all()
    )
    if not fits:
        raise InputError(
            f"{file.path}: its starts, sequences and costs do not match; make it again."
        )
    for name in ("costs", "sequences"):
        if len(bad := np.argwhere(~np.isfinite(file[name]))):
            raise InputError(
                f"{file.path}: {name} holds NaN or inf at start {bad[0, 0]}, candidate "
                f"{bad[0, 1]}; make it again."
            )
    return bank
