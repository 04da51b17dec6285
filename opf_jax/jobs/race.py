"""Let a sweep's leaders race in a simulator, and save each episode's return as it ends."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import Flag, InputError
from opf_jax.jobs.cache import Cache, CachedResult, Rewritten, begin_turn
from opf_jax.jobs.failures import as_error, as_failure, require_a_success
from opf_jax.jobs.play import PlayEnv
from opf_jax.progress import Bound, Progress
from opf_jax.results.across.race import Race, run_race
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.from_json import read_flags
from opf_jax.results.store.to_json import Json, flags_json
from opf_jax.simulation.play import play

RACING = "racing"


class Entrant(NamedTuple):
    """A checkpoint, and the digest that it had when it was scored."""

    ref: CheckpointRef
    digest: str


class RaceEpisode(NamedTuple):
    """What the cache keeps of one episode."""

    total: float
    steps: int
    flags: list[Json]


def _play_starts(
    play_env: PlayEnv, entrant: Entrant, starts: range, cache: Cache, progress: Progress
) -> list[RaceEpisode]:
    """Play the starts that the cache lacks side by side, at the checkpoint's own action repeat."""
    ref, all_seeds = entrant.ref, play_env.seeds(starts.stop)
    turn = begin_turn(
        ref, cache, lambda: ref.open_agent(lambda: play_env.at_repeat_of(ref).acting())
    )
    if turn.digest != entrant.digest:
        raise Rewritten(f"{ref.location}: it changed after it was scored; run the sweep again.")
    key = play_env.key | turn.key
    saved = cache.read(RACING, key)
    known = {start: RaceEpisode(*row) for start, *row in saved.json["episodes"]} if saved else {}

    def keep(start: int, episode: RaceEpisode) -> None:
        known[start] = episode
        rows = [(start, *episode) for start, episode in known.items()]
        cache.write(RACING, key, CachedResult({"episodes": rows}))

    if missing := [start for start in starts if start not in known]:
        seeds = [all_seeds[start] for start in missing]
        with turn.loaded() as agent, progress.doing(len(missing)):
            entrants_env = play_env.at_repeat_of(ref)
            for index, played in play(entrants_env.task, seeds, entrants_env.behaviour(agent)):
                total = float(played.reward.sum(dtype=float))
                if not math.isfinite(total):
                    raise InputError(f"{ref.location}: an episode's return is {total}.")
                keep(
                    missing[index], RaceEpisode(total, len(played.reward), flags_json(played.flags))
                )
        progress.update(len(missing))
    progress.skip(len(starts) - len(missing))
    return [known[start] for start in starts]


def race_leaders(
    play_env: PlayEnv, entrants: Mapping[str, Entrant], budget: int, cache: Cache
) -> tuple[Race, Sequence[int], list[Flag]]:
    """Race the entrants, which come best first. Return the episodes' lengths and the flags too."""
    settings = {"task": play_env.task.name, **play_env.settings()}
    failures: dict[str, Failed] = {}
    episodes: list[RaceEpisode] = []

    def play_or_fail(progress: Progress, name: str, starts: range) -> list[float] | None:
        try:
            finished = _play_starts(play_env, entrants[name], starts, cache, progress)
        except Exception as error:
            failures[name] = as_failure(entrants[name].ref.location, error)
            if isinstance(error, Rewritten):
                raise
            return None
        episodes.extend(finished)
        return [episode.total for episode in finished]

    race = None
    while race is None:
        require_a_success([failures.get(name) for name in entrants])
        names = [name for name in entrants if name not in failures]
        # Which of the saved episodes will be of use depends on who wins.
        bound: Bound = "up to" if cache.has_any(RACING) else "about"
        try:
            with Progress(RACING, budget, bound=bound, unit="episode") as progress:
                race = run_race(names, partial(play_or_fail, progress), budget, settings)
        except Rewritten:
            # Its old weights may have beaten others, so the race is held again without it. The
            # cache has the episodes that the others have played.
            continue
        except InputError as error:
            require_a_success([failures.get(name) for name in entrants])
            raise as_error(list(failures.values())[-1], f"{error} ") from None
    flags = [
        Flag("did_not_race", f"{name} could not play, and dropped out of the race. {failure.cause}")
        for name, failure in failures.items()
    ]
    flags += [flag for episode in episodes for flag in read_flags(episode.flags)]
    lengths = [episode.steps for episode in episodes]
    flags += play_env.ending_flags([episode.total for episode in episodes], lengths)
    return replace(race, random=play_env.random_returns(len(race.picks_returns))), lengths, flags
