"""Models on shared observables: the probes that all of them pass, groups of seeds, and ratios."""

import itertools
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import jax
import numpy as np

from opf_jax.commands.discovery import Entry
from opf_jax.errors import Flag, InputError, listed
from opf_jax.formats.results import Json, Part, estimate, number
from opf_jax.kernel.bootstrap import interval
from opf_jax.kernel.functionals import GOOD_R2
from opf_jax.kernel.metrics import VARIANTS
from opf_jax.kernel.plan import Plan

Groups = Mapping[str, str | Sequence[str]]
_ALL_PAIRS_UP_TO = 12  # groups; more are each compared with the best alone


def _estimates(samples: np.ndarray, plan: Plan) -> list[Json]:
    """The plan's interval for each row of positive samples [N, 1+R]."""
    found = jax.jit(interval, static_argnums=(1, 2))(samples, plan.protocol, plan.counts.shape[1])
    return [estimate(*row) for row in zip(*jax.device_get(found), strict=True)]


def restrict(
    parts: Sequence[Part], names: Sequence[str], plan: Plan
) -> tuple[list[str], list[Flag]]:
    """Redo `restricted_f` on the probes that are good in every scored model, and name those."""
    scored = [part for part in parts if part.result.get("probes")]
    good = np.all([part.arrays["probes/r2"] >= GOOD_R2 for part in scored], axis=0)
    for prefix in VARIANTS if scored and plan.controls else VARIANTS[: bool(scored)]:
        squared = np.stack([part.arrays[f"probes/{prefix}squared"][:, good] for part in scored])
        with np.errstate(invalid="ignore"):
            samples = np.sqrt(np.nansum(squared, -1) / np.isfinite(squared).sum(-1)).astype("f")
        for part, own, found in zip(scored, samples, _estimates(samples, plan), strict=True):
            part.arrays[f"{prefix}restricted_f"] = own
            part.result["metrics"][f"{prefix}restricted_f"] = found
            part.result.get("curve", {}).pop(f"{prefix}restricted_f", None)  # of its own probes
    if scored and good.any():
        return [name for name, kept in zip(names, good, strict=True) if kept], []
    message = f"No probe reaches R² ≥ {GOOD_R2} in every model, so there is no restricted_f."
    return [], [Flag("no_restricted_f", message)]


def group_members(entries: Sequence[Entry], groups: Groups) -> dict[str, list[int]]:
    """The checkpoints of each group; one that no pattern matches is a group of its own."""

    def matches(entry: Entry, pattern: str) -> bool:
        path = entry.path.as_posix()
        return entry.name == pattern or any(fnmatchcase(path, p) for p in (pattern, f"*/{pattern}"))

    members: dict[str, list[int]] = {}
    owners: dict[int, str] = {}
    for group, given in groups.items():
        patterns = [given] if isinstance(given, str) else given
        members[group] = [i for i, e in enumerate(entries) if any(matches(e, p) for p in patterns)]
        if not members[group]:
            names = listed([entry.name for entry in entries])
            raise InputError(f"The group {group}={given} matches no checkpoint; they are {names}.")
        for index in members[group]:
            if owners.setdefault(index, group) != group:
                raise InputError(
                    f"{entries[index].name} is in both {owners[index]} and {group}; keep one."
                )
    alone = {entry.name: [index] for index, entry in enumerate(entries) if index not in owners}
    if clash := members.keys() & alone.keys():
        raise InputError(
            f"{min(clash)} names both a group and a checkpoint outside it; rename the group."
        )
    return members | alone


def _spread(values: np.ndarray) -> Json:
    """Mean and SD (divisor n-1) over seeds."""
    return {
        "mean": number(values.mean()),
        "sd": number(values.std(ddof=1)) if len(values) > 1 else None,
    }


def compare_groups(
    rows: Sequence[Json],
    samples: Mapping[str, np.ndarray],
    members: Mapping[str, list[int]],
    plan: Plan,
) -> Json:
    """Each group's mean ± SD, and for pairs of groups the paired ratio of their `shared_f`."""
    table = samples.get("shared_f", np.full((len(rows), 1), np.nan))
    scored = {
        g: kept for g, own in members.items() if (kept := [i for i in own if table[i, 0] > 0])
    }
    order = sorted(scored, key=lambda group: table[scored[group], 0].mean())
    shown = [
        name for name in ("shared_f", "persistence.shared_f", "restricted_f") if name in samples
    ]
    groups = [
        {"name": group, "members": [rows[index]["name"] for index in scored[group]]}
        | {name: _spread(samples[name][scored[group], 0]) for name in shown}
        for group in order
    ]
    pairs = list(itertools.combinations(order, 2))
    ratios = []
    for better, worse in pairs if len(order) <= _ALL_PAIRS_UP_TO else pairs[: len(order) - 1]:
        each = table[scored[better]] / table[scored[worse]].mean(0)
        pooled, *own = _estimates(np.vstack([each.mean(0), each]), plan)
        low, high = (
            [rows[i]["metrics"]["shared_f"]["ci"] for i in scored[g]] for g in (better, worse)
        )
        disjoint = None if None in low + high else max(x[1] for x in low) < min(x[0] for x in high)
        seeds = {
            rows[index]["name"]: found for index, found in zip(scored[better], own, strict=True)
        }
        ratios.append(
            {"better": better, "worse": worse, "ratio": pooled, "sd": _spread(each[:, 0])["sd"]}
            | {"members": seeds, "disjoint": disjoint}
        )
    return {"groups": groups, "ratios": ratios}


def comparison_sentence(pair: Json) -> str:
    """One ratio in plain words."""
    ratio, ci = pair["ratio"]["value"], pair["ratio"]["ci"]
    lead = f"{pair['better']} has {ratio:.2f} times the shared_f of {pair['worse']}"
    if ci is None:
        return f"{lead}; without an interval, that is inconclusive."
    overlap = (
        "their own intervals are disjoint" if pair["disjoint"] else "their own intervals overlap"
    )
    doubt = ", which is inconclusive" if ci[1] >= 1 else ""
    return f"{lead} (paired 95% interval {ci[0]:.2f} to {ci[1]:.2f}{doubt}); {overlap}."
