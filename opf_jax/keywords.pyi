# `python -m tests.write_stub` writes this file from the table in options.py. Do not edit it.
# ruff: noqa: I001
# fmt: off
from collections.abc import Callable
from collections.abc import Mapping
from collections.abc import Sequence
from opf_jax.data.selection import Alignment
from opf_jax.data.selection import ArrayRoles
from opf_jax.data.selection import Resets
from opf_jax.files.paths import StrPath
from opf_jax.jobs.models import Checkpoints
from opf_jax.kernel.choices import AnchorCount
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.choices import ProbeKind
from opf_jax.kernel.choices import Protocol
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.kernel.scores import Scores
from opf_jax.models.model import Functional
from opf_jax.models.model import TorchWorldModel
from opf_jax.models.model import WorldModel
from opf_jax.options import Cluster
from opf_jax.options import Groups
from opf_jax.options import TaskArgument
from opf_jax.results.store.to_json import Json
from opf_jax.simulation.defaults import Proposal
from opf_jax.studies.sources import Source
from pathlib import Path
from typing import Any
from typing import Literal

def collect(
    task: TaskArgument,
    out: StrPath,
    *,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    seed: int = 0,
    policy: Any = None,
    num_episodes: int = 20,
    steps: int | None = None,
    noise: float = 0.0,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    pixels: int | None = None,
    shadows: bool = True,
    renderer: str | None = None,
    precision: Precision = "float32",
    weights: str | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Record episodes to `out`, and return their mean return with its standard error.

    Args:
        out: The .npz file to write.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        task: The task to simulate, such as cheetah-run, gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or
            a function without arguments that makes a Gymnasium environment.
        seed: The seed of all random choices.
        policy: The checkpoint that acts. Default: random actions.
        num_episodes: Episodes to record.
        steps: The most steps in an episode. Default: the task's.
        noise: The SD of Gaussian noise on the policy's actions.
        planner: If False: act by the checkpoint's policy, which is far faster than planning.
        plan_horizon: Steps that the planner looks ahead. Default: 15, or TD-MPC2's own.
        plan_candidates: Action sequences that the planner tries at once. Default: 256, or TD-MPC2's
            own.
        plan_iterations: Rounds in which the planner refines its candidates at each step. Default:
            3, or TD-MPC2's own.
        action_repeat: Simulator steps for each action. Default: the checkpoint's, the episodes' or
            the task's.
        pixels: The side of the frames to render, in pixels. Default: frames only for a model that
            reads them.
        shadows: If False: render without shadows and reflections, several times as fast.
        renderer: MuJoCo's rendering library, on Linux. Default: MUJOCO_GL, or the first that works.
        precision: The precision of the networks' matrix products, where the device has it.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def compare(
    checkpoints: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    functionals: Sequence[Functional] = (),
    task: TaskArgument | None = None,
    bank: StrPath | None = None,
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_step_column: str | None = None,
    returns_where: Mapping[str, Any] | None = None,
    returns_seed: int | str | None = None,
    race: int | None = None,
    plan_episodes: int | None = None,
    play_offline: bool = False,
    metric: str = "shared_f",
    group: Groups | None = None,
    groups: Groups | None = None,
    screen: bool = False,
    leaders: int = 10,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = 400,
    curve: bool = True,
    probe: ProbeKind | None = "ridge",
    samples: int | None = None,
    discount: float | None = None,
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    arrays: ArrayRoles | None = None,
    steps: int | None = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    array: int | None = None,
    cluster: Cluster = "slurm",
    slurm: Mapping[str, Any] | None = None,
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Run a `sweep` that ranks by `shared_f`, and add the ratios between the models.

    Each `group` of seeds is a method, which the verdict is then about. A checkpoint that does not
    fit `model` is read as a built-in architecture if it is one.

    Args:
        checkpoints: Files, folders or globs, or a dict as in `sweep`.
        episodes: The episodes to score on: a file, a glob, a folder or a run's log folder. Or
            `Episodes`. Default: the run's own replay.
        out: The folder for the results and the report.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        functionals: Your own functionals of the model's state.
        task: The task of a multitask model, of a dataset or of the simulator, such as cheetah-run,
            gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or a function without arguments that makes a
            Gymnasium environment.
        bank: A bank of candidates from `opf regret`, which adds planning regret.
        returns: A table or training log of known returns, by checkpoint name or training step.
        returns_column: The table's column or tag of returns, if several could be meant.
        returns_step_column: The table's column of training steps, to match the checkpoints by.
        returns_where: Take only the table's rows with this value, as in task=cheetah-run.
            Repeatable. A dict of each column's value, or list of values.
        returns_seed: The seed whose rows to take, if the table has several.
        race: Real episodes to spend on finding the checkpoint with the best return.
        plan_episodes: Real episodes for each checkpoint, to measure its return.
        play_offline: Add play_score: how well each planner plays in a simulator fitted to the
            episodes.
        metric: The metric to rank by, such as geometry, play_score or rank_agreement.
        group, groups: A model's name, and a pattern for the paths of its seeds. May be repeated. A
            dict, as in {"mine": "seed_*"}.
        screen: Score in rounds on ever more anchors, and only the leaders in full.
        leaders: The most checkpoints that a screened sweep scores in full.
        horizon: Steps to predict ahead.
        stride: Rows from one anchor, where a rollout starts, to the next.
        protocol: The unit to split and resample: whole episodes, or anchors as in the paper.
        seed: The seed of all random choices.
        resamples: Bootstrap resamples for the intervals.
        controls: If False: skip the curve and the controls: persistence, shuffled actions, rewards,
            shifts.
        control_anchors: Anchors for the controls other than persistence.
        curve: If False: skip the errors after each step of the rollout.
        probe: A probe that reads observation and reward from the latent, to score those too.
        samples: Rollouts from each anchor, for a model that samples. Adds crps_f and coverage.
        discount: The discount of future rewards. Default: the model's or the task's.
        max_episodes: The size of a random subset of the episodes to read.
        obs_keys: The arrays that make up the observation, in order.
        action_alignment: Whether a row's action leaves the row's observation or arrives at it.
        reward_alignment: Whether a row's reward is for leaving the row's observation or arriving at
            it.
        resets: Resets that the file does not mark: after so many rows, or at `jumps`. With
            `same_step` or `next_step`, when a reset follows a done flag.
        arrays: The array for each role, as in obs=qpos+qvel,action=ctrl. The other roles are
            next_obs, pixels, reward, done, first, episode, length, offsets and mask. Or a dict, as
            in {"obs": ["qpos", "qvel"], "action": "ctrl"}.
        steps: The most steps in an episode. Default: the task's.
        planner: If False: act by the checkpoint's policy, which is far faster than planning.
        plan_horizon: Steps that the planner looks ahead. Default: 15, or TD-MPC2's own.
        plan_candidates: Action sequences that the planner tries at once. Default: 256, or TD-MPC2's
            own.
        plan_iterations: Rounds in which the planner refines its candidates at each step. Default:
            3, or TD-MPC2's own.
        action_repeat: Simulator steps for each action. Default: the checkpoint's, the episodes' or
            the task's.
        chunk: Rollouts to run at once. Fewer take less memory. Default: what suits the device and
            the model.
        precision: The precision of the networks' matrix products, where the device has it.
        array: The number of tasks, to run the sweep as an array job.
        cluster: Where the array job runs: on Slurm, or as processes on this host.
        slurm: A parameter for Slurm, such as partition=gpu or time=60. May be repeated. A dict of
            submitit's parameters.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def convert(
    checkpoint: StrPath,
    out: StrPath,
    *,
    weights: str | None = None,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Write the new folder `out`. Every task is kept, and so are the options that are given.

    Args:
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def demo(
    out: StrPath = "opf-demo",
) -> Json:
    """Sweep eight small TD-MPC2 checkpoints of cheetah-run, with returns and regret, offline.

    Every fifth anchor is scored, which keeps the first run short. The best checkpoint is then
    explained, in `explain.html`.

    Args:
        out: The folder for the results and the report.
    """

def explain(
    checkpoint: Any,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    task: TaskArgument | None = None,
    against: Any = None,
    horizon: int = 5,
    stride: int = 1,
    seed: int = 0,
    discount: float | None = None,
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    arrays: ArrayRoles | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Hold what a checkpoint imagines against what happened, and write `explain.html` to `out`.

    The result has `observables` and `moments`, both worst first, and the `findings` in words.
    Without `episodes`, a save takes the part of its run's replay that `score` takes.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
        episodes: The episodes to score on: a file, a glob, a folder or a run's log folder. Or
            `Episodes`. Default: the run's own replay.
        out: The folder for explain.html.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        task: The task of a multitask model, of a dataset or of the simulator, such as cheetah-run,
            gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or a function without arguments that makes a
            Gymnasium environment.
        against: A second checkpoint, to draw on the same moments. With `model`, it can also be the
            weights themselves.
        horizon: Steps to predict ahead.
        stride: Rows from one anchor, where a rollout starts, to the next.
        seed: The seed of all random choices.
        discount: The discount of future rewards. Default: the model's or the task's.
        max_episodes: The size of a random subset of the episodes to read.
        obs_keys: The arrays that make up the observation, in order.
        action_alignment: Whether a row's action leaves the row's observation or arrives at it.
        reward_alignment: Whether a row's reward is for leaving the row's observation or arriving at
            it.
        resets: Resets that the file does not mark: after so many rows, or at `jumps`. With
            `same_step` or `next_step`, when a reset follows a done flag.
        arrays: The array for each role, as in obs=qpos+qvel,action=ctrl. The other roles are
            next_obs, pixels, reward, done, first, episode, length, offsets and mask. Or a dict, as
            in {"obs": ["qpos", "qvel"], "action": "ctrl"}.
        chunk: Rollouts to run at once. Fewer take less memory. Default: what suits the device and
            the model.
        precision: The precision of the networks' matrix products, where the device has it.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def export(
    checkpoint: Any,
    episodes: StrPath | Episodes | None = None,
    out: StrPath | None = None,
    *,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    task: TaskArgument | None = None,
    horizon: int = 5,
    stride: int = 1,
    seed: int = 0,
    discount: float | None = None,
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    arrays: ArrayRoles | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Write the start, predicted and target latents of every anchor, with heads and observables.

    Without `episodes`, a save takes the part of its run's replay that `score` takes.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
        episodes: The episodes to score on: a file, a glob, a folder or a run's log folder. Or
            `Episodes`. Default: the run's own replay.
        out: The .npz file to write.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        task: The task of a multitask model, of a dataset or of the simulator, such as cheetah-run,
            gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or a function without arguments that makes a
            Gymnasium environment.
        horizon: Steps to predict ahead.
        stride: Rows from one anchor, where a rollout starts, to the next.
        seed: The seed of all random choices.
        discount: The discount of future rewards. Default: the model's or the task's.
        max_episodes: The size of a random subset of the episodes to read.
        obs_keys: The arrays that make up the observation, in order.
        action_alignment: Whether a row's action leaves the row's observation or arrives at it.
        reward_alignment: Whether a row's reward is for leaving the row's observation or arriving at
            it.
        resets: Resets that the file does not mark: after so many rows, or at `jumps`. With
            `same_step` or `next_step`, when a reset follows a done flag.
        arrays: The array for each role, as in obs=qpos+qvel,action=ctrl. The other roles are
            next_obs, pixels, reward, done, first, episode, length, offsets and mask. Or a dict, as
            in {"obs": ["qpos", "qvel"], "action": "ctrl"}.
        chunk: Rollouts to run at once. Fewer take less memory. Default: what suits the device and
            the model.
        precision: The precision of the networks' matrix products, where the device has it.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def load_model(
    checkpoint: StrPath,
    *,
    task: str | None = None,
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> tuple[WorldModel, PyTree]:
    """Load the checkpoint of a built-in architecture as `(model, params)` for `evaluate`.

    A multitask model needs `task`. Whatever had to be assumed comes as a warning.

    Args:
        task: The task of a multitask model.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def regret(
    checkpoints: Checkpoints = (),
    *,
    out: StrPath | None = None,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    task: TaskArgument | None = None,
    costs: StrPath | None = None,
    bank: StrPath | None = None,
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_step_column: str | None = None,
    returns_where: Mapping[str, Any] | None = None,
    returns_seed: int | str | None = None,
    horizon: int | None = None,
    seed: int = 0,
    resamples: int = 1000,
    discount: float | None = None,
    starts: int = 64,
    candidates: int = 300,
    proposal: Proposal | None = None,
    policy: Any = None,
    num_episodes: int = 16,
    steps: int | None = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    pixels: int | None = None,
    shadows: bool = True,
    renderer: str | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Measure each model's regret on one candidate bank, beside its error and a random choice.

    A new bank lies along episodes that are played as in `collect`, in the checkpoints' own task
    unless `task` names one. Each metric of the bank is held against any known `returns`.

    Args:
        checkpoints: Files, folders or globs, or a dict as in `sweep`.
        out: A folder for regret.json and the figures.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        task: The task of a multitask model, of a dataset or of the simulator, such as cheetah-run,
            gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or a function without arguments that makes a
            Gymnasium environment.
        costs: A table of true and predicted costs, to judge in place of checkpoints.
        bank: The bank's file: reused if it exists, else simulated.
        returns: A table or training log of known returns, by checkpoint name or training step.
        returns_column: The table's column or tag of returns, if several could be meant.
        returns_step_column: The table's column of training steps, to match the checkpoints by.
        returns_where: Take only the table's rows with this value, as in task=cheetah-run.
            Repeatable. A dict of each column's value, or list of values.
        returns_seed: The seed whose rows to take, if the table has several.
        horizon: Actions in each candidate sequence. Default: an existing bank's, or else 5.
        seed: The seed of all random choices.
        resamples: Bootstrap resamples for the intervals.
        discount: The discount of future rewards. Default: the model's or the task's.
        starts: Start states in the bank.
        candidates: Action sequences to simulate from each start.
        proposal: The candidates' actions: uniform, or the played actions with noise. Default:
            perturbed if there is a policy.
        policy: The checkpoint that acts. Default: random actions.
        num_episodes: Episodes to take starts from.
        steps: The most steps in an episode. Default: the task's.
        planner: If False: act by the checkpoint's policy, which is far faster than planning.
        plan_horizon: Steps that the planner looks ahead. Default: 15, or TD-MPC2's own.
        plan_candidates: Action sequences that the planner tries at once. Default: 256, or TD-MPC2's
            own.
        plan_iterations: Rounds in which the planner refines its candidates at each step. Default:
            3, or TD-MPC2's own.
        action_repeat: Simulator steps for each action. Default: the checkpoint's, the episodes' or
            the task's.
        pixels: The side of the frames to render, in pixels. Default: frames only for a model that
            reads them.
        shadows: If False: render without shadows and reflections, several times as fast.
        renderer: MuJoCo's rendering library, on Linux. Default: MUJOCO_GL, or the first that works.
        chunk: Rollouts to run at once. Fewer take less memory. Default: what suits the device and
            the model.
        precision: The precision of the networks' matrix products, where the device has it.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def report(
    source: StrPath | Mapping[Any, Scores],
    *,
    returns: StrPath | Mapping[Any, Any] | None = None,
    metric: str | None = None,
    out: StrPath | None = None,
    returns_column: str | None = None,
    returns_step_column: str | None = None,
    returns_where: Mapping[str, Any] | None = None,
    returns_seed: int | str | None = None,
) -> Json:
    """Write the verdict, the flags and the files of a sweep, and return its `results.json`.

    Any `returns` take the place of those that the sweep had.

    Args:
        source: A finished sweep's folder, or `Scores` by name or by training step.
        out: The folder for the results and the report. Default: the sweep's folder.
        returns: A table or training log of known returns, by checkpoint name or training step. Or a
            dict of each name's mean, or of its episodes' returns.
        returns_column: The table's column or tag of returns, if several could be meant.
        returns_step_column: The table's column of training steps, to match the checkpoints by.
        returns_where: Take only the table's rows with this value, as in task=cheetah-run.
            Repeatable. A dict of each column's value, or list of values.
        returns_seed: The seed whose rows to take, if the table has several.
        metric: The metric to rank by, such as geometry, play_score or rank_agreement. Default: the
            sweep's.
    """

def score(
    checkpoint: Any = None,
    episodes: StrPath | Episodes | None = None,
    *,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    functionals: Sequence[Functional] = (),
    task: TaskArgument | None = None,
    latents: StrPath | None = None,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = 400,
    curve: bool = True,
    probe: ProbeKind | None = None,
    samples: int | None = None,
    discount: float | None = None,
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    arrays: ArrayRoles | None = None,
    num_episodes: int = 8,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Score a checkpoint on episodes, or score a file of latents.

    Without `episodes`, the checkpoint first plays some of `task`. Without a task either, a save is
    scored on some of its run's replay.

    Args:
        checkpoint: A file or a folder. With `model`, it can also be the weights themselves.
        episodes: The episodes to score on: a file, a glob, a folder or a run's log folder. Or
            `Episodes`. Default: the run's own replay.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        functionals: Your own functionals of the model's state.
        task: The task of a multitask model, of a dataset or of the simulator, such as cheetah-run,
            gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or a function without arguments that makes a
            Gymnasium environment.
        latents: A file of stored predictions, to score in place of a checkpoint.
        horizon: Steps to predict ahead.
        stride: Rows from one anchor, where a rollout starts, to the next.
        protocol: The unit to split and resample: whole episodes, or anchors as in the paper.
        seed: The seed of all random choices.
        resamples: Bootstrap resamples for the intervals.
        controls: If False: skip the curve and the controls: persistence, shuffled actions, rewards,
            shifts.
        control_anchors: Anchors for the controls other than persistence.
        curve: If False: skip the errors after each step of the rollout.
        probe: A probe that reads observation and reward from the latent, to score those too.
        samples: Rollouts from each anchor, for a model that samples. Adds crps_f and coverage.
        discount: The discount of future rewards. Default: the model's or the task's.
        max_episodes: The size of a random subset of the episodes to read.
        obs_keys: The arrays that make up the observation, in order.
        action_alignment: Whether a row's action leaves the row's observation or arrives at it.
        reward_alignment: Whether a row's reward is for leaving the row's observation or arriving at
            it.
        resets: Resets that the file does not mark: after so many rows, or at `jumps`. With
            `same_step` or `next_step`, when a reset follows a done flag.
        arrays: The array for each role, as in obs=qpos+qvel,action=ctrl. The other roles are
            next_obs, pixels, reward, done, first, episode, length, offsets and mask. Or a dict, as
            in {"obs": ["qpos", "qvel"], "action": "ctrl"}.
        num_episodes: Episodes that the checkpoint plays, if it is given a task and no episodes.
        planner: If False: act by the checkpoint's policy, which is far faster than planning.
        plan_horizon: Steps that the planner looks ahead. Default: 15, or TD-MPC2's own.
        plan_candidates: Action sequences that the planner tries at once. Default: 256, or TD-MPC2's
            own.
        plan_iterations: Rounds in which the planner refines its candidates at each step. Default:
            3, or TD-MPC2's own.
        action_repeat: Simulator steps for each action. Default: the checkpoint's, the episodes' or
            the task's.
        chunk: Rollouts to run at once. Fewer take less memory. Default: what suits the device and
            the model.
        precision: The precision of the networks' matrix products, where the device has it.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """

def stats(
    table: StrPath | Sequence[StrPath],
    against: str,
    *,
    returns_step_column: str | None = None,
    returns_where: Mapping[str, Any] | None = None,
    given: str | None = None,
    group: str | None = None,
) -> Json:
    """Correlate the ranks of every numeric column with those of one column.

    Args:
        table: Any table with a row for each model, or a sweep's folder or `results.json`. A list
            of sweeps, one for each task, is pooled with the task as the group.
        returns_step_column: The table's column of training steps.
        returns_where: Take only the table's rows with this value, as in task=cheetah-run.
            Repeatable. A dict of each column's value, or list of values.
        against: The column to correlate all other columns with.
        given: A column to control for, in partial correlations.
        group: A column of groups, such as tasks, to correlate within.
    """

def study(
    sources: Source | Sequence[Source],
    metric: str,
    *,
    out: StrPath | None = None,
    group: Groups | None = None,
    groups: Groups | None = None,
    better: Literal['higher', 'lower'] | None = None,
    scale: StrPath | None = None,
    seed: int = 0,
    resamples: int = 10000,
) -> Json:
    """Compare methods over tasks, with intervals from resampling the seeds within each task.

    Args:
        sources: Finished sweeps, one for each task. Or tables or DataFrames with the columns
            `method`, `task`, `seed`, the metric and perhaps `step`.
        out: A folder for the page, the figures, the CSV and the LaTeX table.
        metric: What to compare: a metric, return, or a column of the table.
        group, groups: A model's name, and a pattern for the paths of its seeds. May be repeated. A
            dict, as in {"mine": "seed_*"}.
        better: The direction in which the metric improves. Default: the metric's own, or a guess
            from its name.
        scale: Scale each task to 0 to 1: by its runs' range, or by a table of task, low and high.
            Default: the values as they are.
        seed: The seed of all random choices.
        resamples: Bootstrap resamples for the intervals.
    """

def sweep(
    paths: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath | None = None,
    model: WorldModel | TorchWorldModel | StrPath | None = None,
    load: Callable[[Path], Any] | None = None,
    functionals: Sequence[Functional] = (),
    task: TaskArgument | None = None,
    bank: StrPath | None = None,
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_step_column: str | None = None,
    returns_where: Mapping[str, Any] | None = None,
    returns_seed: int | str | None = None,
    race: int | None = None,
    plan_episodes: int | None = None,
    play_offline: bool = False,
    metric: str = "full_f",
    group: Groups | None = None,
    groups: Groups | None = None,
    screen: bool = False,
    leaders: int = 10,
    watch: bool = False,
    idle: float | None = None,
    keep: int = 5,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = 400,
    curve: bool = True,
    probe: ProbeKind | None = None,
    samples: int | None = None,
    discount: float | None = None,
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    arrays: ArrayRoles | None = None,
    steps: int | None = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    array: int | None = None,
    cluster: Cluster = "slurm",
    slurm: Mapping[str, Any] | None = None,
    weights: str | None = None,
    context: int = 1,
    frameskip: int | None = None,
    action_stats: StrPath | None = None,
    encoder_heads: int | None = None,
    predictor_heads: int | None = None,
    image_size: int | None = None,
    latent_classes: int | None = None,
) -> Json:
    """Score checkpoints on shared episodes, write the report to `out`, and return `results.json`.

    A checkpoint that fails is listed with an "error". A rerun does only what is missing. After a
    `race`, the result has a "pick".

    Without `episodes`, a sample of those that `plan_episodes` plays is used, or else of the run's
    own replay. With `race`, episodes of random actions are the last resort.

    With `watch`, `paths` is one run, which is followed until `idle` seconds pass without a new
    save, or until Ctrl-C. If no save came, the result has no "checkpoints". Only a watch can do
    without `out`.

    Args:
        paths: The checkpoints, as files, folders or globs. A dict gives each a name, and its
            values can also be the weights of `model`. Latents files can stand in for them all.
        episodes: The episodes to score on: a file, a glob, a folder or a run's log folder. Or
            `Episodes`. Default: the run's own replay.
        out: The folder for the results and the report. Default: opf-watch/RUN with --watch, and
            otherwise required.
        model: An adapter file, which defines your own model and how to load its checkpoints. Or a
            `WorldModel` or `TorchWorldModel`.
        load: A function from a checkpoint's path to the first argument of the model's functions.
            Default: the adapter file's, or else `load_weights`.
        functionals: Your own functionals of the model's state.
        task: The task of a multitask model, of a dataset or of the simulator, such as cheetah-run,
            gym:CartPole-v1 or gym:FILE.py:FUNCTION. Or a function without arguments that makes a
            Gymnasium environment.
        bank: A bank of candidates from `opf regret`, which adds planning regret.
        returns: A table or training log of known returns, by checkpoint name or training step.
        returns_column: The table's column or tag of returns, if several could be meant.
        returns_step_column: The table's column of training steps, to match the checkpoints by.
        returns_where: Take only the table's rows with this value, as in task=cheetah-run.
            Repeatable. A dict of each column's value, or list of values.
        returns_seed: The seed whose rows to take, if the table has several.
        race: Real episodes to spend on finding the checkpoint with the best return.
        plan_episodes: Real episodes for each checkpoint, to measure its return.
        play_offline: Add play_score: how well each planner plays in a simulator fitted to the
            episodes.
        metric: The metric to rank by, such as geometry, play_score or rank_agreement.
        group, groups: A model's name, and a pattern for the paths of its seeds. May be repeated. A
            dict, as in {"mine": "seed_*"}.
        screen: Score in rounds on ever more anchors, and only the leaders in full.
        leaders: The most checkpoints that a screened sweep scores in full.
        watch: Follow a running training: score each new save, and keep copies of the best.
        idle: Stop watching after so long without a new save. Default: watch until Ctrl-C.
        keep: The number of best saves to keep in OUT/kept.
        horizon: Steps to predict ahead.
        stride: Rows from one anchor, where a rollout starts, to the next.
        protocol: The unit to split and resample: whole episodes, or anchors as in the paper.
        seed: The seed of all random choices.
        resamples: Bootstrap resamples for the intervals.
        controls: If False: skip the curve and the controls: persistence, shuffled actions, rewards,
            shifts.
        control_anchors: Anchors for the controls other than persistence.
        curve: If False: skip the errors after each step of the rollout.
        probe: A probe that reads observation and reward from the latent, to score those too.
        samples: Rollouts from each anchor, for a model that samples. Adds crps_f and coverage.
        discount: The discount of future rewards. Default: the model's or the task's.
        max_episodes: The size of a random subset of the episodes to read.
        obs_keys: The arrays that make up the observation, in order.
        action_alignment: Whether a row's action leaves the row's observation or arrives at it.
        reward_alignment: Whether a row's reward is for leaving the row's observation or arriving at
            it.
        resets: Resets that the file does not mark: after so many rows, or at `jumps`. With
            `same_step` or `next_step`, when a reset follows a done flag.
        arrays: The array for each role, as in obs=qpos+qvel,action=ctrl. The other roles are
            next_obs, pixels, reward, done, first, episode, length, offsets and mask. Or a dict, as
            in {"obs": ["qpos", "qvel"], "action": "ctrl"}.
        steps: The most steps in an episode. Default: the task's.
        planner: If False: act by the checkpoint's policy, which is far faster than planning.
        plan_horizon: Steps that the planner looks ahead. Default: 15, or TD-MPC2's own.
        plan_candidates: Action sequences that the planner tries at once. Default: 256, or TD-MPC2's
            own.
        plan_iterations: Rounds in which the planner refines its candidates at each step. Default:
            3, or TD-MPC2's own.
        action_repeat: Simulator steps for each action. Default: the checkpoint's, the episodes' or
            the task's.
        chunk: Rollouts to run at once. Fewer take less memory. Default: what suits the device and
            the model.
        precision: The precision of the networks' matrix products, where the device has it.
        array: The number of tasks, to run the sweep as an array job.
        cluster: Where the array job runs: on Slurm, or as processes on this host.
        slurm: A parameter for Slurm, such as partition=gpu or time=60. May be repeated. A dict of
            submitit's parameters.
        weights: The key of the weights to take, such as ema, if a checkpoint has several sets.
        context: Frames from which LeWM starts each rollout.
        frameskip: Actions that LeWM takes in one block.
        action_stats: The scale of LeWM's actions: an .npz of action_mean and action_std, or the
            training dataset.
        encoder_heads: Attention heads in LeWM's image encoder.
        predictor_heads: Attention heads in LeWM's predictor.
        image_size: The side of the frames that LeWM encodes, in pixels.
        latent_classes: Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.
    """
