"""Flags for options that were set but had no effect, so that none is ignored silently."""

from collections.abc import Iterable, Sequence

from opf_jax.agents.agent import Agent
from opf_jax.architectures.registry import ARCHITECTURES
from opf_jax.errors import Flag
from opf_jax.models.precision import gains_from
from opf_jax.options import Options, unused
from opf_jax.results.records.checkpoint import Scored

_SIZES = ("plan_horizon", "plan_candidates", "plan_iterations")
_OF_GENERAL_PLANNER = ("plan_elites", "plan_execute")


def unused_by_models(options: Options, architectures: Iterable[str | None]) -> list[Flag]:
    """Flag the options that neither these architectures nor this device make use of."""
    present = set(architectures)
    flags = []
    for architecture in ARCHITECTURES:
        if present and architecture.name not in present:
            given = options.changed(*(option.name for option in architecture.options))
            flags += unused(given, f"no checkpoint is a {architecture.title}")
    if present and not present & {architecture.name for architecture in ARCHITECTURES}:
        flags += unused(options.changed("weights"), "your own `load` chooses the weights")
    if not gains_from(options.precision):
        flags += unused(options.changed("precision"), "this device is no faster in it")
    if not options.controls:
        flags += unused(options.changed("control_anchors"), "there are no controls")
    return flags


def unused_discount(options: Options, results: Sequence[Scored]) -> list[Flag]:
    """Flag a discount that enters none of these scores."""
    if not results or any("bellman_residual" in scored.metrics for scored in results):
        return []
    return unused(options.changed("discount"), "no model has both a reward and a value head")


def unused_by_agent(options: Options, agent: Agent | None) -> list[Flag]:
    """Flag the options of a policy or a planner that does not exist."""
    of_planners = options.changed(*_SIZES, *_OF_GENERAL_PLANNER)
    if agent is None:
        given = [*options.changed("planner"), *of_planners]
        return unused(given, "actions are random without --policy")
    if not agent.plans:
        return unused(of_planners, "no checkpoint plans")
    given = [] if agent.has_general_planner else options.changed(*_OF_GENERAL_PLANNER)
    return unused(given, "TD-MPC2 has a planner of its own")


def unused_without_frames(options: Options) -> list[Flag]:
    return unused(options.changed("shadows", "renderer"), "no frames are recorded without --pixels")
