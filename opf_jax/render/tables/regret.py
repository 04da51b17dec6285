"""The tables of planning regret."""

from collections.abc import Sequence

from opf_jax.errors import counted
from opf_jax.render.text import Line, TextTable, legends_of, printable, shown_value, table_of
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import shown, with_interval

_REGRET_HEADINGS = {
    "random_regret": "random choice",
    "mse": "mse",
    "normalised_regret": "normalised",
    "elite_regret": "elite",
    "certified": "certified",
}
_RARER = ("mse", "normalised", "elite", "certified")


def regret_table(models: Sequence[Json], *, short: bool = False) -> TextTable:
    headings = {name: x for name, x in _REGRET_HEADINGS.items() if not (short and x in _RARER)}

    def line(model: Json) -> Line:
        chosen = list(model.get("chosen", {}).values())
        return {
            "model": model["name"],
            "regret": with_interval(model["metrics"].get("regret")),
            "rank_agreement": with_interval(model["metrics"].get("rank_agreement"), "+.2f"),
            **{heading: shown_value(model, name) for name, heading in headings.items()},
            "return": shown(model.get("return")),
            "chosen": chosen[0] if len(chosen) == 1 else "",
        }

    legends = legends_of(models)
    notes = legends | {heading: legends[name] for name, heading in _REGRET_HEADINGS.items()}
    if elites := next((model["elites"] for model in models if "elites" in model), None):
        notes["elite"] = f"Mean regret of the model's {counted(elites, 'favourite plan')}."
    return table_of([line(model) for model in models], notes)


def horizon_table(models: Sequence[Json]) -> TextTable:
    """Return the regret at each horizon, with that of a random choice below."""
    curves = {model["name"]: model["curve"] for model in models if "curve" in model}
    horizons = sorted({horizon for curve in curves.values() for horizon in curve["horizon"]})
    if len(horizons) < 2:
        return table_of([])

    def line(name: str, curve: Json, metric: str) -> Line:
        values = dict(zip(curve["horizon"], curve[metric], strict=True))
        return {"regret at horizon": name, **{str(k): shown(values.get(k)) for k in horizons}}

    def known_points(curve: Json) -> int:
        return sum(value is not None for value in curve["random_regret"])

    lines = [line(name, curve, "regret") for name, curve in curves.items()]
    finest = max(curves.values(), key=known_points)
    return table_of([*lines, line("random choice", finest, "random_regret")])


def reversal_sentences(regret: Json, most: int = 3) -> list[str]:
    """Name the pairs of models that MSE and regret order differently."""
    if not regret["reversal_count"]:
        return ["In every pair of models, the one with the lower mse also has the lower regret."]
    sentences = [
        f"{pair['lower_mse']} has a lower mse than {pair['lower_regret']}, yet more regret, by "
        f"{with_interval(pair['regret_difference'])}."
        for pair in regret["reversals"][:most]
    ]
    more = regret["reversal_count"] - len(sentences)
    if more:
        sentences.append(f"mse and regret disagree on {counted(more, 'more pair')}; see the JSON.")
    return [printable(sentence) for sentence in sentences]
