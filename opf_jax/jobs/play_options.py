"""A view of the options of the agent that plays."""

from typing import Any

from opf_jax.options import Options, names_for


class PlayOptions:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.planner = options.planner
        self.action_repeat = options.action_repeat
        self.sizes = options.plan_sizes

    def settings(self) -> dict[str, Any]:
        return self._options.settings(*names_for("agent"))

    def changed(self) -> list[str]:
        return self._options.changed(*names_for("agent"))

    def changed_sizes(self) -> list[str]:
        return self._options.changed("plan_horizon", "plan_candidates", "plan_iterations")
