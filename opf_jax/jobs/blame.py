"""Say which input a refusal or a lack of memory is about."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opf_jax.errors import CodeFault, InputError
from opf_jax.results.records.checkpoint import Failed


def _is_out_of_memory(error: Exception) -> bool:
    by_message = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return by_message or isinstance(error, MemoryError)


@contextmanager
def errors_naming(source: object) -> Iterator[None]:
    """Name the source in the kernel's refusals, and the option to lower when memory runs out."""
    try:
        yield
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
    if isinstance(error, CodeFault):
        return Failed(str(error), error.traceback)
    if isinstance(error, InputError):
        return Failed(str(error))
    cause = f"{source}: it could not be run ({error!r:.300})."
    return Failed(cause, "".join(traceback.format_exception(error)))


def require_a_success(outcomes: Sequence[object]) -> None:
    """Refuse a run in which every checkpoint has failed, with the first one's cause."""
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
    if len(failures) < len(outcomes):
        return
    first = failures[0]
    message = first.cause
    if len(failures) > 1:
        message = f"All {len(failures)} checkpoints failed. The first is {message}"
    raise CodeFault(message, first.traceback) if first.traceback else InputError(message)
