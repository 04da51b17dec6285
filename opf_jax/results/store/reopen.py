"""Turn a stored sweep back into what was measured, so that it can be concluded anew."""

import math
from dataclasses import replace

from opf_jax.files.names import step_in_name
from opf_jax.results.across.conclude import DERIVED_FLAGS, Run
from opf_jax.results.records.checkpoint import CheckpointResult, Failed, Return, Screened
from opf_jax.results.records.metrics import REGRET_METRICS
from opf_jax.results.store.folder import StoredSweep
from opf_jax.results.store.from_json import (
    read_flags,
    read_race,
    read_regret_scores,
    read_reversals,
    read_scored,
)
from opf_jax.results.store.to_json import Json


def _known_return(stored: Json) -> Return | None:
    if stored.get("return") is None:
        return None
    paired = stored.get("paired_return_error")
    if "successes" in stored:
        return replace(Return.of_successes(stored["successes"]), paired_error=paired)
    if "return_error" not in stored:
        return Return(stored["return"])
    error = stored["return_error"]
    return Return(stored["return"], math.nan if error is None else error, paired_error=paired)


def _screened(stored: Json) -> Screened | None:
    if stored.get("scoring") != "screened":
        return None
    return "kept" if stored["shortlist"] else "dropped"


def _measured(sweep: StoredSweep, index: int) -> CheckpointResult:
    stored = sweep.results["checkpoints"][index]
    samples = {name: sweep.samples[name][index] for name in stored["metrics"]}
    all_episodes = {name: table[index] for name, table in sweep.all_episodes.items()}
    flags = [flag for flag in stored["flags"] if flag["code"] != "failed"]
    metrics = stored["metrics"]
    of_bank = {name: estimate for name, estimate in metrics.items() if name in REGRET_METRICS}
    of_episodes = {name: estimate for name, estimate in metrics.items() if name not in of_bank}
    scored = regret = None
    if of_episodes:
        scored = read_scored(
            stored | {"metrics": of_episodes, "flags": flags}, samples, all_episodes
        )
    if of_bank:
        stored_regret = {
            "metrics": of_bank,
            "elites": stored.get("elites"),
            "curve": stored["regret_curve"],
            "flags": flags,
            "settings": {},
        }
        regret = read_regret_scores(stored_regret, samples)
    return CheckpointResult(
        name=stored["name"],
        location=stored["settings"]["checkpoint"],
        step=stored.get("step", step_in_name(stored["name"])),
        scored=scored,
        regret=regret,
        known_return=_known_return(stored),
        failed=Failed(stored["error"], stored.get("traceback")) if stored["error"] else None,
        copies=tuple(stored.get("copies", ())),
        screened=_screened(stored),
    )


def _units(results: Json) -> int | None:
    """Count the episodes that were resampled, which are those that were evaluated on."""
    scored = [checkpoint for checkpoint in results["checkpoints"] if "episodes" in checkpoint]
    if not scored or scored[0]["settings"]["protocol"] == "paper":
        return None
    return len(scored[0]["episodes"]["number"])


def _groups(results: Json) -> dict[str, list[int]] | None:
    if "comparison" not in results:
        return None
    positions = {
        checkpoint["name"]: index for index, checkpoint in enumerate(results["checkpoints"])
    }
    comparison = results["comparison"]
    members = {group["name"]: group["members"] for group in comparison["groups"]}
    saves = comparison.get("saves", members)
    return {group: [positions[name] for name in names] for group, names in saves.items()}


def reopen(sweep: StoredSweep) -> tuple[list[CheckpointResult], Run]:
    results = sweep.results
    checkpoints = [_measured(sweep, index) for index in range(len(results["checkpoints"]))]
    run = Run(
        metric=results["metric"],
        units=_units(results),
        reversals=read_reversals(results["regret"]) if "regret" in results else None,
        race=read_race(results["race"]) if "race" in results else None,
        random=_known_return(results.get("random", {})),
        groups=_groups(results),
        restricted_to=results.get("restricted_to"),
        flags=[flag for flag in read_flags(results["flags"]) if flag.code not in DERIVED_FLAGS],
        settings=results["settings"],
    )
    return checkpoints, run
