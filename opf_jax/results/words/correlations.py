"""What a correlation between a metric and the return does and does not show, in plain words."""

import math

from opf_jax.results.across.correlation_test import CorrelationTest
from opf_jax.results.words.numbers import shown_rho

_NOISY_BELOW = 0.9


def correlation_sentences(
    name: str, test: CorrelationTest, against: str, higher_is_better: bool | None
) -> list[str]:
    """Describe a correlation. Only a metric against the return has a `higher_is_better`."""
    rho = test.rho
    rises = rho.value > 0
    went = f"{'Higher' if rises else 'Lower'} {name} went with higher {against}"
    figure = f"Spearman {shown_rho(rho.value)}"
    verb = "correlates with" if higher_is_better is None else "tracks"
    doubts = {
        "constant": f"Nothing varies enough to tell whether {name} {verb} {against}.",
        "too_few": f"{test.count} checkpoints are too few to tell whether {name} {verb} {against}.",
        "chance": f"{went}, but {figure} over {test.count} checkpoints could be chance.",
        "dependent": (
            f"{went} ({figure}), but these {test.count} checkpoints count as about "
            f"{max(test.independent, 1):.0f} independent ones, so the correlation may only "
            "reflect training progress."
        ),
        "untrusted": f"{went} ({figure}), but no conclusion can rest on the correlation here.",
    }
    if test.doubt:
        return [doubts[test.doubt]]
    figures = f"{figure}, {shown_rho(rho.low)} to {shown_rho(rho.high)}"
    if higher_is_better is None:
        sentences = [f"{went} ({figures})."]
    elif rises == higher_is_better:
        sentences = [f"{name} tracks {against} here ({figures})."]
    else:
        return [f"{name} misleads here: the better it looked, the lower the {against} ({figures})."]
    if test.follows_neighbours:
        sentences.append(f"{name} also follows the ups and downs between neighbouring checkpoints.")
    elif test.follows_neighbours is not None and higher_is_better is not None:
        sentences.append(f"That does not show that {name} beats taking the latest checkpoint.")
    return sentences


def ceiling_sentences(ceiling: float) -> list[str]:
    """Say how strong a correlation the noise in the returns allows, if that noise is known."""
    if math.isnan(ceiling):
        return []
    if ceiling == 0:
        return ["The returns differ no more than their own noise, so no metric could track them."]
    sentence = (
        "Given the noise in these returns, even a perfect metric would show a correlation of only "
        f"about {ceiling:.2f} in size."
    )
    if ceiling >= _NOISY_BELOW:
        sentence = f"The returns are precise enough to show a correlation of {ceiling:.2f} in size."
    return [sentence]
