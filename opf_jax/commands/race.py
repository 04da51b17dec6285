"""`race`: find the best of some checkpoints with the user's own agent and environment."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opf_jax.errors import InputError
from opf_jax.results.across.race import check_budget, run_race
from opf_jax.results.store.to_json import FORMAT, Json, race_json
from opf_jax.results.words.race import race_sentences


def race(names: Sequence[Any], play: Callable[[Any, int], float], *, episodes: int) -> Json:
    """Spend a budget of real episodes on finding the name with the best return.

    The leaders play the same starts, the worse half is dropped, and so on. A sixth of the budget
    then measures the winner on further starts. The result's "pick" is its name.

    Args:
        names: The checkpoints, best first by any metric, as in a sweep's "ranking".
        play: `play(name, start)` plays one episode, and gives its return. `start` counts from 0,
            and must mean the same initial state for every name, as a seed does.
        episodes: The most times that `play` is called.
    """
    check_budget("A race", episodes)
    by_text = {} if isinstance(names, str) else {str(name): name for name in names}
    if not by_text or len(by_text) != len(names):
        raise InputError("A race needs a list of distinct names, with at least one.")

    def play_once(name: Any, start: int) -> float:
        earned: Any = play(name, start)
        try:
            total = float(earned)
        except (TypeError, ValueError):
            total = math.nan
        if not math.isfinite(total):
            raise InputError(f"play({name!r}, {start}) gave {earned!r:.40}, not a finite return.")
        return total

    def play_all(text: str, starts: range) -> list[float]:
        return [play_once(by_text[text], start) for start in starts]

    finished = run_race(list(by_text), play_all, episodes, settings={})
    result = {"format": FORMAT, **race_json(finished), "pick": by_text[finished.pick]}
    return result | {"sentences": race_sentences(finished)}
