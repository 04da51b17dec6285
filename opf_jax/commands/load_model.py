"""`load_model`: a built-in architecture's checkpoint, ready for `evaluate`."""

import warnings

from opf_jax.files.paths import StrPath
from opf_jax.jobs.models import Models
from opf_jax.jobs.unused import unused_by_models
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.model import WorldModel
from opf_jax.options import Options
from opf_jax.signatures import command


@command
def load_model(checkpoint: StrPath, *, options: Options) -> tuple[WorldModel, PyTree]:
    """Load the checkpoint of a built-in architecture as `(model, params)` for `evaluate`.

    A multitask model needs `task`. Whatever had to be assumed comes as a warning.
    """
    ref = Models(options).one(checkpoint)
    loaded = ref.load(None)
    for flag in [*loaded.flags, *unused_by_models(options, [loaded.settings["architecture"]])]:
        warnings.warn(f"{ref.location}: {flag.message}", stacklevel=3)
    assert isinstance(loaded.model, WorldModel)
    return loaded.model, loaded.params
