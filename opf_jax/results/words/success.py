"""What success rates show, in plain words. Outcomes are 1 or 0, on the same problems in order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opf_jax.errors import counted
from opf_jax.kernel.statistics.binomial import is_clear_lead
from opf_jax.results.records.checkpoint import CheckpointResult, Return
from opf_jax.results.records.conclusions import Verdict
from opf_jax.results.words.numbers import shown_rate

Outcomes = Sequence[float]


def wins_and_losses(first: Outcomes, second: Outcomes) -> tuple[int, int]:
    """Count the problems that only the first has solved, and only the second, of those of both."""
    shared = min(len(first), len(second))
    lead = np.subtract(first[:shared], second[:shared], dtype=float)
    return int((lead > 0).sum()), int((lead < 0).sum())


def lead_sentence(
    name: str, outcomes: Outcomes, other: str, others: Outcomes, rivals: int
) -> tuple[str, bool]:
    """Compare two players problem by problem, and say whether the first is clearly ahead."""
    wins, losses = wins_and_losses(outcomes, others)
    shared = counted(min(len(outcomes), len(others)), "problem")
    if not wins and not losses:
        return f"{name} tied with {other} on each of {shared}.", False
    is_clear = is_clear_lead(wins, losses, rivals)
    finding = ": a clear lead" if is_clear else ", which could be chance" * (wins > losses)
    counts = f"{name} solved {wins} that {other} did not, and missed {losses} that {other} solved"
    return f"Of {shared}, {counts}{finding}.", is_clear


def against_random(
    name: str, outcomes: Outcomes, random: Outcomes, rivals: int
) -> tuple[list[str], list[str]]:
    """Return what to say beside the success rate of the best of `rivals`, and how sure that is."""
    rate = Return.of_successes(random)
    keep = [
        f"Random actions succeed in {shown_rate(rate.mean, rate.interval)} of "
        f"{counted(len(random), 'problem')}."
    ]
    sentence, is_clear = lead_sentence(name, outcomes, "random actions", random, rivals)
    if not is_clear:
        keep.append(f"Beware: {name} has not been shown to do better than that.")
    return keep, [sentence]


def with_success_rates(
    verdict: Verdict, checkpoints: Sequence[CheckpointResult], random: Return
) -> Verdict:
    """Add the highest success rate of checkpoints that have all played the same problems."""
    rates = {x.name: x.known_return for x in checkpoints if x.known_return}
    if not rates:
        return verdict
    name, *others = sorted(rates, key=lambda name: -rates[name].mean)
    best = rates[name]
    highest = "the highest success rate," if others else "a success rate of"
    rate = f"{name} has {highest} {shown_rate(best.mean, best.interval)}."
    keep, certainty = against_random(name, best.successes, random.successes, len(rates))
    for second in others[:1]:
        pair = name, best.successes, second, rates[second].successes
        certainty.append(lead_sentence(*pair, rivals=1)[0])
    return replace(
        verdict, keep=[*verdict.keep, rate, *keep], certainty=[*verdict.certainty, *certainty]
    )
