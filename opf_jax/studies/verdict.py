"""A study's verdict in plain words."""

from opf_jax.errors import counted, listed
from opf_jax.render.tables.study import scale_sentence, shown_estimate
from opf_jax.results.store.to_json import Json

# With one of these flags, no difference is taken as settled.
_UNSOUND = {"missing_runs", "missing_ends", "different_episodes", "shared_runs", "repeated_seeds"}


def _findings(result: Json) -> list[str]:
    best = result["methods"][0]["name"]
    pairs = [pair for pair in result["pairs"] if pair["better"] == best]
    beaten = [pair["worse"] for pair in pairs if pair["differs"]]
    untested = [pair["worse"] for pair in pairs if pair["p_value"] is None]
    close = [pair["worse"] for pair in pairs if pair["worse"] not in (*beaten, *untested)]
    sentences = [] if pairs else [f"{best} is the only method, so there is nothing to compare."]
    if beaten:
        sentences.append(f"{best} is better than {listed(beaten)}.")
    if close:
        sentences.append(f"Inconclusive: these seeds cannot tell {best} from {listed(close)}.")
    if untested:
        sentences.append(
            f"Inconclusive: with a single seed on a task, {best} cannot be told from "
            f"{listed(untested)}."
        )
    return sentences


def _on_the_mean(result: Json) -> list[str]:
    """Warn if the mean clearly prefers another method than the IQM does."""
    best, sign = result["methods"][0], 1 if result["higher_is_better"] else -1
    leader = max(result["methods"], key=lambda method: sign * method["mean"]["value"])
    intervals = best["mean"]["ci"], leader["mean"]["ci"]
    if not all(intervals) or max(intervals)[0] <= min(intervals)[1]:
        return []
    return [
        f"By the mean, which counts the extreme runs too, {leader['name']} is ahead: "
        f"{shown_estimate(leader['mean'])} against {shown_estimate(best['mean'])}."
    ]


def make_verdict(result: Json, has_steps: bool) -> Json:
    """Say whether the best method is ahead of all others, and what that rests on."""
    best, pairs = result["methods"][0], result["pairs"]
    doubts = [flag["code"] for flag in result["flags"] if flag["code"] in _UNSOUND]
    sentences = _findings(result) + _on_the_mean(result)
    if doubts and pairs:
        sentences.append(f"That may be wrong; see the caveat {listed(doubts)}.")
    sentences.append(
        f"{best['name']} has an interquartile mean {result['metric']} of "
        f"{shown_estimate(best['iqm'])}, over {counted(best['runs'], 'run')} on "
        f"{counted(len(result['tasks']), 'task')}. "
        f"{'Higher' if result['higher_is_better'] else 'Lower'} is better."
    )
    basis = [
        *(["Each run counts with its last step."] if has_steps else []),
        scale_sentence(result),
        "Brackets hold 95% intervals for the choice of seeds. They say nothing of other tasks.",
    ]
    sentences.append(" ".join(basis))
    leads = [pair["differs"] for pair in pairs if pair["better"] == best["name"]]
    return {"conclusive": bool(leads) and all(leads) and not doubts, "sentences": sentences}
