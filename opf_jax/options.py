"""The table of all options. It imports nothing heavy, so that `--help` is quick.

Each field of `Options` is one row. The command line, the keywords of the Python commands, the
checks and the settings in results all come from the rows. After changing a row, run
`python -m tests.write_stub` to show editors the new keywords.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from opf_jax import option_values as values
from opf_jax.architectures.interface import Option
from opf_jax.architectures.registry import architecture_options
from opf_jax.data.selection import Alignment, ArrayRoles, Resets, Selection, stated_roles
from opf_jax.data.tasks import GYMNASIUM
from opf_jax.errors import Flag, InputError, as_option
from opf_jax.files.paths import StrPath
from opf_jax.kernel.choices import (
    CONTROL_ANCHORS,
    GENERAL_PLANNER,
    USUAL_CHUNK,
    AnchorCount,
    PlanSizes,
    Precision,
    ProbeKind,
    Protocol,
)
from opf_jax.option_values import Value, at_least, one_of
from opf_jax.simulation.defaults import EPISODE_STEPS, RENDERERS, Proposal

if TYPE_CHECKING:
    from pathlib import Path

    from opf_jax.kernel.episodes import Episodes
    from opf_jax.models.model import Functional, TorchWorldModel, WorldModel

TaskArgument = str | Callable[[], Any]  # A name, or a function that makes an environment.
Groups = Mapping[str, str | Sequence[str]]  # The patterns of each model's seeds, by its name.
Cluster = Literal["slurm", "local"]

# What an option is passed to: `make_plan`, the episode reader, the model, the agent or a new bank.
Purpose = Literal["plan", "reading", "model", "agent", "bank"]
SCORE_SETTINGS: tuple[Purpose, ...] = ("model", "plan", "reading")
MOST_IMAGINED_STEPS = 10**8  # A planner's limit for each real step.

# The commands that share options.
SWEEPS = ("sweep", "compare")
SCORERS = ("score", *SWEEPS)
EPISODE_READERS = (*SCORERS, "export", "explain")
MODEL_RUNNERS = (*EPISODE_READERS, "regret")
CHECKPOINT_READERS = (*MODEL_RUNNERS, "load_model", "convert")
RECORDERS = ("regret", "collect")
PLAYERS = (*SCORERS, *RECORDERS)
RETURNS_READERS = (*SWEEPS, "report", "regret")

# The headings of `--help`.
INPUTS = "Inputs and outputs"
RANKING = "Returns and ranking"
WATCHING = "Following a training run"
SCORING = "Scoring"
READING = "Reading episodes"
BANKS = "A new bank"
PLAYING = "Playing"
RENDERING = "Rendering"
COMPUTING = "Speed, memory and clusters"
CHECKPOINTS = "Built-in architectures"


@dataclass(frozen=True, kw_only=True)
class OptionRow:
    """All that is known about one option.

    Attributes:
        default: The value that a command has if the option is not given.
        help: Its line in `--help`. For a switch that is on by default, the effect of `--no-NAME`.
        value: The kind of its values.
        heading: Its place in `--help`.
        commands: The commands that take it.
        purpose: What it is passed to, if it is passed on together with others.
        default_means: What happens without it, if the default is None.
        in_python: What else Python accepts.
        annotation: The keyword's type, if that differs from the attribute's.
        spelling: Its name on the command line, if that differs. Python accepts both names.
        like_default: A value that programs pass to mean the default.
        is_required: Whether it has to be given.
        differences: The fields that differ in some command, by the command's name.
    """

    default: Any
    help: str
    value: Value
    heading: str
    commands: tuple[str, ...]
    purpose: Purpose | None = None
    default_means: str = ""
    in_python: str = ""
    annotation: str = ""
    spelling: str = ""
    like_default: Any = None
    is_required: bool = False
    differences: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _option(
    default: Any, help: str, value: Value, heading: str, commands: tuple[str, ...], **details: Any
) -> Any:
    """Declare a field of `Options` together with its row."""
    row = OptionRow(
        default=default, help=help, value=value, heading=heading, commands=commands, **details
    )
    return field(default=default, metadata={"row": row})


_NPZ_FILE = {"help": "The .npz file to write.", "value": values.FILE, "is_required": True}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The value of every option in one run of a command, checked.

    Attributes:
        command: The command whose defaults apply.
        passed: The keywords that the caller gave.
        environment: The user's function that makes environments, if `task` was one.
        architecture_options: The values that were given for the architectures' own options. Each
            can also be read as an attribute.
    """

    command: str = "score"
    passed: frozenset[str] = frozenset()
    environment: Callable[[], Any] | None = None
    architecture_options: Mapping[str, Any] = field(default_factory=dict)

    # fmt: off
    episodes: StrPath | Episodes | None = _option(
        None, "The episodes to score on: a file, a glob, a folder or a run's log folder.",
        values.FILE, INPUTS, EPISODE_READERS,
        default_means="the run's own replay", in_python="Or `Episodes`.",
    )
    out: StrPath | None = _option(
        None, "The folder for the results and the report.",
        values.FOLDER, INPUTS,
        (*SWEEPS, *RECORDERS, "export", "report", "demo", "explain", "study"),
        differences={
            "sweep": {"default_means": "opf-watch/RUN with --watch, and otherwise required"},
            "compare": {"is_required": True},
            "explain": {"help": "The folder for explain.html.", "is_required": True},
            "collect": _NPZ_FILE,
            "export": _NPZ_FILE,
            "regret": {"help": "A folder for regret.json and the figures."},
            "report": {"default_means": "the sweep's folder"},
            "demo": {"default": "opf-demo"},
            "study": {"help": "A folder for the page, the figures, the CSV and the LaTeX table."},
        },
    )
    model: WorldModel | TorchWorldModel | StrPath | None = _option(
        None, "An adapter file, which defines your own model and how to load its checkpoints.",
        Value("FILE.py"), INPUTS, (*MODEL_RUNNERS, "collect"),
        in_python="Or a `WorldModel` or `TorchWorldModel`.",
    )
    load: Callable[[Path], Any] | None = _option(
        None, "A function from a checkpoint's path to the first argument of the model's functions.",
        values.OBJECT, INPUTS, (*MODEL_RUNNERS, "collect"),
        default_means="the adapter file's, or else `load_weights`",
    )
    functionals: Sequence[Functional] = _option(
        (), "Your own functionals of the model's state.",
        values.OBJECT, INPUTS, SCORERS,
    )
    task: str | None = _option(
        None,
        "The task of a multitask model, of a dataset or of the simulator, such as cheetah-run, "
        "gym:CartPole-v1 or gym:FILE.py:FUNCTION.",
        values.TASK, INPUTS, (*MODEL_RUNNERS, "collect", "load_model"), purpose="model",
        annotation="TaskArgument | None",
        in_python="Or a function without arguments that makes a Gymnasium environment.",
        differences={
            "collect": {
                "help": "The task to simulate, such as cheetah-run, gym:CartPole-v1 or "
                "gym:FILE.py:FUNCTION.",
                "is_required": True,
            },
            "load_model": {
                "help": "The task of a multitask model.",
                "annotation": "str | None",
                "in_python": "",
            },
        },
    )
    latents: StrPath | None = _option(
        None, "A file of stored predictions, to score in place of a checkpoint.",
        values.FILE, INPUTS, ("score",),
    )
    costs: StrPath | None = _option(
        None, "A table of true and predicted costs, to judge in place of checkpoints.",
        Value("TABLE"), INPUTS, ("regret",),
    )
    bank: StrPath | None = _option(
        None, "A bank of candidates from `opf regret`, which adds planning regret.",
        values.FILE, INPUTS, (*SWEEPS, "regret"),
        differences={"regret": {"help": "The bank's file: reused if it exists, else simulated."}},
    )

    returns: StrPath | None = _option(
        None, "A table or training log of known returns, by checkpoint name or training step.",
        Value("TABLE"), RANKING, RETURNS_READERS,
        differences={
            "report": {"in_python": "Or a dict of each name's mean, or of its episodes' returns."},
        },
    )
    returns_column: str | None = _option(
        None, "The table's column or tag of returns, if several could be meant.",
        values.NAME, RANKING, RETURNS_READERS,
    )
    returns_step_column: str | None = _option(
        None, "The table's column of training steps, to match the checkpoints by.",
        values.NAME, RANKING, (*RETURNS_READERS, "stats"),
        differences={"stats": {"help": "The table's column of training steps."}},
    )
    returns_where: Mapping[str, Any] | None = _option(
        None, "Take only the table's rows with this value, as in task=cheetah-run. Repeatable.",
        values.ROWS, RANKING, (*RETURNS_READERS, "stats"),
        in_python="A dict of each column's value, or list of values.",
    )
    returns_seed: int | str | None = _option(
        None, "The seed whose rows to take, if the table has several.",
        Value("SEED"), RANKING, RETURNS_READERS,
    )
    race: int | None = _option(
        None, "Real episodes to spend on finding the checkpoint with the best return.",
        Value("N", int), RANKING, SWEEPS,
    )
    plan_episodes: int | None = _option(
        None, "Real episodes for each checkpoint, to measure its return.",
        values.COUNT, RANKING, SWEEPS,
    )
    play_offline: bool = _option(
        False, "Add play_score: how well each planner plays in a simulator fitted to the episodes.",
        values.SWITCH, RANKING, SWEEPS,
    )
    metric: str = _option(
        "full_f", "The metric to rank by, such as geometry, play_score or rank_agreement.",
        values.NAME, RANKING, (*SWEEPS, "report", "study"),
        differences={
            "study": {
                "default": None,
                "help": "What to compare: a metric, return, or a column of the table.",
                "is_required": True,
            },
            "compare": {"default": "shared_f"},
            "report": {"default": None, "default_means": "the sweep's", "annotation": "str | None"},
        },
    )
    groups: Groups | None = _option(
        None, "A model's name, and a pattern for the paths of its seeds. May be repeated.",
        values.PATTERNS, RANKING, (*SWEEPS, "study"),
        spelling="group", in_python='A dict, as in {"mine": "seed_*"}.',
    )
    better: Literal["higher", "lower"] | None = _option(
        None, "The direction in which the metric improves.",
        one_of(("higher", "lower")), RANKING, ("study",),
        default_means="the metric's own, or a guess from its name",
    )
    scale: StrPath | None = _option(
        None, "Scale each task to 0 to 1: by its runs' range, or by a table of task, low and high.",
        Value("range|TABLE"), RANKING, ("study",), default_means="the values as they are",
    )
    screen: bool = _option(
        False, "Score in rounds on ever more anchors, and only the leaders in full.",
        values.SWITCH, RANKING, SWEEPS,
    )
    leaders: int = _option(
        10, "The most checkpoints that a screened sweep scores in full.",
        values.COUNT, RANKING, SWEEPS,
    )
    watch: bool = _option(
        False, "Follow a running training: score each new save, and keep copies of the best.",
        values.SWITCH, WATCHING, ("sweep",),
    )
    idle: float | None = _option(
        None, "Stop watching after so long without a new save.",
        at_least(0, float, "SECONDS"), WATCHING, ("sweep",), default_means="watch until Ctrl-C",
    )
    keep: int = _option(
        5, "The number of best saves to keep in OUT/kept.",
        values.COUNT, WATCHING, ("sweep",),
    )
    against: str | None = _option(
        None, "The column to correlate all other columns with.",
        values.COLUMN, RANKING, ("stats", "explain"), is_required=True,
        differences={
            "explain": {
                "help": "A second checkpoint, to draw on the same moments.",
                "in_python": "With `model`, it can also be the weights themselves.",
                "value": Value("CKPT"), "annotation": "Any", "is_required": False,
            },
        },
    )
    given: str | None = _option(
        None, "A column to control for, in partial correlations.",
        values.COLUMN, RANKING, ("stats",),
    )
    group: str | None = _option(
        None, "A column of groups, such as tasks, to correlate within.",
        values.COLUMN, RANKING, ("stats",),
    )

    horizon: int = _option(
        5, "Steps to predict ahead.",
        values.COUNT, SCORING, MODEL_RUNNERS, purpose="plan",
        differences={
            "regret": {
                "default": None,
                "help": "Actions in each candidate sequence.",
                "default_means": "an existing bank's, or else 5",
                "annotation": "int | None",
            },
        },
    )
    stride: int = _option(
        1, "Rows from one anchor, where a rollout starts, to the next.",
        values.COUNT, SCORING, EPISODE_READERS, purpose="plan",
    )
    protocol: Protocol = _option(
        "episode", "The unit to split and resample: whole episodes, or anchors as in the paper.",
        one_of(get_args(Protocol)), SCORING, SCORERS, purpose="plan",
    )
    seed: int = _option(
        0, "The seed of all random choices.",
        at_least(0), SCORING, (*MODEL_RUNNERS, "collect", "study"), purpose="plan",
        differences={"collect": {"heading": PLAYING}},
    )
    resamples: int = _option(
        1000, "Bootstrap resamples for the intervals.",
        at_least(0), SCORING, (*SCORERS, "regret", "study"), purpose="plan",
        differences={"study": {"default": 10_000}},
    )
    controls: bool = _option(
        True, "Skip the curve and the controls: persistence, shuffled actions, rewards, shifts.",
        values.SWITCH, SCORING, SCORERS, purpose="plan",
    )
    control_anchors: AnchorCount = _option(
        CONTROL_ANCHORS, "Anchors for the controls other than persistence.",
        values.ANCHOR_COUNT, SCORING, SCORERS, purpose="plan",
    )
    curve: bool = _option(
        True, "Skip the errors after each step of the rollout.",
        values.SWITCH, SCORING, SCORERS, purpose="plan",
    )
    probe: ProbeKind | None = _option(
        None, "A probe that reads observation and reward from the latent, to score those too.",
        one_of(get_args(ProbeKind)), SCORING, SCORERS, purpose="plan",
        differences={"compare": {"default": "ridge"}},
    )
    samples: int | None = _option(
        None, "Rollouts from each anchor, for a model that samples. Adds crps_f and coverage.",
        values.SAMPLES, SCORING, SCORERS, purpose="plan",
    )
    discount: float | None = _option(
        None, "The discount of future rewards.",
        values.FRACTION, SCORING, MODEL_RUNNERS, purpose="model",
        default_means="the model's or the task's",
    )

    max_episodes: int | None = _option(
        None, "The size of a random subset of the episodes to read.",
        values.COUNT, READING, EPISODE_READERS, purpose="reading",
    )
    obs_keys: Sequence[str] | None = _option(
        None, "The arrays that make up the observation, in order.",
        values.KEYS, READING, EPISODE_READERS, purpose="reading",
    )
    action_alignment: Alignment | None = _option(
        None, "Whether a row's action leaves the row's observation or arrives at it.",
        one_of(get_args(Alignment)), READING, EPISODE_READERS, purpose="reading",
    )
    reward_alignment: Alignment | None = _option(
        None, "Whether a row's reward is for leaving the row's observation or arriving at it.",
        one_of(get_args(Alignment)), READING, EPISODE_READERS, purpose="reading",
    )
    resets: Resets | None = _option(
        None,
        "Resets that the file does not mark: after so many rows, or at `jumps`. With `same_step` "
        "or `next_step`, when a reset follows a done flag.",
        values.RESETS, READING, EPISODE_READERS, purpose="reading",
    )
    arrays: ArrayRoles | None = _option(
        None,
        "The array for each role, as in obs=qpos+qvel,action=ctrl. The other roles are next_obs, "
        "pixels, reward, done, first, episode, length, offsets and mask.",
        values.ROLES, READING, EPISODE_READERS, purpose="reading",
        in_python='Or a dict, as in {"obs": ["qpos", "qvel"], "action": "ctrl"}.',
    )

    starts: int = _option(
        64, "Start states in the bank.",
        values.COUNT, BANKS, ("regret",), purpose="bank",
    )
    candidates: int = _option(
        300, "Action sequences to simulate from each start.",
        values.COUNT, BANKS, ("regret",), purpose="bank",
    )
    proposal: Proposal | None = _option(
        None, "The candidates' actions: uniform, or the played actions with noise.",
        one_of(get_args(Proposal)), BANKS, ("regret",), purpose="bank",
        default_means="perturbed if there is a policy",
    )

    policy: Any = _option(
        None, "The checkpoint that acts.",
        Value("CKPT"), PLAYING, RECORDERS, purpose="bank", default_means="random actions",
    )
    num_episodes: int = _option(
        8, "Episodes that the checkpoint plays, if it is given a task and no episodes.",
        values.COUNT, PLAYING, ("score", *RECORDERS), purpose="bank",
        differences={
            # Twenty are the fewest that leave ten to evaluate on.
            "collect": {"default": 20, "help": "Episodes to record."},
            "regret": {"default": 16, "help": "Episodes to take starts from.", "heading": BANKS},
        },
    )
    steps: int | None = _option(
        None, "The most steps in an episode.",
        values.COUNT, PLAYING, (*SWEEPS, *RECORDERS), purpose="bank", default_means="the task's",
        differences={"regret": {"like_default": EPISODE_STEPS}},
    )
    noise: float = _option(
        0.0, "The SD of Gaussian noise on the policy's actions.",
        at_least(0, float, "SD"), PLAYING, ("collect",),
    )
    planner: bool = _option(
        True, "Act by the checkpoint's policy, which is far faster than planning.",
        values.SWITCH, PLAYING, PLAYERS, purpose="agent",
    )
    plan_horizon: int | None = _option(
        None, "Steps that the planner looks ahead.",
        values.COUNT, PLAYING, PLAYERS, purpose="agent",
        default_means=f"{GENERAL_PLANNER.horizon}, or TD-MPC2's own",
    )
    plan_candidates: int | None = _option(
        None, "Action sequences that the planner tries at once.",
        at_least(2), PLAYING, PLAYERS, purpose="agent",
        default_means=f"{GENERAL_PLANNER.candidates}, or TD-MPC2's own",
    )
    plan_iterations: int | None = _option(
        None, "Rounds in which the planner refines its candidates at each step.",
        values.COUNT, PLAYING, PLAYERS, purpose="agent",
        default_means=f"{GENERAL_PLANNER.iterations}, or TD-MPC2's own",
    )
    action_repeat: int | None = _option(
        None, "Simulator steps for each action.",
        values.COUNT, PLAYING, PLAYERS, purpose="agent",
        default_means="the checkpoint's, the episodes' or the task's",
    )

    pixels: int | None = _option(
        None, "The side of the frames to render, in pixels.",
        at_least(1, metavar="SIZE"), RENDERING, RECORDERS, purpose="bank",
        default_means="frames only for a model that reads them",
    )
    shadows: bool = _option(
        True, "Render without shadows and reflections, several times as fast.",
        values.SWITCH, RENDERING, RECORDERS, purpose="bank",
    )
    renderer: str | None = _option(
        None, "MuJoCo's rendering library, on Linux.",
        one_of(tuple(RENDERERS)), RENDERING, RECORDERS, purpose="bank",
        default_means="MUJOCO_GL, or the first that works",
    )

    chunk: int | None = _option(
        None, "Rollouts to run at once. Fewer take less memory.",
        values.COUNT, COMPUTING, MODEL_RUNNERS, purpose="plan",
        default_means="what suits the device and the model", like_default=USUAL_CHUNK,
    )
    precision: Precision = _option(
        "float32", "The precision of the networks' matrix products, where the device has it.",
        one_of(get_args(Precision)), COMPUTING, (*MODEL_RUNNERS, "collect"), purpose="plan",
    )
    array: int | None = _option(
        None, "The number of tasks, to run the sweep as an array job.",
        values.COUNT, COMPUTING, SWEEPS,
    )
    cluster: Cluster = _option(
        "slurm", "Where the array job runs: on Slurm, or as processes on this host.",
        one_of(get_args(Cluster)), COMPUTING, SWEEPS,
    )
    slurm: Mapping[str, Any] | None = _option(
        None, "A parameter for Slurm, such as partition=gpu or time=60. May be repeated.",
        values.SLURM_PARAMETERS, COMPUTING, SWEEPS,
        in_python="A dict of submitit's parameters.",
    )
    # fmt: on

    @classmethod
    def of(cls, command: str, **keywords: Any) -> Options:
        """Return the options of a command that was called with these keywords.

        A keyword that is None counts as not given.
        """
        rows = rows_of(command)
        passed = {name: value for name, value in keywords.items() if value is not None}
        for name, row in rows.items():
            if row.spelling in passed:
                if name in passed:
                    raise InputError(f"{row.spelling}= and {name}= are one option; give only one.")
                passed[name] = passed.pop(row.spelling)
        chosen = {name: row.default for name, row in rows.items() if row.default is not None}
        chosen |= passed
        if callable(factory := chosen.get("task")):
            name = getattr(factory, "__name__", "environment")
            chosen |= {"task": f"{GYMNASIUM}{name}()", "environment": factory}
        of_architectures = architecture_options()
        return cls(
            command=command,
            passed=frozenset(passed),
            architecture_options={
                name: passed[name] for name in of_architectures if name in passed
            },
            **{name: value for name, value in chosen.items() if name not in of_architectures},
        )

    def __post_init__(self) -> None:
        for name, row in table().items():
            if (value := getattr(self, name)) is not None:
                row.value.check(name, value)
        sizes: Any = self.plan_sizes.over(GENERAL_PLANNER)
        if math.prod(sizes) > MOST_IMAGINED_STEPS:
            raise InputError(
                "The product of --plan-horizon, --plan-candidates, --plan-iterations passes the "
                f"limit of {MOST_IMAGINED_STEPS:,}."
            )

    if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt attribute.

        def __getattr__(self, name: str) -> Any:
            if name not in architecture_options():
                raise AttributeError(f"There is no option named {name!r}.")
            return self.architecture_options.get(name, architecture_options()[name].default)

    @property
    def plan_sizes(self) -> PlanSizes:
        return PlanSizes(self.plan_horizon, self.plan_candidates, self.plan_iterations)

    def plan_keywords(self) -> dict[str, Any]:
        """Return the options that `make_plan` takes."""
        return {name: getattr(self, name) for name in names_for("plan")}

    def selection(self) -> Selection:
        """Return the options that say what to read from an episode file."""
        reading = {name: getattr(self, name) for name in names_for("reading")}
        return Selection(task=self.task, seed=self.seed, **reading)

    def without_reading(self) -> Options:
        """Return these options for a file of our own, whose keys and alignment are known."""
        unaligned = replace(self, action_alignment=None, reward_alignment=None)
        return replace(unaligned, obs_keys=None, resets=None, arrays=None)

    def files(self) -> list[Any]:
        """List the files that the architectures' options name."""
        given = self.architecture_options.items()
        return [value for name, value in given if architecture_options()[name].is_file]

    def settings(self, *names: str) -> dict[str, Any]:
        """Return these options as JSON for a result's settings; by default, those of a score."""
        rows = table()
        settings = {}
        for name in names or names_for(*SCORE_SETTINGS):
            value = getattr(self, name)
            if rows[name].value is values.FILE:
                value = str(value) if value else None
            elif rows[name].value is values.KEYS:
                value = list(value) if value else None
            elif rows[name].value is values.ROLES:
                value = stated_roles(value) or None
            settings[name] = value
        return settings

    def changed(self, *names: str) -> list[str]:
        """List those of these options that do not have the command's default."""
        rows = table() | rows_of(self.command)
        defaults = Options.of(self.command)
        return [
            name
            for name in names
            if not _is_same(getattr(self, name), getattr(defaults, name))
            and not _is_same(getattr(self, name), rows[name].like_default)
        ]


def _is_same(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple | dict) and not value:
        return not default
    # Weights and episodes hold arrays, which `==` would compare element by element.
    return value is None if default is None else value == default


def _row_of_architecture(option: Option) -> OptionRow:
    commands = [*MODEL_RUNNERS, "load_model"]
    if option.is_stored:
        commands.append("convert")
    if option.affects_acting:
        commands.append("collect")
    if option.is_file:
        value, annotation = values.FILE, "StrPath"
    elif option.is_text:
        value, annotation = values.NAME, "str"
    else:
        value, annotation = values.COUNT, "int"
    return OptionRow(
        default=option.default,
        help=option.meaning,
        value=value,
        heading=CHECKPOINTS,
        commands=tuple(commands),
        purpose="model",
        annotation=f"{annotation} | None" if option.default is None else annotation,
    )


_ROWS = {
    attribute.name: replace(row, annotation=row.annotation or str(attribute.type))
    for attribute in fields(Options)
    if (row := attribute.metadata.get("row"))
}


def table() -> dict[str, OptionRow]:
    """Return every row by its keyword, with those of the architectures that are registered now."""
    added = architecture_options().items()
    return _ROWS | {name: _row_of_architecture(option) for name, option in added}


def rows_of(command: str) -> dict[str, OptionRow]:
    """Return the rows of the options that a command takes, as they are in that command."""
    return {
        name: replace(row, **row.differences[command]) if command in row.differences else row
        for name, row in table().items()
        if command in row.commands
    }


def names_for(*purposes: Purpose) -> list[str]:
    """List the keywords of the options that have one of these purposes."""
    return [name for name, row in table().items() if row.purpose in purposes]


def spelled(keywords: Iterable[str]) -> str:
    """Spell some keywords as the command line does, with commas between them."""
    rows = table()
    spellings = []
    for keyword in keywords:
        row = rows[keyword]
        prefix = "no_" if row.default is True else ""
        spellings.append(as_option(prefix + (row.spelling or keyword)))
    return ", ".join(spellings)


def unused(keywords: Sequence[str], reason: str) -> list[Flag]:
    """Flag these options, if there are any. `reason` completes "… had no effect, because"."""
    if not keywords:
        return []
    return [Flag("unused_option", f"{spelled(keywords)} had no effect, because {reason}.")]
