"""Let checkpoints play: in which task, at which action repeat, and with which returns."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.own.imports import sources_digest
from opf_jax.architectures.own.observations import dummy_of
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.episodes import obs_arrays
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import GYMNASIUM, canonical
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import under_prefix
from opf_jax.files.digests import array_digest, text_digest
from opf_jax.jobs.advice import advice_on, bfloat16_helps
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn
from opf_jax.jobs.devices import Job, SharedDevice
from opf_jax.jobs.failures import Result, require_a_success
from opf_jax.jobs.models import environment_file
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import take
from opf_jax.options import RECORDERS, Options, names_for
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.folder import PLANNERS_POLICY, RANDOM_POLICY
from opf_jax.results.store.from_json import read_flags
from opf_jax.results.store.to_json import Json, flags_json
from opf_jax.simulation.defaults import SAMPLED_EPISODES
from opf_jax.simulation.gymnasium_tasks import GymnasiumTask
from opf_jax.simulation.play import Behaviour, Played, joined, record, recording_of
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.simulator import Camera, Task, episode_seeds

PLAYING = "playing"


def _stated(
    refs: Sequence[CheckpointRef], read: Callable[[CheckpointRef], Result | None]
) -> list[Result]:
    """Read something about each checkpoint, and list the answers that are not None."""
    answers = []
    for ref in refs:
        try:
            answers.append(read(ref))
        except InputError:
            if len(refs) == 1:
                raise
            # Among several, it fails again when its turn comes, and is reported then.
    return [answer for answer in answers if answer is not None]


def largest_frame_size(refs: Sequence[CheckpointRef]) -> int | None:
    """Find the frames that the most demanding checkpoint reads, if any reads frames."""
    return max(_stated(refs, lambda ref: ref.training_env().frame_size), default=None)


def _trained_task(refs: Sequence[CheckpointRef], recording: Recording | None, purpose: str) -> str:
    """Take the task that the checkpoints or the episodes name, unless that would run code."""
    tasks = _stated(refs, lambda ref: ref.loader.trained_task(ref.source))
    names = {canonical(task): task for task in tasks}
    if len(names) > 1:
        raise InputError(
            f"The checkpoints are of {listed(sorted(names.values()))}; choose one with --task."
        )
    name = next(iter(names.values()), recording.task if recording else None)
    if name is None or ":" in name.removeprefix(GYMNASIUM):
        raise InputError(f"Give --task NAME {purpose}.")
    return name


def _trained_repeat(refs: Sequence[CheckpointRef], recording: Recording | None) -> int | None:
    repeats = set(_stated(refs, lambda ref: ref.training_env().action_repeat))
    if len(repeats) > 1:
        different = listed([str(repeat) for repeat in sorted(repeats)])
        raise InputError(
            f"The checkpoints were trained with the action repeats {different}, but have to share "
            "episodes; choose one with --action-repeat."
        )
    return next(iter(repeats), recording.action_repeat if recording else None)


def pickled_digest(function: Any) -> str:
    """Digest a function of the user's, with what it refers to."""
    try:
        return text_digest(cloudpickle.dumps(function).hex())
    except Exception:  # Pickling may raise anything. No other run then reuses these episodes.
        return uuid.uuid4().hex


@dataclass(frozen=True)
class PlayEnv:
    """A task, and the options under which checkpoints act in it."""

    task: Task
    options: Options

    @classmethod
    def of(
        cls,
        refs: Sequence[CheckpointRef],
        options: Options,
        purpose: str,
        recording: Recording | None = None,
        *,
        share_episodes: bool = True,
    ) -> "PlayEnv":
        """Follow the options, then the checkpoints, and then any episodes that they are scored on.

        `purpose` completes the request for a task, if nothing names one. Checkpoints that
        `share_episodes` must agree on the action repeat.
        """
        name = options.task or _trained_task(refs, recording, purpose)
        task = open_task(name, options.environment)
        if options.resize and isinstance(task, GymnasiumTask):
            task = replace(task, resize=options.resize)
        repeat = options.action_repeat or _trained_repeat(refs if share_episodes else (), recording)
        return cls(task.repeating(repeat) if repeat else task, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the key behind, so that another host digests the sources that it runs."""
        return type(self), (self.task, self.options)

    def at_repeat_of(self, ref: CheckpointRef) -> "PlayEnv":
        """Change to the action repeat of a checkpoint, unless the user has chosen one."""
        repeat = self.options.action_repeat or ref.training_env().action_repeat
        if repeat is None or repeat == self.task.spec.action_repeat:
            return self
        return PlayEnv(self.task.repeating(repeat), self.options)

    @property
    def is_gymnasium(self) -> bool:
        """Say whether the environment is one that may be the user's own code."""
        return self.task.name.startswith(GYMNASIUM)

    @property
    def steps(self) -> int:
        """Return the most steps of an episode, which the user may have chosen."""
        chosen = self.options.steps
        return self.task.steps if chosen is None else min(chosen, self.task.time_limit or chosen)

    def acting(self) -> Acting:
        return Acting(
            spec=self.task.spec,
            steps=self.steps,
            planner=self.options.planner,
            precision=self.options.precision,
            sizes=self.options.plan_sizes,
            elites=self.options.plan_elites,
            executed=self.options.plan_execute,
        )

    @property
    def without_goals(self) -> "PlayEnv":
        """Return the task with its own episodes and rewards."""
        return self

    def seeds(self, count: int) -> list[int]:
        """Return the seeds of the first starts. Finding them may load a model of the user's."""
        return episode_seeds(self.options.seed, count)

    def agent(self, ref: CheckpointRef) -> Agent:
        return ref.open_agent(self.acting).load()

    def behaviour(self, agent: Agent | None) -> Behaviour:
        """Let an agent act, or else act at random."""
        options, plans = self.options, agent is not None and agent.plans
        advice = advice_on(
            options,
            planner=agent is not None and plans and agent.has_policy,
            plan_candidates=plans,
            plan_iterations=plans,
            precision=plans and bfloat16_helps(options),
            num_episodes=True,
            steps=options.command in RECORDERS,  # In a sweep, it would change what a return is.
        )
        return Behaviour(agent=agent, steps=self.steps, noise=options.noise, advice=advice)

    def record(self, agent: Agent | None, count: int, frame_size: int | None = None) -> Recording:
        """Play episodes. Every agent gets the same starts, so that their returns are paired."""
        options = self.options
        camera = Camera(frame_size, options.shadows, options.renderer) if frame_size else None
        advice = advice_on(
            options,
            shadows=not self.is_gymnasium,
            num_episodes=True,
            steps=options.command in RECORDERS,
        )
        return record(self.task, count, options.seed, self.behaviour(agent), camera, advice)

    def random_returns(self, count: int) -> list[float]:
        """Return what random actions earn from the first starts, if results show that."""
        return []

    def ending_flags(self, returns: Sequence[float], lengths: Sequence[int]) -> list[Flag]:
        """Return the caveats on how some episodes have ended, taken together."""
        return []

    def dummy_episode(self, frame_size: int | None = None) -> Recording:
        return dummy_of(self.task.spec, frame_size)

    def settings(self) -> Json:
        return self.options.settings(*names_for("agent"), "steps")

    @cached_property
    def key(self) -> Json:
        """Return all that decides how a checkpoint plays here.

        One random episode stands for the libraries and the settings that the environment reads. It
        may miss a rare reward, so the user's own sources are digested too.
        """
        episode = record(self.task, 1, 0, self.behaviour(None)).episodes
        key = {
            "task": self.task.name,
            "environment": array_digest(map(np.asarray, jax.tree.leaves(episode))),
            **self.options.settings("seed", "precision", *names_for("agent")),
            "steps": self.steps,
            "action_repeat": [self.options.action_repeat, self.task.spec.action_repeat],
        }
        if self.is_gymnasium:
            file = environment_file(self.options)
            key["resize"] = getattr(self.task, "resize", None)
            key["sources"] = sources_digest(*filter(None, [file]))
            key["maker"] = None if file else pickled_digest(getattr(self.task, "maker", None))
        return key


def returns_of(episodes: Episodes) -> list[float]:
    return episodes.reward.sum(1, dtype=float).tolist()


def _apart(episodes: Episodes) -> list[Played]:
    return [
        Played(
            obs=take(episodes.obs, (index, slice(steps + 1))),
            action=episodes.action[index, :steps],
            reward=episodes.reward[index, :steps],
        )
        for index, steps in enumerate(episodes.length)
    ]


class PlayedEpisodes(NamedTuple):
    """One checkpoint's episodes, and the caveats on their returns."""

    episodes: Episodes
    flags: Sequence[Flag]


def _play_checkpoint(
    play_env: PlayEnv, count: int, ref: CheckpointRef, cache: Cache, device: SharedDevice
) -> PlayedEpisodes:
    turn = begin_turn(ref, cache, partial(ref.open_agent, play_env.acting))

    def compute() -> CachedResult:
        device.has_run.add(ref.name)
        with turn.loaded() as agent, device.running(PLAYING):
            recording = play_env.record(agent, count)
        episodes = recording.episodes
        steps = {"action": episodes.action, "reward": episodes.reward, "length": episodes.length}
        return CachedResult(
            {"flags": flags_json(recording.flags)}, obs_arrays(episodes.obs) | steps
        )

    about, arrays = cache.cached(PLAYING, play_env.key | turn.key | {"count": count}, compute)
    obs = under_prefix("obs/", arrays) or arrays["obs"]
    episodes = Episodes(obs, arrays["action"], arrays["reward"], arrays["length"])
    return PlayedEpisodes(episodes, read_flags(about["flags"]))


def play_job(play_env: PlayEnv, count: int) -> Job[PlayedEpisodes]:
    """Make the job in which each checkpoint plays `count` episodes."""
    _ = play_env.key  # A faulty environment is refused now, and not once for each checkpoint.
    play_env.seeds(count)  # Any problems are found once, too.
    run = partial(_play_checkpoint, play_env, count)
    return Job(PLAYING, run, runs_users_code=play_env.is_gymnasium)


def sample_of(played: Sequence[PlayedEpisodes | Failed | None], play_env: PlayEnv) -> Recording:
    """Take a seeded sample of the checkpoints' episodes, for all to be scored on."""
    require_a_success(played)
    finished = [outcome.episodes for outcome in played if isinstance(outcome, PlayedEpisodes)]
    everything = [episode for episodes in finished for episode in _apart(episodes)]
    shuffled = np.random.default_rng(play_env.options.seed).permutation(len(everything))
    chosen = np.sort(shuffled[: play_env.options.max_episodes or SAMPLED_EPISODES])
    episodes = joined([everything[index] for index in chosen])
    return recording_of(play_env.task, episodes, "the sweep's own episodes", PLANNERS_POLICY)


def random_episodes(play_env: PlayEnv, frame_size: int | None) -> tuple[Recording, Flag]:
    """Record episodes that cost no planning, to order the checkpoints for a race."""
    count = play_env.options.max_episodes or SAMPLED_EPISODES
    uncounted = ", which --race does not count" if play_env.options.race else ""
    message = (
        f"With no --episodes, the checkpoints were scored on {count} episodes of random "
        f"actions{uncounted}. A good policy visits other states."
    )
    recording = replace(
        play_env.without_goals.record(None, count, frame_size), policy=RANDOM_POLICY
    )
    return recording, Flag("random_episodes", message)
