"""`opf sweep`: many checkpoints on the same episodes, to a verdict and a report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.commands.analysis import judge, rank, stack_samples
from opf_jax.commands.comparison import (
    Groups,
    compare_groups,
    comparison_sentence,
    group_members,
    restrict,
)
from opf_jax.commands.costing import reversals
from opf_jax.commands.discovery import Entry, discover
from opf_jax.commands.options import Options, at_least
from opf_jax.commands.runner import CLUSTERS, Array, Outcome, run_stage
from opf_jax.commands.scoring import observable_names
from opf_jax.commands.stages import Costing, Planning, Scoring
from opf_jax.commands.verdict import diagnosis, verdict
from opf_jax.control.environment import Environment
from opf_jax.errors import Flag, InputError
from opf_jax.formats.array_layouts import FORMAT as EPISODES_FORMAT
from opf_jax.formats.arrays import write_npz
from opf_jax.formats.files import StrPath, writable_folder
from opf_jax.formats.results import (
    FORMAT,
    Json,
    Part,
    flag_list,
    to_json,
    value_of,
    write_csv,
    write_text,
)
from opf_jax.formats.returns import read_returns
from opf_jax.models.tasks import ACTION_REPEAT, canonical
from opf_jax.report.page import write_report

POOLED_EPISODES = 32
RANKABLE = {  # each metric, and the option that it needs
    **dict.fromkeys(("full_f", "geometry", "value_slice", "reward_slice", "reward_error")),
    **dict.fromkeys(("value_only_error", "bellman_residual", "kernel_divergence", "latent_mse")),
    **{"logged_reward_error": "controls", "shared_f": "probe", "restricted_f": "probe"},
}


def _pool(played: Sequence[Outcome], options: Options, file: Path) -> Path:
    """Write a seeded sample of the checkpoints' own episodes, for all to be scored on."""
    parts = [part for part in played if isinstance(part, Part)]
    if not parts:
        raise InputError(f"No checkpoint could play an episode. {played[0]}")
    places = [(part, index) for part in parts for index in range(len(part.arrays["obs"]))]
    chosen = np.random.default_rng(options.seed).permutation(len(places))
    sample = [places[i] for i in np.sort(chosen[: options.max_episodes or POOLED_EPISODES])]
    arrays = {
        name: np.stack([part.arrays[name][i] for part, i in sample]) for name in parts[0].arrays
    }
    about = {
        "task": canonical(str(options.task)),
        "action_repeat": ACTION_REPEAT,
        "policy": "the sweep's planners",
    }
    write_npz(file, {"format": EPISODES_FORMAT, **arrays, **about})
    return file


def _merge(entry: Entry, scored: Outcome, costed: Outcome | None, played: Outcome | None) -> Part:
    """One checkpoint's row. A stage that failed leaves its cause, and the others their results."""
    blank = {"format": FORMAT, "metrics": {}, "flags": [], "settings": {}}
    row, arrays = scored if isinstance(scored, Part) else Part(blank, {})
    row = {"name": entry.name} | row
    row["settings"]["checkpoint"] = str(entry.path)
    if isinstance(costed, Part):
        row["metrics"] |= costed.result["metrics"]
        row["flags"] += [flag for flag in costed.result["flags"] if flag not in row["flags"]]
        row["regret_curve"], arrays = costed.result["curve"], arrays | costed.arrays
    if isinstance(played, Part):
        row |= {"return": played.result["return"], "return_error": played.result["standard_error"]}
    row["error"] = next(
        (cause for cause in (scored, costed, played) if isinstance(cause, str)), None
    )
    if row["error"]:
        row["flags"].insert(0, Flag("failed", row["error"])._asdict())
    return Part(row, arrays)


def _conclude(
    parts: Sequence[Part], scoring: Scoring, metric: str, members: Mapping[str, list[int]] | None
) -> tuple[Json, dict[str, np.ndarray], list[Flag]]:
    """What can be said across the checkpoints; each row gains its place among the others."""
    rows, plan, flags = [part.result for part in parts], scoring.scorer.plan, list[Flag]()
    summary: Json = {"metric": metric}
    if plan.probe:
        names = observable_names(scoring.scorer.recording)
        summary["restricted_to"], flags = restrict(parts, names, plan)
    samples = stack_samples(rows, [part.arrays for part in parts])
    units = plan.counts.shape[1] if plan.protocol == "episode" else None
    summary |= rank(rows, samples.get(metric, np.full((len(rows), 1), np.nan)), units)
    summary |= judge(samples, np.array([value_of(row, "return") for row in rows]))
    summary["verdict"] = verdict(rows, metric, summary)
    best = min(rows, key=lambda row: row["rank"])
    for row in rows:
        row["diagnosis"] = diagnosis(row, best, metric)
    if members is not None:
        summary["comparison"] = compare_groups(rows, samples, members, plan)
        summary["verdict"]["sentences"][1:1] = map(
            comparison_sentence, summary["comparison"]["ratios"][:1]
        )
    kinds = {row["settings"].get("architecture") for row in rows} - {None}
    if len(kinds) > 1 and RANKABLE[metric] != "probe":
        message = f"{metric} lies in each model's own latent space; use `opf compare` across them."
        flags.append(Flag("mixed_architectures", message))
    return summary, samples, flags


def sweep(
    paths: StrPath | Sequence[StrPath],
    episodes: StrPath | None = None,
    *,
    out: StrPath,
    returns: StrPath | None = None,
    plan_episodes: int | None = None,
    bank: StrPath | None = None,
    metric: str = "full_f",
    groups: Groups | None = None,
    array: int | None = None,
    cluster: str = "slurm",
    slurm: Mapping[str, Any] | None = None,
    **options: Any,
) -> Json:
    """Score checkpoints on shared episodes, write the report to `out`, and return `results.json`.

    A checkpoint that fails becomes a row with an "error". A rerun does only what is missing.

    Args:
        paths: files, folders or globs.
        episodes: without them, a sample of those that `plan_episodes` plays is used.
        out: the folder for the results and the report.
        returns: a table of known returns, with the columns name and return.
        plan_episodes: instead, measure each return over this many episodes of `task`.
        bank: a candidate bank, which adds planning regret.
        metric: what to rank by.
        groups: patterns of the checkpoints that are seeds of one model, by its name.
        array: run as an array job of this many tasks.
        cluster: "slurm", or "local" for processes on this host.
        slurm: submitit's Slurm parameters, such as `{"partition": "gpu"}`.
        **options: the flags of `opf score`.
    """
    chosen = Options(**options)
    at_least(1, plan_episodes=plan_episodes, array=array)
    if metric not in RANKABLE or cluster not in CLUSTERS:
        raise InputError(f"--metric is one of {', '.join(RANKABLE)}; --cluster one of {CLUSTERS}.")
    needed = RANKABLE[metric] if groups is None else "probe"
    if needed and not getattr(chosen, needed):
        raise InputError(f"Ranking by {metric}, or grouping, needs {needed} to be on.")
    if plan_episodes and (returns or not chosen.task):
        raise InputError("--plan-episodes needs --task, and takes the place of --returns.")
    if episodes is None and not plan_episodes:
        raise InputError("Give --episodes FILE, or --task NAME with --plan-episodes N.")
    entries = discover(paths, skip=[episodes] if episodes else [])
    files, nothing = [entry.path for entry in entries], [None] * len(entries)
    members = None if groups is None else group_members(entries, groups)
    known, flags = read_returns(returns, [entry.name for entry in entries]) if returns else ({}, [])
    store = Path(out).expanduser().absolute() / "parts"
    job = Array(array, cluster, slurm or {}, store.with_name("logs")) if array else None

    # Every input is read before any work starts, so that a bad one is refused at once.
    scoring = Scoring(store, chosen, episodes) if episodes else None
    costing = Costing(store, chosen, bank) if bank else None
    folder = writable_folder(out)
    played: Sequence[Outcome] = []
    if plan_episodes:
        Environment(str(chosen.task), 0)
        played = run_stage(Planning(store, chosen, plan_episodes), files, job)
    scoring = scoring or Scoring(
        store, chosen, _pool(played, chosen, store.with_name("played.npz"))
    )
    scored = run_stage(scoring, files, job)
    costed = run_stage(costing, files, job) if costing else nothing

    parts = [_merge(*row) for row in zip(entries, scored, costed, played or nothing, strict=True)]
    for row, _ in parts:
        row |= {"return": known[row["name"]]} if row["name"] in known else {}
    summary, samples, more = _conclude(parts, scoring, metric, members)
    if costing and "regret" in samples:
        tasks = (scoring.scorer.recording.task, costing.coster.bank.recording.task)
        if tasks[0] and canonical(tasks[0]) != tasks[1]:
            more.append(
                Flag("task_mismatch", "The episodes are of {}, but the bank of {}.".format(*tasks))
            )
        rows = [part.result for part in parts]
        summary["regret"] = reversals(rows, samples, costing.coster.counts.shape[1])
    settings = scoring.scorer.settings | {
        "returns": returns and str(returns),
        "plan_episodes": plan_episodes,
    }
    results: Json = {
        "format": FORMAT,
        **summary,
        "flags": flag_list([*scoring.scorer.flags, *flags, *more]),
        "settings": settings | ({"bank": costing.coster.settings} if costing else {}),
        "checkpoints": [part.result for part in parts],
    }
    write_npz(folder / "resamples.npz", {"format": FORMAT, **samples})
    write_text(folder / "results.json", to_json(results))
    write_csv(folder / "results.csv", results["checkpoints"])
    write_report(folder, results)
    return results
