"""Each command's result as text for a terminal."""

import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from opf_jax.formats.results import Json
from opf_jax.report import tables
from opf_jax.report.tables import Table, printable, shown

MOST_ROWS = 20
_WIDTH = 100
_PAPER = "The paper protocol treats anchors as independent, so its intervals are far too narrow."


def _grid(table: Table, most: int | None = None) -> str:
    if not table.rows:
        return ""
    text = tabulate(table.rows[:most], table.header, disable_numparse=True)
    more = len(table.rows) - len(table.rows[:most])
    return text + (f"\n… and {more} more in the files" if more else "")


def _lines(sentences: Iterable[str], bullet: str = "", most: int | None = None) -> str:
    every = [printable(sentence) for sentence in sentences]
    kept = every[:most] + (
        [f"… and {len(every) - most} more"] if most and len(every) > most else []
    )
    indent = " " * len(bullet)
    return "\n".join(
        textwrap.fill(
            x,
            _WIDTH,
            initial_indent=bullet,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for x in kept
    )


def _join(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _protocol_note(settings: Json) -> list[str]:
    return [_PAPER] if settings["protocol"] == "paper" else []


def score(result: Json) -> str:
    settings = result["settings"]
    horizon = f"horizon {settings['horizon']}, " if settings["horizon"] else ""
    title = (
        f"{result['name']}: {horizon}{result['anchors']['evaluated']:,} evaluated anchors, "
        f"{settings['protocol']} protocol"
    )
    notes = ["An operator error of 0 is a perfect rollout, and predicting the mean scores 1."]
    if settings["controls"]:
        notes[0] += " Persistence predicts no change; shuffled uses another anchor's actions."
    return _join(
        _lines([title]),
        _grid(tables.score_table(result)),
        _grid(tables.probe_table(result)),
        _lines(notes + _protocol_note(settings)),
        _lines(tables.caveats([result]), "! "),
    )


def sweep(results: Json, out: object) -> str:
    comparison, regret = results.get("comparison"), results.get("regret")
    notes = (
        ["* on the shortlist: the data cannot tell it from the best."]
        if results["shortlist"]
        else []
    )
    notes += [regret["note"]] if regret else []
    return _join(
        _lines(results["verdict"]["sentences"]),
        _grid(tables.ranking_table(results), MOST_ROWS),
        _lines(notes + _protocol_note(results["settings"])),
        _grid(tables.group_table(comparison)) if comparison else "",
        _grid(tables.ratio_table(comparison), MOST_ROWS) if comparison else "",
        _grid(tables.correlation_table(results)),
        _lines(tables.caveats(results["checkpoints"], results["flags"]), "! ", MOST_ROWS),
        printable(f"Report: {out}/report.html"),
    )


def stats(result: Json) -> str:
    title = f"Rank correlation with {result['against']}"
    return _join(_lines([title]), _grid(tables.correlation_table(result, wide=True)))


def regret(result: Json) -> str:
    models = result["models"]
    return _join(
        _grid(tables.regret_table(models)),
        _grid(tables.horizon_table(models)),
        _lines([*(tables.reversal_sentences(result) if len(models) > 1 else ()), result["note"]]),
        _lines(tables.caveats(models), "! ", MOST_ROWS),
    )


def collect(result: Json) -> str:
    error = (
        ""
        if result["standard_error"] is None
        else f" ± {result['standard_error']:.1f} (standard error)"
    )
    return printable(
        f"Mean return {shown(result['return'], '.1f')}{error} over {len(result['returns'])} "
        f"episodes of {result['task']}, written to {result['out']}"
    )


def written(result: Json, what: str) -> str:
    flags = [f"{flag['code']}: {flag['message']}" for flag in result["flags"]]
    return _join(printable(f"Wrote {what} to {result['out']}"), _lines(flags, "! "))
