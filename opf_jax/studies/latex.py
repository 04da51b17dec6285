"""A study as a LaTeX table, which needs no package and compiles whatever the names are."""

import re
import unicodedata

from anyascii import anyascii

from opf_jax.render.tables.study import all_tasks, format_for, scale_sentence
from opf_jax.render.text import printable
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import shown

HEADER = "% Written by opf-jax."
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_MORE_GREEK = "pi rho varsigma sigma tau upsilon phi chi psi omega"
_SPELLINGS = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "×": r"$\times$",
    **{
        letter: f"$\\{name}$"
        for letter, name in zip(
            "αβγδεζηθικλμνξπρςστυφχψω", f"{_GREEK} {_MORE_GREEK}".split(), strict=True
        )
    },
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# With booktabs its rules are drawn, and without it plain ones.
_RULES = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))
# With graphicx, a table that is too wide or too long for the page is shrunk.
_FITTING = (
    r"\ifdefined\resizebox",
    r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
    r"\ifdim\dimexpr\ht0+\dp0>.85\textheight\sbox0{\resizebox*{!}{.85\textheight}{\usebox0}}\fi",
    r"\fi\usebox0",
)


def _spelled(letter: str) -> str:
    if letter in _SPELLINGS or letter.isascii():
        return _SPELLINGS.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return escaped(anyascii(letter) or "?")


def escaped(text: str) -> str:
    """Spell any text in ASCII for LaTeX. Scripts that its basic fonts lack are transliterated."""
    spelled = "".join(map(_spelled, unicodedata.normalize("NFC", printable(text))))
    return re.sub("-(?=-)", "-{}", spelled)  # Two hyphens would become a dash.


def _cell(estimate: Json | None, is_bold: bool = False) -> str:
    if estimate is None:
        return "--"
    value, *ends = (
        shown(number, format_for(estimate)).replace("-", "$-$")
        for number in (estimate["value"], *(estimate["ci"] or ()))
    )
    value = rf"\textbf{{{value}}}" if is_bold else value
    return rf"{value} {{\scriptsize [{ends[0]}, {ends[1]}]}}" if ends else value


def _line(label: str, cells: list[str]) -> str:
    """Return a row. The braces keep a leading [ or * from being read as part of the line above."""
    return " & ".join([f"{{{escaped(label)}}}", *cells]) + r" \\"


def _caption(result: Json) -> str:
    seeds = [cell["seeds"] for method in result["methods"] for cell in method["tasks"].values()]
    count = f"{min(seeds)} to {max(seeds)}" if min(seeds) < max(seeds) else seeds[0]
    better = "higher" if result["higher_is_better"] else "lower"
    sentences = [
        f"Mean {result['metric']} of {count} seed{'s' * (count != 1)} on each task ({better} is "
        "better), and the interquartile mean (IQM) and the mean over all tasks.",
        "Brackets hold 95% intervals for the choice of seeds.",
    ]
    if any(flag["code"] in ("single_seed", "no_spread") for flag in result["flags"]):
        sentences.append("A value that rests on a single seed, or on equal seeds, has none.")
    if result["tasks"] != all_tasks(result):
        sentences.append("The last two rows cover only the tasks that every method has.")
    if result["settings"]["scale"] is not None:
        sentences.append(scale_sentence(result))
    if any(flag["code"] == "missing_runs" for flag in result["flags"]):
        sentences.append("Runs without a finite last value are left out.")
    if result["verdict"]["conclusive"]:
        sentences.append("The bold IQM differs from every other at the 5% level.")
    return escaped(" ".join(sentences))


def as_latex(result: Json) -> str:
    methods, has_winner = result["methods"], result["verdict"]["conclusive"]
    by_task = [
        _line(task, [_cell(method["tasks"].get(task, {}).get("mean")) for method in methods])
        for task in all_tasks(result)
    ]
    iqms = [_cell(method["iqm"], has_winner and method is methods[0]) for method in methods]
    lines = [
        HEADER,
        r"\begin{table}",
        _RULES,
        r"\centering\small\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
        rf"\caption{{{_caption(result)}}}",
        rf"\sbox0{{\begin{{tabular}}{{l{'r' * len(methods)}}}",
        r"\toprule",
        _line("Task", [escaped(method["name"]) for method in methods]),
        r"\midrule",
        *by_task,
        r"\midrule",
        _line("IQM", iqms),
        _line("Mean", [_cell(method["mean"]) for method in methods]),
        r"\bottomrule",
        r"\end{tabular}}",
        *_FITTING,
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
