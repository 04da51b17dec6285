"""`opf convert`: a Torch checkpoint as a Flax parameter tree in Orbax."""

from dataclasses import asdict
from typing import Any

from opf_jax.commands.loading import given_stats
from opf_jax.commands.options import LEWM_SHAPE, Options
from opf_jax.formats import store
from opf_jax.formats.checkpoint import digest, locate, read_weights
from opf_jax.formats.files import StrPath
from opf_jax.formats.results import FORMAT, Json, flag_list


def convert(checkpoint: StrPath, out: StrPath, **options: Any) -> Json:
    """Write the new folder `out`. Every task is kept, and so are any LeWM settings given."""
    chosen, path = Options(**options), locate(checkpoint)
    weights = read_weights(path, **chosen.pick(*LEWM_SHAPE))
    if weights.architecture == "lewm" and (stats := given_stats(chosen)):
        weights = weights._replace(params=weights.params | {"action_stats": stats})
    source = digest(path)
    store.save(out, weights, source)
    return {
        "format": FORMAT,
        "out": str(out),
        "architecture": weights.architecture,
        "config": asdict(weights.config),
        "source_digest": source,
        "flags": flag_list(weights.flags),
    }
