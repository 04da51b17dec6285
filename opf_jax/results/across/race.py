"""Successive halving: spend a budget of real episodes on finding the best return."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from opf_jax.errors import InputError
from opf_jax.results.records.checkpoint import Return, are_successes

# From a checkpoint's name and some starts to their returns, or to None if the checkpoint fails.
Play = Callable[[str, range], Sequence[float] | None]
FEWEST_EPISODES = 2
MOST_EPISODES = 1_000_000
# More entrants suit a weak metric, and fewer suit noisy returns. This did well in simulations.
_EPISODES_PER_ENTRANT = 3
_CONFIRMING_SHARE = 6  # One episode in six is kept for measuring the pick.
_FEWEST_CONFIRMING = 2  # A standard error takes two.


class Round(NamedTuple):
    """A round, in which each of the `players` plays `episodes` more episodes."""

    players: int
    episodes: int


def _halvings(entrants: int) -> list[int]:
    """List how many are left in each round, down to the final two."""
    return [] if entrants < 2 else [entrants, *_halvings(math.ceil(entrants / 2))]


def schedule(count: int, budget: int) -> list[Round]:
    """Admit the leaders, and give the rounds shares of the episodes that are as equal as can be."""
    confirming = budget // _CONFIRMING_SHARE
    left = budget - confirming * (confirming >= _FEWEST_CONFIRMING)
    sizes = _halvings(min(count, max(2, left // _EPISODES_PER_ENTRANT)))
    rounds = []
    for index, players in enumerate(sizes):
        rounds.append(Round(players, max(1, left // (len(sizes) - index) // players)))
        left -= players * rounds[-1].episodes
    return rounds


@dataclass(frozen=True, kw_only=True)
class Race:
    """A finished race.

    Attributes:
        budget: The most episodes that the race could use.
        candidates: The number of checkpoints that could have entered.
        returns: Each entrant's returns, from start 0 on. The pick comes first, and then the others
            by how far they came and by their mean.
        confirming: The pick's returns on further starts, which had no part in choosing it.
        settings: The environment and the planner that it was played with.
        random: The returns of random actions from all the pick's starts, in a race towards goals.
    """

    budget: int
    candidates: int
    returns: Mapping[str, Sequence[float]]
    confirming: Sequence[float]
    settings: Mapping[str, Any]
    random: Sequence[float] = ()

    @property
    def pick(self) -> str:
        return next(iter(self.returns))

    @property
    def episodes(self) -> int:
        return sum(map(len, self.returns.values())) + len(self.confirming)

    @property
    def picks_returns(self) -> list[float]:
        """Return all of the pick's returns, from start 0 on."""
        return [*self.returns[self.pick], *self.confirming]

    @property
    def is_of_successes(self) -> bool:
        return all(map(are_successes, [*self.returns.values(), self.confirming]))

    def summary(self, returns: Sequence[float]) -> Return:
        """Return the mean of some of its returns, as a success rate if they all are 1 or 0."""
        if not returns:
            return Return(math.nan)
        return (Return.of_successes if self.is_of_successes else Return.of_episodes)(returns)

    @property
    def estimate(self) -> Return:
        """Estimate the pick's return. Without confirming episodes, that is optimistic."""
        return self.summary(self.confirming or self.returns[self.pick])

    @property
    def runner_up(self) -> str | None:
        return next(iter(list(self.returns)[1:]), None)

    @property
    def lead(self) -> Return | None:
        """Return the pick's mean lead over the runner-up, on the starts that both have played."""
        if self.runner_up is None:
            return None
        second = self.returns[self.runner_up]
        return Return.of_episodes(np.subtract(self.returns[self.pick][: len(second)], second))


def check_budget(option: str, budget: int | None) -> None:
    is_allowed = isinstance(budget, Integral) and FEWEST_EPISODES <= budget <= MOST_EPISODES
    if budget is not None and not is_allowed:
        raise InputError(
            f"{option} needs at least {FEWEST_EPISODES} episodes and at most {MOST_EPISODES:,}, "
            f"not {budget!r}."
        )


def run_race(names: Sequence[str], play: Play, budget: int, settings: Mapping[str, Any]) -> Race:
    """Race the leaders among `names`, which come best first. A tie goes to the earlier name.

    A checkpoint that fails drops out, and the next in line takes its place.
    """
    returns: dict[str, list[float]] = {}

    def standings(players: Sequence[str]) -> list[str]:
        ranked = sorted(players, key=names.index)
        return sorted(ranked, key=lambda name: (-len(returns[name]), -math.fsum(returns[name])))

    running, played = list(names), 0
    for players, episodes in schedule(len(names), budget) or [Round(players=1, episodes=0)]:
        finishers: list[str] = []
        for name in running:
            if len(finishers) == players:
                break
            earned = play(name, range(played, played + episodes))
            if earned is None:
                returns.pop(name, None)
            else:
                returns[name] = [*returns.get(name, []), *earned]
                finishers.append(name)
        if not finishers:
            raise InputError("No checkpoint was able to finish the race.")
        played += episodes
        running = standings(finishers)
    left = budget - sum(map(len, returns.values()))
    confirming = None
    if left >= _FEWEST_CONFIRMING:
        confirming = play(running[0], range(played, played + left))
        if confirming is None:
            raise InputError(f"{running[0]} won the race, but failed in a later episode.")
    return Race(
        budget=budget,
        candidates=len(names),
        returns={name: returns[name] for name in standings(list(returns))},
        confirming=list(confirming or ()),
        settings=settings,
    )
