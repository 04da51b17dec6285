"""`opf study`: compare methods over tasks and seeds, and write the table for a paper."""

from collections.abc import Sequence

from opf_jax.files.writing import output_path
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json
from opf_jax.signatures import command
from opf_jax.studies.sources import Source, input_paths, read_sources
from opf_jax.studies.summary import summarise


@command
def study(sources: Source | Sequence[Source], metric: str, *, options: Options) -> Json:
    """Compare methods over tasks, with intervals from resampling the seeds within each task.

    Args:
        sources: Finished sweeps, one for each task. Or tables or DataFrames with the columns
            `method`, `task`, `seed`, the metric and perhaps `step`.
    """
    given = list(sources) if isinstance(sources, list | tuple) else [sources]
    rows, flags = read_sources(given, metric, options.groups)
    result = summarise(rows, metric, options, flags)
    if options.out is None:
        return result
    from opf_jax.studies.files import write_study  # Matplotlib is slow to import.

    return write_study(output_path(options.out), result, input_paths(given))
