"""Score a run's saves on its own replay, if the user has given no episodes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opf_jax.architectures.refs import CheckpointRef, SaveRef
from opf_jax.data.layouts.detect import has_replay
from opf_jax.jobs.options import Options
from opf_jax.simulation.defaults import SAMPLED_EPISODES


def own_replay(entries: Sequence[CheckpointRef]) -> Path | None:
    """Find the log folder that all these checkpoints are from, if it holds episodes."""
    runs = {entry.save.run if isinstance(entry, SaveRef) else None for entry in entries}
    run = runs.pop() if len(runs) == 1 else None
    return run if run is not None and has_replay(run) else None


def sampling(options: Options) -> Options:
    """Take only some of a replay's episodes, since it may hold millions of steps."""
    return replace(options, max_episodes=options.max_episodes or SAMPLED_EPISODES)
