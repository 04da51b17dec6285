"""Each command's result as text for a terminal."""

import textwrap
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from opf_jax.errors import counted
from opf_jax.render.tables import correlations, explanation, regret, scores, study
from opf_jax.render.text import MEANING, VERDICT_HEADINGS, TextTable, caveats, printable
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import shown_rate, with_interval, with_standard_error
from opf_jax.results.words.verdict import SCALE, sample_sentences

MOST_LINES = 20
_WIDTH = 100
_PAPER = "The paper protocol treats anchors as independent, so its intervals are far too narrow."
_BRACKETS = "Brackets hold 95% intervals. For every error, lower is better."


def _legend(notes: Mapping[str, str]) -> str:
    """Explain some terms, in two aligned columns."""
    indent = max(map(len, notes), default=0) + 2
    return "\n".join(_wrapped([note], f"  {term:{indent}}") for term, note in notes.items())


def _grid(table: TextTable, most: int | None = None, explained: set[str] | None = None) -> str:
    """Lay out a table above its explanations, of which those already `explained` are left out."""
    if not table.lines:
        return ""
    kept = [dict(zip(table.header, line, strict=True)) for line in table.lines[:most]]
    meanings = {line[table.header[0]]: line.pop(MEANING) for line in kept if MEANING in line}
    text = tabulate(kept, "keys", disable_numparse=True)
    more = len(table.lines) - len(kept)
    explained = set() if explained is None else explained
    notes = {term: note for term, note in (meanings | table.notes).items() if term not in explained}
    explained |= notes.keys()
    legend = _legend({term: note for term, note in notes.items() if note})
    return _join(f"{text}\n… and {more} more in the files" if more else text, legend)


def _wrapped(sentences: Sequence[str], bullet: str = "") -> str:
    wrapper = textwrap.TextWrapper(
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(wrapper.fill(printable(sentence)) for sentence in sentences)


def _join(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _checkpoints(result: Json) -> list[Json]:
    return result.get("checkpoints") or result.get("models") or []


def warnings(result: Json) -> list[str]:
    """Return the flags of any command's result as sentences, up to a screenful."""
    sentences = caveats(_checkpoints(result), result.get("flags", ()))
    more = len(sentences) - MOST_LINES
    return [*sentences[:MOST_LINES], f"… and {more} more"] if more > 0 else sentences


def failures(result: Json) -> str:
    """Count the checkpoints that failed, after the first traceback that any of them has."""
    checkpoints = _checkpoints(result)
    failed = [checkpoint for checkpoint in checkpoints if checkpoint["error"]]
    if not failed:
        return ""
    traceback = next(filter(None, (checkpoint["traceback"] for checkpoint in failed)), "")
    lines = [printable(line) for line in traceback.splitlines()]
    count = f"{len(failed)} of {len(checkpoints)} checkpoints failed; the result has each cause."
    return "\n".join([*lines, count])


def _headline(result: Json) -> list[str]:
    """Say what one checkpoint's `full_f` means, if it has one."""
    error = result["metrics"]["full_f"]
    if error["value"] is None:
        return [f"{result['name']} has no score."]
    horizon = result["settings"]["horizon"]
    ahead = f" {counted(horizon, 'step')} ahead" if horizon else ""
    sentences = [
        f"{result['name']} predicts{ahead} with an error (full_f) of {with_interval(error)}, over "
        f"{result['anchors']['evaluated']:,} starting points.",
        f"Here {SCALE}. Compare only scores on the same episodes, as `opf sweep` does for several "
        "checkpoints.",
    ]
    if "crps_f" in result["metrics"]:
        sentences[0] += (
            f" That is for the mean of {result['settings']['samples']} samples. In a noisy task, "
            "even the true model scores above 0."
        )
    if result["settings"]["protocol"] == "paper":
        return [*sentences, _PAPER]
    return sentences + (sample_sentences(result["total_episodes"]) if error["ci"] else [])


def _score(result: Json) -> str:
    return _join(
        _wrapped(_headline(result)),
        _grid(scores.score_table(result)),
        _grid(scores.probe_table(result)),
    )


def _sweep(results: Json) -> str:
    verdict = results["verdict"]
    sections = [
        f"{heading}\n{_wrapped(verdict[key], '  ')}"
        for key, heading in VERDICT_HEADINGS.items()
        if verdict[key]
    ]
    comparison = results.get("comparison")
    has_seeds = comparison and any(len(group["members"]) > 1 for group in comparison["groups"])
    judged = correlations.main_metrics(results)
    explained: set[str] = set()
    return _join(
        *sections,
        _grid(scores.race_table(results), MOST_LINES, explained),
        _grid(scores.ranking_table(results), MOST_LINES, explained),
        _wrapped([_BRACKETS, *([results["regret"]["note"]] if "regret" in results else [])], "  "),
        _grid(scores.group_table(results["comparison"]), None, explained) if has_seeds else "",
        _grid(scores.ratio_table(comparison), MOST_LINES, explained) if comparison else "",
        _grid(correlations.tracking_table(results, only=judged), None, explained),
    )


def _stats(result: Json) -> str:
    table = correlations.stats_table(result)
    between = _grid(correlations.between_table(result))
    return _join(
        _wrapped(result["sentences"]),
        _wrapped([f"Rank correlation with {result['against']}"]),
        _grid(table),
        between and f"Rank correlation between the columns\n\n{between}",
    )


def _study(result: Json) -> str:
    tables = (study.method_table(result), study.pair_table(result), study.task_table(result))
    return _join(_wrapped(result["verdict"]["sentences"]), *(_grid(x, 30) for x in tables))


def _regret(result: Json) -> str:
    models, has_goals = result["models"], "goal_offset" in result["settings"]
    reversals = regret.reversal_sentences(result) if len(models) > 1 and not has_goals else []
    explained: set[str] = set()
    return _join(
        _grid(regret.regret_table(models), None, explained),
        _grid(regret.horizon_table(models)),
        _grid(correlations.tracking_table(result, only=list(METRICS)), None, explained),
        _wrapped([*reversals, result["note"]]),
    )


def _explain(result: Json) -> str:
    sections = [
        f"{heading}\n{_wrapped(result['findings'][key], '  ')}"
        for key, heading in explanation.HEADINGS.items()
        if result["findings"][key]
    ]
    table = _grid(explanation.observables_table(result), explanation.PRINTED_ROWS)
    return _join(*sections, table, printable(f"Page: {result['page']}"))


def _collect(result: Json) -> str:
    figure = f"Mean return {with_standard_error(result['return'], result['standard_error'])}"
    if "return_ci" in result:
        figure = f"Success rate {shown_rate(result['return'], result['return_ci'])}"
    played = f"{counted(len(result['returns']), 'episode')} of {result['task']}"
    lines = [f"{figure} over {played}, written to {result['out']}"]
    if random := result.get("random"):
        rate = shown_rate(random["return"], random["return_ci"])
        lines.append(f"Random actions succeed in {rate} of the same problems.")
    return "\n".join(map(printable, lines))


def _export(result: Json) -> str:
    return printable(f"Wrote {result['anchors']:,} anchors to {result['out']}")


def _convert(result: Json) -> str:
    return printable(f"Wrote the {result['architecture']} model to {result['out']}")


_BODIES = {
    "score": _score,
    "sweep": _sweep,
    "compare": _sweep,
    "demo": _sweep,
    "report": _sweep,
    "stats": _stats,
    "study": _study,
    "regret": _regret,
    "collect": _collect,
    "explain": _explain,
    "export": _export,
    "convert": _convert,
}


def _devices(result: Json) -> str:
    """Name the hardware, so that a fallback to the CPU does not go unnoticed."""
    devices = {
        scored.get("settings", {}).get("device") for scored in (result, *_checkpoints(result))
    }
    names = sorted(filter(None, devices))
    return printable(f"Device: {', '.join(names)}") if names else ""


def _returns_source(result: Json) -> str:
    source = result.get("settings", {}).get("returns_source")
    return printable(source["sentence"]) if source else ""


def show(command: str, result: Json) -> str:
    """Return a command's result, what its returns are from, its flags and its device."""
    flags = _wrapped(warnings(result), "! ")
    return _join(_BODIES[command](result), _returns_source(result), flags, _devices(result))
