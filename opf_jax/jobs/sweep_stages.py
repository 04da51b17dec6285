"""The stages that a sweep runs over its checkpoints: playing, scoring, regret and the race."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.episodes import stored_arrays
from opf_jax.data.recording import Recording
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.errors import Flag
from opf_jax.files.arrays import write_npz
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.cluster import run_stage
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.latents import LatentsScoring
from opf_jax.jobs.play_env import PlayEnv, largest_frame_size, training_envs_of, unused_by_agents
from opf_jax.jobs.playing import Playing, returns_of
from opf_jax.jobs.racing import Racing
from opf_jax.jobs.rehearsal import first_that_fits
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.scoring import Scoring
from opf_jax.jobs.screening import Screening, screen, why_not_screened
from opf_jax.jobs.stage import Result, Stage
from opf_jax.jobs.sweep_request import SweepRequest
from opf_jax.jobs.unused import unused
from opf_jax.kernel.episodes import Episodes
from opf_jax.results.records.checkpoint import (
    CheckpointResult,
    Failed,
    RegretScores,
    Return,
    Scored,
    Screened,
)
from opf_jax.results.store.folder import PLAYED, RANDOM_POLICY
from opf_jax.simulation.defaults import SAMPLED_EPISODES
from opf_jax.simulation.play import record
from opf_jax.simulation.simulator import Camera

_ADVICE = (
    "With --screen, all are first scored on fewer anchors and only the leaders in full, which is "
    "several times as fast."
)


def _measured(
    wanted: ReturnsQuery,
    scored: Scored | Failed | None,
    regret: RegretScores | Failed | None,
    played: Episodes | Failed | None,
    known_return: Return | None,
    screened: Screened | None,
) -> CheckpointResult:
    """Gather one checkpoint's outcomes. A failure in one stage leaves the others their results."""
    failures = [outcome for outcome in (scored, regret, played) if isinstance(outcome, Failed)]
    if isinstance(played, Episodes):
        known_return = Return.of_episodes(returns_of(played))
    return CheckpointResult(
        name=wanted.name,
        location=wanted.location,
        step=wanted.step,
        scored=scored if isinstance(scored, Scored) else None,
        regret=regret if isinstance(regret, RegretScores) else None,
        known_return=known_return,
        failed=failures[0] if failures else None,
        screened=screened,
    )


class Stages:
    """The stages of one sweep. Making them reads every input, so a bad one is refused at once."""

    def __init__(self, entries: Sequence[CheckpointRef], request: SweepRequest) -> None:
        self._entries = entries
        self._request = request
        self._parts = request.out / "parts"
        self.flags: list[Flag] = []
        options = request.options
        self.scoring: ScoreStage | None = None
        if request.episodes is not None:
            self.scoring = Scoring(self._parts, options, request.episodes)
        elif not request.plays:
            self.scoring = LatentsScoring.of(self._parts, options, entries)
        self.costing = Costing(self._parts, options, request.bank) if request.bank else None
        self.playing: Playing | None = None
        self.racing: Racing | None = None
        self._frame_size: int | None = None
        if request.plays:
            self._prepare_playing()

    def _prepare_playing(self) -> None:
        entries, request = self._entries, self._request
        recording = self.scoring.recording if self.scoring else None
        training_envs = training_envs_of(entries)
        self._frame_size = largest_frame_size(training_envs)
        if recording is not None and not request.plan_episodes:
            # In a race they share no episodes, so each can keep its own action repeat.
            training_envs = [own._replace(action_repeat=None) for own in training_envs]
        play_env = PlayEnv.of(training_envs, request.options, "to play in", recording)
        dummy = play_env.dummy_episode(None if request.plan_episodes else self._frame_size)
        first_that_fits(entries, lambda entry: entry.load(recording or dummy))
        agent = first_that_fits(entries, play_env.agent)
        self.flags += unused_by_agents(request.options, [agent])
        if request.plan_episodes:
            self.playing = Playing(self._parts, play_env, request.plan_episodes)
        if request.race:
            self.racing = Racing(self._parts, play_env, entries)

    def _run(self, stage: Stage[Result] | None) -> Sequence[Result | Failed | None]:
        if stage is None:
            return [None] * len(self._entries)
        return run_stage(stage, self._entries, self._request.job)

    def _at_random(self, play_env: PlayEnv) -> Recording:
        """Record episodes that cost no planning, to order the checkpoints for a race."""
        count = play_env.options.max_episodes or SAMPLED_EPISODES
        camera = Camera(self._frame_size) if self._frame_size else None
        recording = record(
            play_env.task, count, play_env.options.seed, play_env.behaviour(None), camera
        )
        message = (
            f"With no --episodes, the checkpoints were scored on {count} episodes of random "
            "actions, which --race does not count. A good policy visits other states."
        )
        self.flags.append(Flag("random_episodes", message))
        return replace(recording, policy=RANDOM_POLICY)

    def _score_on_own_episodes(self, played: Sequence[Episodes | Failed | None]) -> ScoreStage:
        if self.playing is not None:
            recording = self.playing.pool(played)
        else:
            assert self.racing is not None
            recording = self._at_random(self.racing.play_env)
        pooled = self._request.out / PLAYED
        write_npz(pooled, stored_arrays(recording))
        return Scoring(self._parts, self._request.options.without_reading(), pooled)

    def _score(self, scoring: ScoreStage) -> Screening:
        """Score every checkpoint in full, or screen them if that was asked for and can be done."""
        request, entries = self._request, self._entries
        obstacle = why_not_screened(scoring, len(entries), request.metric)
        if request.screen and obstacle is None:
            assert isinstance(scoring, Scoring)
            run = partial(run_stage, job=request.job)
            return screen(scoring, entries, request.metric, request.leaders, run)
        if request.screen:
            self.flags += unused(["screen"], str(obstacle))
        elif obstacle is None and len(entries) > 2 * request.leaders:
            scoring.advice = _ADVICE
        outcomes = [
            scoring.complete(entry, own) if isinstance(own, Scored) else own
            for entry, own in zip(entries, run_stage(scoring, entries, request.job), strict=True)
        ]
        return Screening(outcomes, [None] * len(entries))

    def measure(
        self, wanted: Sequence[ReturnsQuery], known: Mapping[str, Return]
    ) -> tuple[list[CheckpointResult], ScoreStage]:
        """Run every stage over the checkpoints, and give the stage that scored them too."""
        played = self._run(self.playing)
        scoring = self.scoring or self._score_on_own_episodes(played)
        scored, screened = self._score(scoring)
        require_a_success(scored)
        regret = self._run(self.costing)
        checkpoints = [
            _measured(own, scored[i], regret[i], played[i], known.get(own.name), screened[i])
            for i, own in enumerate(wanted)
        ]
        return checkpoints, scoring
