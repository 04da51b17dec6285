"""`opf collect`: record episodes in dm_control."""

import math
from pathlib import Path

import numpy as np

from opf_jax.commands.loading import bind
from opf_jax.commands.options import Options, at_least
from opf_jax.control.environment import EPISODE_STEPS, episode_seeds
from opf_jax.control.play import Agent, play
from opf_jax.control.workers import Camera
from opf_jax.errors import InputError
from opf_jax.formats.arrays import write_npz
from opf_jax.formats.checkpoint import locate, read_weights
from opf_jax.formats.episodes import as_arrays
from opf_jax.formats.files import StrPath, writable_file
from opf_jax.formats.recording import Recording, entry_names
from opf_jax.formats.results import FORMAT, Json, number
from opf_jax.models.tasks import ACTION_REPEAT, canonical

NUM_EPISODES = 20  # the fewest that leave ten to evaluate on


def load_agent(path: Path, options: Options, *, planner: bool = True) -> Agent:
    """A located checkpoint as something that acts."""
    weights = read_weights(path, **options.pick("encoder_heads", "predictor_heads"))
    if weights.architecture != "tdmpc2":
        raise InputError(
            f"{path}: LeWM has no policy or reward to act by. Record episodes with `opf collect "
            "--pixels SIZE`, and pass them with --episodes."
        )
    loaded = bind(path, weights, options)
    agent = Agent(path.name, loaded.config, loaded.params, loaded.discount)
    return agent if planner else agent._replace(mppi=None)


def record(
    task: str,
    count: int,
    seed: int,
    agent: Agent | None,
    *,
    steps: int = EPISODE_STEPS,
    noise: float = 0.0,
    camera: Camera | None = None,
) -> Recording:
    """Play `count` episodes, whose task seeds are `episode_seeds(seed, count)`."""
    at_least(1, num_episodes=count, steps=steps, pixels=camera.size if camera else None)
    at_least(0, noise=noise, seed=seed)
    task = canonical(task)
    episodes = play(task, episode_seeds(seed, count), steps, agent, noise=noise, camera=camera)
    policy = (
        "random" if agent is None else f"{agent.name} ({'planner' if agent.mppi else 'policy'})"
    )
    names = entry_names({"obs": episodes.obs.shape[-1]})
    name = f"{count} episodes of {task} under {policy}"
    return Recording(episodes, name, names, range(count), task, ACTION_REPEAT, policy)


def return_summary(rewards: np.ndarray) -> Json:
    """The mean return of episodes' rewards [E, T], its standard error, and each one's."""
    returns = rewards.sum(1, dtype=float)
    error = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else math.nan
    return {
        "return": number(returns.mean()),
        "standard_error": number(error),
        "returns": number(returns),
    }


def collect(
    task: str,
    out: StrPath,
    *,
    policy: StrPath | None = None,
    num_episodes: int = NUM_EPISODES,
    seed: int = 0,
    steps: int = EPISODE_STEPS,
    planner: bool = True,
    noise: float = 0.0,
    pixels: int | None = None,
    shadows: bool = True,
    renderer: str | None = None,
) -> Json:
    """Record episodes to `out`, and return their mean return with its standard error.

    Args:
        task: a dm_control task in TD-MPC2's spelling, such as "cheetah-run".
        out: the `.npz` to write.
        policy: a TD-MPC2 checkpoint; without one, actions are uniformly random.
        num_episodes: how many to record.
        seed: of the tasks and the actions.
        steps: agent steps in an episode.
        planner: act by MPPI, or if false by sampling the policy, which is far faster.
        noise: the SD of Gaussian noise on the policy's actions.
        pixels: also render frames of this size.
        shadows: whether frames have shadows and reflections, as upstream's do.
        renderer: "egl" or "osmesa"; by default the first that works.
    """
    file = writable_file(out)
    agent = load_agent(locate(policy), Options(task=task), planner=planner) if policy else None
    camera = None if pixels is None else Camera(pixels, shadows, renderer)
    recording = record(task, num_episodes, seed, agent, steps=steps, noise=noise, camera=camera)
    write_npz(file, as_arrays(recording))
    about = {"format": FORMAT, "out": str(file), "task": recording.task, "policy": recording.policy}
    return about | return_summary(recording.episodes.reward)
