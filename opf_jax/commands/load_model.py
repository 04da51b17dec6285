"""`load_model`: a built-in architecture's checkpoint, ready for `evaluate`."""

import warnings
from typing import Any

from opf_jax.commands.keywords import with_architecture_options
from opf_jax.files.paths import StrPath
from opf_jax.jobs.models import Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.unused import unused_by_models
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.models.model import WorldModel


@with_architecture_options()
def load_model(
    checkpoint: StrPath, *, task: str | None = None, **architecture_options: Any
) -> tuple[WorldModel, PyTree]:
    """Load the checkpoint of a built-in architecture as `(model, params)` for `evaluate`.

    A multitask model needs `task`. Whatever had to be assumed comes as a warning.
    """
    options = Options(task=task, architecture_options=architecture_options)
    entry = Models(options).one(checkpoint)
    loaded = entry.load(None)
    for flag in [*loaded.flags, *unused_by_models(options, [loaded.settings["architecture"]])]:
        warnings.warn(f"{entry.location}: {flag.message}", stacklevel=3)
    assert isinstance(loaded.model, WorldModel)
    return loaded.model, loaded.params
