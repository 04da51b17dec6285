"""Let checkpoints play towards goals, all on the same problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from opf_jax.agents.agent import Acting, Agent, Spec
from opf_jax.architectures.own.imports import sources_digest
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.bank import Bank
from opf_jax.data.recording import Recording
from opf_jax.errors import GOAL_ADVICE, Flag, InputError, as_option
from opf_jax.files.digests import text_digest
from opf_jax.goals.problems import (
    ATTEMPT_STREAM,
    SOURCE_STREAM,
    Problem,
    Source,
    no_problems,
    problems_in,
)
from opf_jax.goals.truth import Truth, entry_indices
from opf_jax.jobs.models import distance_file
from opf_jax.jobs.play import PlayEnv, pickled_digest, returns_of
from opf_jax.kernel.numerics.arrays import take
from opf_jax.options import SWEEPS, Options
from opf_jax.results.store.to_json import Json
from opf_jax.simulation.banks import steps_allowed
from opf_jax.simulation.gymnasium_tasks import InFile
from opf_jax.simulation.play import Behaviour, joined, play
from opf_jax.simulation.simulator import episode_seeds

_RANDOM_OFFSETS = 8  # An episode of held random actions lasts so many offsets.
_EPISODES_AT_ONCE = 8  # It is fixed, so that no problem depends on how many are asked for.
_MOST_IN_VAIN = 64  # The search for problems is given up after so many episodes without one.
_JUDGED = 16  # The pairs of so many observations show what the user's distance does.


def _entries(options: Options) -> list[str]:
    given = options.goal_entries
    items = given.split(",") if isinstance(given, str) else np.ravel(() if given is None else given)
    return [str(item).strip() for item in items]


def goal_settings(options: Options) -> Json:
    """Return the options of the goals, as results and banks hold them."""
    function = options.goal_distance
    if callable(function):
        function = f"{getattr(function, '__name__', 'distance')}()"
    return {
        "goal_offset": options.goal_offset and int(options.goal_offset),
        "goal_radius": None if options.goal_radius is None else float(options.goal_radius),
        "goal_entries": ",".join(_entries(options)) or None,
        "goal_distance": function,
    }


def check_bank_goals(bank: Bank, options: Options) -> None:
    """Refuse an existing bank whose costs are not the distances that the options ask for."""
    if options.goal_offset is None:
        return
    given = goal_settings(options)
    for name in ("goal_offset", "goal_entries", "goal_distance"):
        stored = (bank.goal or {}).get(name)
        if given[name] not in (None, stored):
            made = f"without {as_option(name)}"
            made = made if stored is None else f"with {as_option(name)} {stored}"
            raise InputError(
                f"{bank.recording.name}: this bank was made {made}, so its costs are not those of "
                f"{as_option(name)} {given[name]}; name a new --bank."
            )


def truth_of(options: Options, spec: Spec, *, tests_success: bool) -> Truth:
    """Read the options. A run that `tests_success` needs a radius, or the user's own test."""
    assert options.goal_offset is not None
    function: Any = options.goal_distance
    if file := distance_file(options):
        function = InFile(file.absolute(), function.rpartition(":")[2], "--goal-distance")
    if function and _entries(options):
        raise InputError("--goal-distance takes the place of --goal-entries; give one of them.")
    truth = Truth(
        offset=int(options.goal_offset),
        radius=options.goal_radius,
        entries=None if function else entry_indices(spec, _entries(options)),
        function=function,
    )
    has_own_test = truth.judge(spec.obs, spec.obs).is_reached is not None
    if has_own_test and truth.radius is not None:
        raise InputError("--goal-distance says itself when a goal is reached; drop --goal-radius.")
    if tests_success and not has_own_test and truth.radius is None:
        raise InputError(
            "Give --goal-radius R, the distance from a goal within which it is reached, in the "
            "units of the observation."
        )
    return truth


@dataclass(frozen=True)
class SourceEnv(PlayEnv):
    """A task in which the episodes are played that goals come from."""

    has_policy: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.options, self.has_policy)

    @property
    def _offset(self) -> int:
        assert self.options.goal_offset is not None
        return self.options.goal_offset

    @property
    def steps(self) -> int:
        steps = super().steps
        if steps < 2 * self._offset:
            remedy = "" if steps == self.task.time_limit else ", or raise --steps"
            raise InputError(
                f"A problem lasts twice the --goal-offset of {self._offset}, which does not fit "
                f"into episodes of {steps} steps. Lower it{remedy}."
            )
        is_chosen = self.has_policy or self.options.steps
        return steps if is_chosen else min(steps, _RANDOM_OFFSETS * self._offset)

    def agent(self, ref: CheckpointRef) -> Agent:
        """Load the policy. In a sweep, the planner's options are those of the other checkpoints."""
        try:
            if self.options.command not in SWEEPS:
                return super().agent(ref)
            acting = Acting(self.task.spec, self.steps, precision=self.options.precision)
            agent = ref.open_agent(lambda: acting).load()
            if agent.plans and agent.has_policy:
                agent = ref.open_agent(lambda: acting._replace(planner=False)).load()
            return agent
        except InputError as error:
            if GOAL_ADVICE not in str(error):
                raise
            advice = "A --policy plays without a goal; drop it, and random actions make the goals"
            raise InputError(str(error).replace(GOAL_ADVICE, advice)) from None

    def behaviour(self, agent: Agent | None) -> Behaviour:
        """Hold random actions for half the offset, since others would hardly get anywhere."""
        hold = math.ceil(self._offset / 2)
        return replace(super().behaviour(agent), hold=hold, stream=SOURCE_STREAM)


@dataclass
class Problems:
    """A run's problems by their seeds, in order. Each comes from an episode of its own."""

    source: SourceEnv
    truth: Truth
    policy: CheckpointRef | None
    policy_key: Json | None = None  # all that decides how the policy acts
    found: dict[int, Problem] = field(default_factory=dict)
    episodes: int = 0  # those that have been searched

    def find(self, count: int) -> None:
        """Search further episodes until there are `count` problems. The first ones stay."""
        if len(self.found) >= count:
            return
        task = self.source.task
        behaviour = self.source.behaviour(self.source.agent(self.policy) if self.policy else None)
        in_vain: list[int] = []
        while len(self.found) < count:
            if len(in_vain) >= _MOST_IN_VAIN and not self.found:
                raise no_problems(task, self.truth, np.array(in_vain))
            stop = self.episodes + _EPISODES_AT_ONCE
            seeds = episode_seeds(self.source.options.seed, stop)[self.episodes :]
            played = dict(play(task, seeds, behaviour))
            episodes = joined([played[index] for index in range(len(seeds))])
            steps = steps_allowed(task, episodes, seeds, behaviour.steps)
            for index, seed in enumerate(seeds):
                problems = problems_in(Source.of(episodes, index, seed, steps), task, self.truth)
                if problem := next(problems, None):
                    self.found[seed] = problem
            in_vain += episodes.length.tolist()
            self.episodes = stop


@dataclass(frozen=True)
class GoalEnv(PlayEnv):
    """A task whose episodes are problems, so that a return is 1 for a success and else 0."""

    problems: Problems

    @classmethod
    def on(cls, play_env: PlayEnv, policy: CheckpointRef | None = None) -> "GoalEnv":
        """Set goals in a task. They come from the episodes of a `policy`, or of random actions."""
        task, options = play_env.task, play_env.options
        truth = truth_of(options, task.spec, tests_success=True)
        source = SourceEnv(task, options, has_policy=policy is not None)
        problems = Problems(source, truth, policy)
        problems.find(1)  # A task without problems is refused before any long work.
        if policy:
            opened = policy.open_agent(lambda: Acting(task.spec, source.steps))
            problems.policy_key = {"checkpoint": policy.digest(), "model": opened.key}
        return cls(task, options, problems)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.options, self.problems)

    def at_repeat_of(self, ref: CheckpointRef) -> "GoalEnv":
        """Keep the action repeat, since another one would make other problems."""
        return self

    @property
    def steps(self) -> int:
        return self.problems.truth.steps

    @property
    def without_goals(self) -> PlayEnv:
        return self.problems.source

    def acting(self) -> Acting:
        return super().acting()._replace(goal_offset=self.problems.truth.offset)

    def seeds(self, count: int) -> list[int]:
        self.problems.find(count)
        return list(self.problems.found)[:count]

    def behaviour(self, agent: Agent | None) -> Behaviour:
        problems = self.problems.found
        return replace(super().behaviour(agent), problems=problems, stream=ATTEMPT_STREAM)

    def record(self, agent: Agent | None, count: int, frame_size: int | None = None) -> Recording:
        self.problems.find(count)
        return super().record(agent, count, frame_size)

    def random_returns(self, count: int) -> list[float]:
        return returns_of(self.record(None, count).episodes) if count else []

    def ending_flags(self, returns: Sequence[float], lengths: Sequence[int]) -> list[Flag]:
        ended = int(np.sum(np.equal(returns, 0) & np.less(lengths, self.steps)))
        message = (
            f"The environment ended {ended} of the {len(returns)} attempts early, and these count "
            "as failures. If it ends them at a goal of its own, wrap it so that it does not."
        )
        return [Flag("attempts_ended", message)] if ended else []

    def settings(self) -> Json:
        policy = self.problems.policy
        return (
            super().settings()
            | goal_settings(self.options)
            | {"policy": policy and policy.location}
        )

    def _judgements_digest(self) -> str:
        """Let some judgements stand for the files and settings that the user's distance reads."""
        episode = self.problems.source.record(None, 1).episodes
        seen = [take(episode.obs, (0, time)) for time in range(episode.length[0] + 1)]
        pairs = combinations(seen[:_JUDGED], 2)
        return text_digest(str([self.problems.truth.judge(*pair) for pair in pairs]))

    @cached_property
    def key(self) -> Json:
        """Return all that decides the problems, their test, and how a checkpoint plays."""
        key = self.problems.source.key | goal_settings(self.options)
        if function := self.options.goal_distance:
            file = distance_file(self.options)
            key["distance_sources"] = sources_digest(*filter(None, [file]))
            key["distance_function"] = None if file else pickled_digest(function)
            key["judgements"] = self._judgements_digest()
        return key | {"policy": self.problems.policy_key}
