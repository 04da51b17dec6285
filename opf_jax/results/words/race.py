"""What a race has shown, in plain words."""

from opf_jax.errors import counted
from opf_jax.kernel.statistics.bootstrap import TAIL
from opf_jax.results.across.race import Race, schedule
from opf_jax.results.records.checkpoint import Return
from opf_jax.results.records.conclusions import Verdict
from opf_jax.results.words.numbers import shown_rate, with_standard_error
from opf_jax.results.words.success import against_random, lead_sentence


def _plus_minus(value: Return) -> str:
    return with_standard_error(value.mean, value.standard_error)


def _pick(race: Race) -> list[str]:
    entrants = len(race.returns)
    won = "It was the only checkpoint to play."
    if entrants > 1:
        field = f"the {entrants} leaders"
        if entrants == race.candidates:
            field = "both checkpoints" if entrants == 2 else f"all {entrants} checkpoints"
        contest = f"a race between {field}, over {race.episodes} real episodes"
        won = f"It won {contest}."
        if race.lead is not None and race.lead.mean == 0:
            won = f"It shared first place in {contest}, and had been ranked higher before it."
    if race.confirming:
        source = f"over {counted(len(race.confirming), 'episode')} that had no part in choosing it."
    else:
        played = counted(len(race.returns[race.pick]), "episode")
        source = f"over the {played} that it was chosen on, so that figure is optimistic."
    estimate = race.estimate
    figure = f"mean return is {_plus_minus(estimate)}"
    if race.is_of_successes:
        figure = f"success rate is {shown_rate(estimate.mean, estimate.interval)}"
    return [f"Deploy {race.pick}. {won}", f"Its {figure}, {source}", *_against_random(race)[0]]


def _against_random(race: Race) -> tuple[list[str], list[str]]:
    if not race.random:
        return [], []
    return against_random(race.pick, race.picks_returns, race.random, len(race.returns))


def _is_clear(lead: Return, episodes: int) -> bool:
    from scipy.special import stdtrit  # A sweep without a race need not wait for SciPy.

    error = lead.standard_error or 0
    return episodes > 2 and bool(lead.mean > stdtrit(episodes - 1, 1 - TAIL) * error)


def _doubts(race: Race) -> tuple[list[str], list[str]]:
    """Say how sure the pick is, and what would settle it."""
    certainty, next_steps = [], []
    if race.random and not any(map(any, [*race.returns.values(), race.confirming])):
        next_steps.append(
            "No checkpoint reached any goal, so the metric alone made the pick. Check the test of "
            "success, such as --goal-radius, or lower --goal-offset."
        )
    lead, second = race.lead, race.runner_up
    if second is not None and race.is_of_successes:
        pair = race.pick, race.returns[race.pick], second, race.returns[second]
        sentence, is_clear = lead_sentence(*pair, rivals=1)
        certainty.append(sentence)
        if not is_clear and not next_steps:
            next_steps.append(f"A larger --race may separate {race.pick} from {second}.")
    elif lead is not None and second is not None:
        shared = len(race.returns[second])
        starts = "the one start" if shared == 1 else f"the {shared} starts"
        if lead.mean == 0:
            certainty.append(f"{race.pick} tied with {second} on {starts} that both played.")
        else:
            ahead = f"{race.pick} led {second} by {_plus_minus(lead)} on {starts} that both played"
            doubt = "" if _is_clear(lead, shared) else ", which could be chance"
            certainty.append(f"{ahead}{doubt}.")
        if lead.mean != 0 and not _is_clear(lead, shared):
            next_steps.append(f"A larger --race may separate {race.pick} from {second}.")
    certainty += _against_random(race)[1]
    rounds = schedule(race.candidates, race.budget)
    admitted = rounds[0].players if rounds else 1
    if admitted < race.candidates:
        next_steps.append(
            f"Only {admitted} of the {race.candidates} checkpoints played, and another may do "
            "better. A larger --race admits more."
        )
    if not race.confirming:
        next_steps.append("A --race of 12 or more keeps some episodes for measuring the pick.")
    return certainty, next_steps


def race_sentences(race: Race) -> list[str]:
    certainty, _ = _doubts(race)
    return [*_pick(race), *certainty]


def with_race(verdict: Verdict, race: Race) -> Verdict:
    """Put the pick at the head of a verdict, in place of the advice to play."""
    certainty, next_steps = _doubts(race)
    if next_steps and race.settings:  # A race of the user's own has none, and saves nothing.
        next_steps.append("A rerun in this folder reuses the episodes that have been played.")
    return Verdict(
        conclusive=True,
        keep=_pick(race),
        certainty=[*certainty, *verdict.keep],
        next_steps=next_steps[:1],
        details=[*next_steps[1:], *verdict.certainty, *verdict.details],
    )
