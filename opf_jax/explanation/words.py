"""An explanation's findings as sentences, from its JSON."""

import math

from opf_jax.errors import counted, listed
from opf_jax.explanation.measure import NOT_HELD
from opf_jax.explanation.where import LARGEST_ERROR, LEAST_RATIO
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import shown

_ROUNDING = 1e-5
_NEGLIGIBLE = 0.01
_NOTABLE_BIAS = 0.1
_MOSTLY = 1.5  # A part of an error that is so many times the other is its cause.
_HUGE_RATIO = 1000
_MOST_NAMES = 4
_NOT_IN_THE_LATENT = {
    "decode": "the latent does not hold {it}, or decode misreads {it}",
    "probe": "the latent does not hold {it}, as far as a probe can tell",
    "nearest": "the recorded frames with the nearest latents look different",
    "reward": "the model's reward function is at fault",
}


def _number(error: float | None) -> str:
    if error is None:
        return "infinite"
    return "0" if error < _ROUNDING else shown(error, "#.2g")


def _size(error: float | None) -> float:
    return math.inf if error is None else error


def _offset(row: Json) -> str:
    direction = "high" if row["bias"] > 0 else "low"
    bias = abs(row["bias"])
    return f"{shown(bias * row['sd'], '.2g')} ({_number(bias)} SDs) too {direction}"


def _cause(row: Json) -> str:
    latent, dynamics = _size(row["latent"]), _size(row["dynamics"])
    at_once = _number(row["latent"])
    if dynamics > _MOSTLY * latent:
        return f"The dynamics get it wrong: without a rollout it is off by {at_once}."
    if latent > _MOSTLY * dynamics or latent >= NOT_HELD:
        cause = _NOT_IN_THE_LATENT[row["read_by"]].format(it="it")
        return f"It is off by {at_once} even without a rollout, so {cause}."
    return (
        f"It is off by {at_once} without a rollout, and the dynamics stray "
        f"{_number(row['dynamics'])} from that reading, so both are at fault."
    )


def _worst_observable(row: Json) -> str:
    if row["error"] is None:
        return f"The worst is {row['label']}, which comes out as NaN or inf."
    pattern = "The error is mostly scatter, with no steady direction."
    if row["pattern"] == "bias":
        kind = "drift" if row["cause"] == "dynamics" else "bias"
        pattern = f"The error is a steady {kind}: it comes out {_offset(row)} on average."
    elif abs(row["bias"]) > row["error"] / 3:
        pattern = f"The error scatters, but it also comes out {_offset(row)} on average."
    elif row["cause"] == "dynamics":
        pattern += " Noise in the task would look the same."
    return f"The worst is {row['label']}, at {_number(row['error'])}. {_cause(row)} {pattern}"


def _what(result: Json, horizon: int) -> list[str]:
    worst, *others = result["observables"]
    overall = (
        f"{counted(horizon, 'step')} ahead, the error of {result['name']} is "
        f"{_number(result['error'])}, where 0 is exact and 1 is like guessing the average."
    )
    if _size(worst["error"]) < _NEGLIGIBLE:
        return [overall, f"No observable is off by as much as {_NEGLIGIBLE}."]
    sentences = [
        f"{overall} Without any rollout it is {_number(result['latent'])}.",
        _worst_observable(worst),
    ]
    for source, cause in _NOT_IN_THE_LATENT.items():
        rows = [x for x in others if x["read_by"] == source and _size(x["latent"]) >= NOT_HELD]
        if rows:
            verb, it = ("is", "it") if len(rows) == 1 else ("are", "them")
            names = listed([row["label"] for row in rows], _MOST_NAMES)
            sentences.append(
                f"{names} {verb} also far off without a rollout, so {cause.format(it=it)}."
            )
    moved = max(result["observables"], key=lambda row: _size(row["dynamics"]))
    if (
        worst["cause"] == "latent"
        and moved is not worst
        and _size(moved["dynamics"]) >= _NOTABLE_BIAS
    ):
        sentences.append(
            f"The dynamics err most on {moved['label']}: {_number(moved['dynamics'])}."
        )
    biased = [x for x in others if x["pattern"] == "bias" and abs(x["bias"]) >= _NOTABLE_BIAS]
    if biased:
        offsets = [f"{row['label']} is {_offset(row)}" for row in biased]
        sentences.append(f"Steady biases: {listed(offsets, _MOST_NAMES)}.")
    return sentences


def moment_sentence(moment: Json, horizon: int) -> str:
    """Say what is most wrong at the end of a moment's first horizon."""
    after = f"After {counted(horizon, 'step')}"
    worst = moment["worst"]
    path = next((path for path in moment["paths"] if path["name"] == worst["name"]), None)
    if path is None:
        return (
            f"{after}, the error of {worst['name']} is {_number(worst['error'])}, and without a "
            f"rollout it is {_number(worst['latent'])}."
        )
    end = moment["steps"].index(horizon)
    real, seen, imagined = (path[kind][end] for kind in ("real", "seen", "imagined"))
    if imagined is None:
        return f"{after}, {path['label']} has diverged to NaN or inf."
    decimals = max(0, 2 - math.floor(math.log10(path["sd"])))

    def value(number: float) -> str:
        return shown(round(number, decimals), ".6g")

    sentence = f"{after}, {path['label']} is imagined as {value(imagined)}, and was {value(real)}."
    if seen is not None and abs(seen - real) > max(abs(imagined - seen), _NEGLIGIBLE * path["sd"]):
        sentence += f" Even the true latent reads as {value(seen)}."
    if not worst["is_held"]:
        sentence += " It is read poorly throughout the episodes, not only here."
    return sentence


def _when(result: Json, horizon: int) -> list[str]:
    worst = result["moments"][0]
    if _size(worst["worst"]["error"]) < _NEGLIGIBLE:
        return [f"Even the worst rollout is off by less than {_NEGLIGIBLE}."]
    return [
        f"The worst rollout begins at step {worst['step']} of episode {worst['episode']}. Its "
        f"error is {_number(worst['error'])}, and a typical one's is "
        f"{_number(result['typical']['error'])}. {moment_sentence(worst, horizon)}"
    ]


def _where(where: Json | None) -> list[str]:
    if where is None:
        return [
            "Nowhere in particular: no range of one observable or action was found in which the "
            f"error is reliably {LEAST_RATIO} times as large."
        ]
    low, high = (shown(where[end], "g") for end in ("low", "high"))
    if where["low"] is None or where["high"] is None:
        condition = f"below {high}" if where["low"] is None else f"above {low}"
    else:
        condition = (
            f"between {low} and {high}" if where["between"] else f"below {low} or above {high}"
        )
    ratio = f"over {_HUGE_RATIO}" if where["ratio"] > _HUGE_RATIO else shown(where["ratio"], ".2g")
    error = f"The error of {where['observable']}" if where["observable"] else "The error"
    cap = f" Errors above {LARGEST_ERROR}, and NaN, count as {LARGEST_ERROR} here."
    return [
        f"{error} is {ratio} times as large while {where['label']} is {condition}, as in "
        f"{shown(100 * where['share'], '.2g')}% of the rollouts. This was found on one half of the "
        f"episodes, and measured on the other.{cap if where['capped'] else ''}"
    ]


def _reach(trust: Json) -> str:
    last = f"step {trust['steps'][-1]}, the last that was tried"
    if trust["beats_from"] is None:
        return f'beats "no change" at no step up to {last}'
    begins = "" if trust["beats_from"] == trust["steps"][0] else f" from step {trust['beats_from']}"
    if trust["stops_at"] is None:
        return f'beats "no change"{begins} up to {last}'
    if begins:
        return f'beats "no change" only{begins}, and stops beating it at step {trust["stops_at"]}'
    return f'stops beating "no change" at step {trust["stops_at"]}'


def _exception(trust: Json, observables: list[Json]) -> str:
    """Name the observables that last while the whole does not, or else the first that fails."""
    if trust["stops_at"] is not None:
        lasting = [row["label"] for row in observables if row["stops_at"] is None]
        return f" On {listed(lasting, _MOST_NAMES)} alone, it wins to the end." if lasting else ""
    failing = [row for row in observables if row["beats_from"] and row["stops_at"]]
    first = min(failing, key=lambda row: row["stops_at"], default=None)
    return f" On {first['label']} alone, it stops at step {first['stops_at']}." if first else ""


def _in_the_end(trust: Json) -> str:
    step = trust["like_average_at"]
    if step is None:
        return (
            f"After {counted(trust['steps'][-1], 'step')} its error is "
            f"{_number(trust['error'][-1])}, and that of no change is "
            f"{_number(trust['no_change'][-1])}."
        )
    if trust["error"][trust["steps"].index(step)] is None:
        return f"At step {step} some rollouts are NaN or inf."
    return f"At step {step} it is no better than guessing the average."


def _how_far(trust: Json, observables: list[Json]) -> list[str]:
    return [f"It {_reach(trust)}.{_exception(trust, observables)} {_in_the_end(trust)}"]


def _differences(result: Json, other: Json) -> str:
    """Compare two checkpoints on the observables that they share. Tiny gaps are ties."""
    theirs = {row["name"]: row["error"] for row in other["observables"]}
    shared = [row for row in result["observables"] if row["name"] in theirs]
    if not shared:
        return f"{other['name']} and {result['name']} share no observable."
    gaps = [_size(theirs[row["name"]]) - _size(row["error"]) for row in shared]
    clear = {index: gap for index, gap in enumerate(gaps) if abs(gap) >= _NEGLIGIBLE}
    if not clear:
        return f"On no observable do their errors differ by as much as {_NEGLIGIBLE}."
    lower = sum(gap < 0 for gap in clear.values())
    row = shared[max(clear, key=lambda index: abs(clear[index]))]
    return (
        f"Of the {counted(len(shared), 'observable')} that they share, {other['name']} is better "
        f"on {lower} and worse on {len(clear) - lower}. They differ most on {row['label']}: "
        f"{_number(theirs[row['name']])}, against {_number(row['error'])} for {result['name']}."
    )


def _against(result: Json) -> list[str]:
    other = result["against"]
    return [_differences(result, other), f"{other['name']} {_reach(other['trust'])}."]


def findings(result: Json) -> dict[str, list[str]]:
    horizon = result["settings"]["horizon"]
    return {
        "what": _what(result, horizon),
        "when": _when(result, horizon),
        "where": _where(result["where"]),
        "how_far": _how_far(result["trust"], result["observables"]),
        "against": _against(result) if result["against"] else [],
    }
