"""What the stages whose results are scores have in common, and how they save them."""

from dataclasses import replace

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import Flag
from opf_jax.files.arrays import under_prefix, with_prefix
from opf_jax.jobs.parts import Part
from opf_jax.jobs.stage import Stage
from opf_jax.kernel.scores import Design
from opf_jax.results.records.checkpoint import ProbeSamples, Scored
from opf_jax.results.store.folder import ALL_EPISODES
from opf_jax.results.store.from_json import read_scored
from opf_jax.results.store.to_json import Json, scored_json

_PROBE_R2 = "probes/r2"
_PROBE_ERRORS = "probes/squared/"
_POOLED_PROBE_ERRORS = "probes/pooled/"


class ScoreStage(Stage[Scored]):
    """A stage whose results are scores. What all checkpoints share is added by `complete`.

    Attributes:
        flags: The caveats on the data.
        settings: The options and the description of the data.
        design: The sizes of the split.
    """

    label = "scoring"
    flags: list[Flag]
    settings: Json
    design: Design
    observable_names: list[str]

    def complete(self, entry: CheckpointRef, scored: Scored) -> Scored:
        """Add the description of this run to a result, which an earlier run may have saved."""
        return replace(
            scored,
            flags=(*scored.flags, *self.flags),
            settings={**self.settings, **scored.settings, "checkpoint": entry.location},
        )

    def to_part(self, result: Scored) -> Part:
        arrays = {**result.samples, **with_prefix(ALL_EPISODES, result.all_episodes)}
        if result.probe_samples is not None:
            arrays[_PROBE_R2] = result.probe_samples.r2
            arrays |= with_prefix(_PROBE_ERRORS, result.probe_samples.squared_errors)
            arrays |= with_prefix(_POOLED_PROBE_ERRORS, result.probe_samples.pooled_errors)
        return Part(scored_json(result), arrays)

    def from_part(self, part: Part) -> Scored:
        samples = {name: own for name, own in part.arrays.items() if name in part.result["metrics"]}
        probes = None
        if _PROBE_R2 in part.arrays:
            probes = ProbeSamples(
                r2=part.arrays[_PROBE_R2],
                squared_errors=under_prefix(_PROBE_ERRORS, part.arrays),
                pooled_errors=under_prefix(_POOLED_PROBE_ERRORS, part.arrays),
            )
        return read_scored(part.result, samples, under_prefix(ALL_EPISODES, part.arrays), probes)
