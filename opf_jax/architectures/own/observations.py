"""Choose the form in which a user's model gets a simulator's observations."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.architectures.own.adapter import Adapter
from opf_jax.architectures.own.conversion import ADVICE, PLAIN, Conversion, Values, simulator_arrays
from opf_jax.architectures.own.matching import Form, like_file
from opf_jax.data.recording import Recording, dummy_episode
from opf_jax.errors import CodeFault, Flag, InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.preflight import Preflight

Check = Callable[[Episodes], Preflight]


def is_simulated(recording: Recording) -> bool:
    """Say whether episodes were played here. Their files, and banks, state all of these."""
    return all([recording.task, recording.policy, recording.action_repeat])


def dummy_of(spec: Spec, frame_size: int | None, steps: int = 0) -> Recording:
    """Return a dummy episode that counts as played in its simulator."""
    dummy = dummy_episode(spec, frame_size, steps)
    return replace(dummy, policy="random", action_repeat=spec.action_repeat)


def _other_form(task: str, simulated: Episodes) -> Conversion | None:
    """Convert dm_control's flat observation to its dict, or a dict of vectors to a flat one."""
    arrays = simulator_arrays(task, simulated._replace(pixels=None))
    if PLAIN in arrays or any(len(array.shape) > 4 for array in arrays.values()) or not arrays:
        return None
    if isinstance(simulated.obs, np.ndarray):
        obs = {name: Values((name,), x.shape[2:], x.dtype) for name, x in arrays.items()}
        return Conversion(task, obs)
    names = tuple(sorted(arrays))
    width = sum(math.prod(array.shape[2:]) for array in arrays.values())
    message = f"The model got the simulator's {', '.join(names)} as one vector, in that order."
    flag = Flag("assumed_obs_order", f"{message} {ADVICE}")
    return Conversion(task, Values(names, (width,), np.float32), flags=(flag,))


def _with_order_flag(chosen: Conversion, simulated: Episodes, check: Check) -> Conversion:
    """Flag a model that got dm_control's vector, but would also join its dict in another order."""
    as_dict = _other_form(chosen.task, simulated)
    names = list(as_dict.obs) if as_dict and isinstance(as_dict.obs, dict) else []
    if as_dict and names != sorted(names):
        with suppress(InputError):
            check(as_dict(simulated))
            message = (
                f"The model takes a dict as well as a vector, and got one vector of "
                f"{', '.join(names)}, in that order. {ADVICE}"
            )
            return replace(chosen, flags=(Flag("assumed_obs_order", message),))
    return chosen


def fitting_conversion(
    adapter: Adapter, form: Form | None, recording: Recording, check: Check
) -> tuple[Conversion, Preflight]:
    """Return the first conversion after which the model runs on some simulated episodes.

    The adapter's own function comes first, and then the `form` of the model's episode file. Without
    either, the simulator's own form is tried before the other of dict and vector.
    """
    task, simulated, model = str(recording.task), recording.episodes, adapter.model
    reads_obs = model.with_obs or not model.reads_pixels
    unchanged = Conversion(task)
    if adapter.from_simulator:
        conversions = [Conversion(task, function=adapter.from_simulator)]
    else:
        reads = {"reads_obs": reads_obs, "reads_pixels": model.reads_pixels}
        conversions = list(like_file(form, task, simulated, **reads)) if form else [unchanged]
        if reads_obs:  # The episode file itself may be one that was recorded here.
            conversions += filter(None, [_other_form(task, simulated)])
    refusals = []
    for conversion in conversions:
        try:
            checked = check(conversion(simulated))
        except InputError as refusal:  # The exception itself would keep the network alive.
            refusals.append((str(refusal), getattr(refusal, "traceback", None)))
            continue
        if conversion is unchanged and reads_obs:
            conversion = _with_order_flag(conversion, simulated, check)
        return conversion, checked
    (cause, traceback), (last_cause, _) = refusals[0], refusals[-1]
    notes = [flag.message for flag in conversions[0].flags]
    if not notes and last_cause != cause:
        notes = [f"It fails on both a dict and a vector ({last_cause}). {ADVICE}"]
    message = " ".join([f"{cause.removesuffix('.')}.", *notes]) if notes else cause
    raise InputError(message) if traceback is None else CodeFault(message, traceback)
