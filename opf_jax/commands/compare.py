"""`opf compare`: hold architectures that share no latent space against shared observables."""

from dataclasses import replace

from opf_jax.commands.sweep import sweep_into
from opf_jax.files.paths import StrPath
from opf_jax.jobs.models import Checkpoints
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json
from opf_jax.signatures import command


@command
def compare(
    checkpoints: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    options: Options,
) -> Json:
    """Run a `sweep` that ranks by `shared_f`, and add the ratios between the models.

    Each `group` of seeds is a method, which the verdict is then about. A checkpoint that does not
    fit `model` is read as a built-in architecture if it is one.

    Args:
        checkpoints: Files, folders or globs, or a dict as in `sweep`.
    """
    return sweep_into(out, checkpoints, replace(options, groups=options.groups or {}))
