"""A seeded simulation of races against playing all equally: `python -m benchmarks.races`.

Returns are in units of the SD between the checkpoints' true means. One episode's return adds the
luck of its start, which all checkpoints share, and noise of its own.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import opf_jax as opf
from opf_jax.files.writing import write_text
from opf_jax.results.store.to_json import as_text

CHECKPOINTS = 100
BUDGETS = (50, 100, 200)
CORRELATIONS = (0.0, 0.3, 0.7)  # These say how well the metric tracks the true return.
NOISES = (0.5, 1.5)
EXHAUSTIVE = 12  # So many episodes of every checkpoint make the costly baseline.


def _equally(returns: np.ndarray, budget: int, rng: np.random.Generator) -> int:
    """Play all equally often, or else a random choice of as many as the budget allows."""
    players = rng.permutation(len(returns))[:budget]
    return int(players[returns[players, : budget // len(players)].mean(1).argmax()])


def simulate(correlation: float, noise: float, trials: int) -> dict[str, Any]:
    """Return the mean return that each way of picking loses, and the bias of a race's figure."""
    rng = np.random.default_rng(0)
    found = defaultdict(list)
    for _ in range(trials):
        true, unrelated = rng.normal(size=(2, CHECKPOINTS))
        true = true[np.argsort(-(correlation * true + np.sqrt(1 - correlation**2) * unrelated))]
        luck = rng.normal(size=max(BUDGETS))
        returns = true[:, None] + luck + noise * rng.normal(size=(CHECKPOINTS, max(BUDGETS)))
        picks = {"metric alone": 0}
        for budget in BUDGETS:
            race = opf.race(range(CHECKPOINTS), returns.item, episodes=budget)
            picks[f"race {budget}"] = race["pick"]
            picks[f"equally {budget}"] = _equally(returns, budget, rng)
            found["bias of the race's return"].append(race["return"] - true[race["pick"]])
            selected = race["entrants"][0]["mean"]
            found["bias of the mean it was chosen on"].append(selected - true[race["pick"]])
        picks[f"equally {EXHAUSTIVE * CHECKPOINTS}"] = _equally(
            returns, EXHAUSTIVE * CHECKPOINTS, rng
        )
        for name, pick in picks.items():
            found[name].append(true.max() - true[pick])
    return {name: round(float(np.mean(values)), 3) for name, values in found.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args(argv)
    cases = {
        f"correlation {correlation}, noise {noise}": simulate(correlation, noise, args.trials)
        for noise, correlation in itertools.product(NOISES, CORRELATIONS)
    }
    report = as_text({"format": 1, "trials": args.trials, "cases": cases})
    print(report)
    if args.out:
        write_text(args.out, report + "\n")


if __name__ == "__main__":
    main()
