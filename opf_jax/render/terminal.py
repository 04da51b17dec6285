"""Each command's result as text for a terminal."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from opf_jax.render import tables
from opf_jax.render.caveats import caveats
from opf_jax.render.tables import Table
from opf_jax.render.text import printable, shown
from opf_jax.results.to_json import Json

MOST_LINES = 20
_WIDTH = 100
_PAPER = "The paper protocol treats anchors as independent, so its intervals are far too narrow."


def _grid(table: Table, most: int | None = None) -> str:
    if not table.lines:
        return ""
    kept = table.lines[:most]
    text = tabulate(kept, table.header, disable_numparse=True)
    more = len(table.lines) - len(kept)
    return f"{text}\n… and {more} more in the files" if more else text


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
    """Give the flags of any command's result as sentences, up to a screenful."""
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


def _protocol_note(settings: Json) -> list[str]:
    return [_PAPER] if settings["protocol"] == "paper" else []


def _score(result: Json) -> str:
    settings = result["settings"]
    horizon = f"horizon {settings['horizon']}, " if settings["horizon"] else ""
    title = (
        f"{result['name']}: {horizon}{result['anchors']['evaluated']:,} evaluated anchors, "
        f"{settings['protocol']} protocol"
    )
    scale = "An operator error of 0 is a perfect rollout, and predicting the mean scores 1."
    if settings["controls"]:
        scale += " Persistence predicts no change; shuffled uses another anchor's actions."
    return _join(
        _wrapped([title]),
        _grid(tables.score_table(result)),
        _grid(tables.probe_table(result)),
        _wrapped([scale, *_protocol_note(settings)]),
    )


def _sweep(results: Json) -> str:
    notes = []
    if results["shortlist"]:
        notes.append("* on the shortlist: the data cannot tell it from the best.")
    if "regret" in results:
        notes.append(results["regret"]["note"])
    comparison = results.get("comparison")
    return _join(
        _wrapped(results["verdict"]["sentences"]),
        _grid(tables.ranking_table(results), MOST_LINES),
        _wrapped([*notes, *_protocol_note(results["settings"])]),
        _grid(tables.group_table(comparison)) if comparison else "",
        _grid(tables.ratio_table(comparison), MOST_LINES) if comparison else "",
        _grid(tables.correlation_table(results)),
    )


def _stats(result: Json) -> str:
    title = f"Rank correlation with {result['against']}"
    return _join(_wrapped([title]), _grid(tables.correlation_table(result, wide=True)))


def _regret(result: Json) -> str:
    models = result["models"]
    reversals = tables.reversal_sentences(result) if len(models) > 1 else []
    return _join(
        _grid(tables.regret_table(models)),
        _grid(tables.horizon_table(models)),
        _wrapped([*reversals, result["note"]]),
    )


def _collect(result: Json) -> str:
    mean = shown(result["return"], ".1f")
    if result["standard_error"] is not None:
        mean += f" ± {result['standard_error']:.1f} (standard error)"
    return printable(
        f"Mean return {mean} over {len(result['returns'])} episodes of {result['task']}, "
        f"written to {result['out']}"
    )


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
    "regret": _regret,
    "collect": _collect,
    "export": _export,
    "convert": _convert,
}


def show(command: str, result: Json, out: object) -> str:
    """Give all that a command prints: its result, its flags, and where its report is."""
    report = printable(f"Report: {out}/report.html") if "verdict" in result else ""
    return _join(_BODIES[command](result), _wrapped(warnings(result), "! "), report)
