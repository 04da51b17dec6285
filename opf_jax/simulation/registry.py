"""The list of the simulators."""

from collections.abc import Callable

from opf_jax.errors import InputError
from opf_jax.simulation import dm_control_suite, gymnasium_tasks
from opf_jax.simulation.simulator import Task

# Each of these returns the task of a name, or None if the name belongs to another simulator.
# dm_control takes every name that is left, so it comes last.
SIMULATORS: list[Callable[[str], Task | None]] = [
    gymnasium_tasks.find_task,
    dm_control_suite.find_task,
]


def open_task(name: str, factory: gymnasium_tasks.Factory | None = None) -> Task:
    """Find the simulator of a task, or make one of the user's function for its environments."""
    if factory is not None:
        return gymnasium_tasks.task_of(name, factory)
    for find_task in SIMULATORS:
        task = find_task(name)
        if task is not None:
            return task
    raise InputError(f"No simulator has the task {name!r}.")
