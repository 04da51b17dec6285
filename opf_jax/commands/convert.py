"""`opf convert`: store a checkpoint as a Flax parameter tree in Orbax."""

from opf_jax.architectures import store
from opf_jax.architectures.discovery import locate
from opf_jax.architectures.refs import ref_at
from opf_jax.architectures.registry import architecture_named
from opf_jax.files.paths import StrPath
from opf_jax.jobs.models import built_in_loader
from opf_jax.jobs.unused import unused_by_models
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json, convert_json
from opf_jax.signatures import command


@command
def convert(checkpoint: StrPath, out: StrPath, *, options: Options) -> Json:
    """Write the new folder `out`. Every task is kept, and so are the options that are given."""
    path = locate(checkpoint)
    loader = built_in_loader(options)
    weights = loader.read_weights(path)
    source_digest = ref_at(path, loader).digest()
    store.save(out, weights, source_digest)
    config = architecture_named(weights.architecture).store_config(weights.config)
    flags = [*weights.flags, *unused_by_models(options, [weights.architecture])]
    return convert_json(out, weights.architecture, config, source_digest, flags)
