"""A command's result, which a notebook shows as its verdict and its table."""

from html import escape
from typing import Any

import jax
import yaml

from opf_jax.results.store.to_json import Json


def _tables(result: Json) -> list[Any]:
    from opf_jax.render.tables import correlations, explanation, regret, scores, study

    if "moments" in result:
        return [explanation.observables_table(result)]
    if "methods" in result:
        return [study.method_table(result), study.pair_table(result), study.task_table(result)]
    if "ranking" in result:
        ratios = [scores.ratio_table(result["comparison"])] if "comparison" in result else []
        return [scores.ranking_table(result), *ratios]
    if "models" in result:
        return [regret.regret_table(result["models"])]
    if "against" in result:
        return [correlations.stats_table(result)]
    return [scores.score_table(result)] if "metrics" in result else []


def _sentences(result: Json) -> list[str]:
    if "moments" in result:
        findings = [sentence for part in result["findings"].values() for sentence in part]
        return [*findings, f"The rollouts are drawn in {result['page']}."]
    return result.get("verdict", result).get("sentences", [])


class Result(dict):
    """A dict in every respect but its display. A copy or a pickle of it is a plain dict."""

    def __reduce__(self) -> tuple[type, tuple[Json]]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str | None:
        from tabulate import tabulate

        from opf_jax.render.terminal import MOST_LINES, warnings
        from opf_jax.render.text import printable

        blocks = []
        for table in filter(lambda table: table.lines, _tables(self)):
            shown, more = table.lines[: 2 * MOST_LINES], len(table.lines) - 2 * MOST_LINES
            blocks.append(str(tabulate(shown, table.header, "html", disable_numparse=True)))
            blocks += [f"<p>… and {more} more</p>"] if more > 0 else []
        if not blocks:
            return None
        verdict = [f"<p>{escape(printable(sentence))}</p>" for sentence in _sentences(self)]
        caveats = [f"<p><small>{escape(warning)}</small></p>" for warning in warnings(self)]
        # The classes keep a notebook from reading dollar signs in names as formulas.
        content = "\n".join([*verdict, *blocks, *caveats])
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


# These two libraries go by the exact type, and would not take a subclass for a dict.
for dumper in (yaml.SafeDumper, yaml.Dumper):
    yaml.add_representer(Result, yaml.SafeDumper.represent_dict, dumper)
jax.tree_util.register_pytree_with_keys(
    Result,
    lambda result: (
        [(jax.tree_util.DictKey(key), result[key]) for key in sorted(result)],
        tuple(sorted(result)),
    ),
    lambda keys, values: Result(zip(keys, values, strict=True)),
)
