"""Say which input a failure is about, and let one checkpoint's failure spare the others."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import CodeFault, InputError
from opf_jax.results.records.checkpoint import Failed

Result = TypeVar("Result")


def _is_out_of_memory(error: Exception) -> bool:
    by_message = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return by_message or isinstance(error, MemoryError)


@contextmanager
def errors_naming(source: object) -> Iterator[None]:
    """Name the source in the kernel's refusals, and the option to lower when memory runs out."""
    try:
        yield
    except CodeFault:
        raise
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except (RuntimeError, ValueError, MemoryError) as error:
        if not _is_out_of_memory(error):
            raise
        raise InputError(
            f"{source}: the device ran out of memory. Lower --chunk; if that is not enough, "
            "lower --max-episodes or --resamples."
        ) from error


def as_failure(source: object, error: Exception) -> Failed:
    """Record why a checkpoint has no result. Anything but a refusal keeps its traceback."""
    if isinstance(error, OSError):
        raise error  # The other checkpoints would meet a full disk too.
    if isinstance(error, CodeFault):
        return Failed(str(error), error.traceback)
    if isinstance(error, InputError):
        return Failed(str(error))
    cause = f"{source}: it could not be run ({error!r:.300})."
    return Failed(cause, "".join(traceback.format_exception(error)))


def as_error(failure: Failed, prefix: str = "") -> InputError:
    message = prefix + failure.cause
    return CodeFault(message, failure.traceback) if failure.traceback else InputError(message)


def require_a_success(outcomes: Sequence[object]) -> None:
    """Refuse a run in which every checkpoint has failed, with the first one's cause."""
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
    if len(failures) == len(outcomes):
        count = f"All {len(failures)} checkpoints failed. The first is "
        raise as_error(failures[0], count if len(failures) > 1 else "")


def first_that_fits(
    refs: Sequence[CheckpointRef], attempt: Callable[[CheckpointRef], Result]
) -> Result:
    """Return the result of the first checkpoint that is not refused, or raise the first refusal.

    This finds out that no checkpoint can run before anything is simulated for them.
    """
    failures = []
    for ref in refs:
        try:
            return attempt(ref)
        except InputError as refusal:  # The exception itself would keep the network alive.
            failures.append(as_failure(ref.location, refusal))
    raise as_error(failures[0])
