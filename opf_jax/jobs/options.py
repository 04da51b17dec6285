"""The table's options, in the shape that the jobs read."""

from typing import Any

from opf_jax import options as table
from opf_jax.architectures.registry import architecture_options
from opf_jax.jobs.play_options import PlayOptions

LEADERS = table.Options.leaders


class Options(table.Options):
    @property
    def playing(self) -> PlayOptions:
        return PlayOptions(self)

    def without_reading(self) -> "Options":
        return for_jobs(super().without_reading())

    def architecture_settings(self) -> dict[str, Any]:
        return self.settings(*architecture_options())


def for_jobs(options: table.Options) -> Options:
    return Options(**vars(options))
