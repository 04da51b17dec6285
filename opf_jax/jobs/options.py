"""The options that the commands share. This imports nothing heavy, so that `--help` is quick."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_args

from opf_jax.architectures.registry import architecture_options
from opf_jax.data.selection import Alignment, Resets, Selection
from opf_jax.data.tasks import GYMNASIUM
from opf_jax.errors import InputError, check_at_least, check_choice
from opf_jax.jobs.play_options import PlayOptions
from opf_jax.kernel.choices import (
    CONTROL_ANCHORS,
    USUAL_CHUNK,
    AnchorCount,
    Precision,
    ProbeKind,
    Protocol,
    check_control_anchors,
)

TaskArgument = str | Callable[[], Any]  # It is a name, or a function that makes an environment.
LEADERS = 10  # A screened sweep scores at most so many checkpoints in full.


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the option of the same name, which `docs/commands.md` describes.

    `architecture_options` holds those of the architectures' own options that were given.
    `environment` is the user's function for the task's environments, if they gave one for its name.
    """

    task: str | None = None
    environment: Callable[[], Any] | None = None
    playing: PlayOptions = field(default_factory=PlayOptions)
    horizon: int = 5
    stride: int = 1
    protocol: Protocol = "episode"
    seed: int = 0
    resamples: int = 1000
    controls: bool = True
    control_anchors: AnchorCount = CONTROL_ANCHORS
    curve: bool = True
    probe: ProbeKind | None = None
    discount: float | None = None
    chunk: int | None = None
    precision: Precision = "float32"
    max_episodes: int | None = None
    obs_keys: Sequence[str] | None = None
    action_alignment: Alignment | None = None
    reward_alignment: Alignment | None = None
    resets: Resets | None = None
    architecture_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.task, str | None):
            raise InputError(
                "task must be a name, or a function that makes a Gymnasium environment, not a "
                f"{type(self.task).__name__}."
            )
        check_at_least(0, resamples=self.resamples)
        check_at_least(1, horizon=self.horizon, stride=self.stride, chunk=self.chunk)
        check_control_anchors(self.control_anchors)
        check_choice("protocol", self.protocol, get_args(Protocol))
        check_choice("probe", self.probe, (None, *get_args(ProbeKind)))
        check_choice("precision", self.precision, get_args(Precision))
        if self.discount is not None and not 0 <= self.discount <= 1:
            raise InputError(f"--discount must lie between 0 and 1, not {self.discount}.")
        for name, value in self.architecture_options.items():
            if architecture_options()[name].is_number:
                check_at_least(1, **{name: value})
        self.selection()  # A selection checks its own fields.

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "Options":
        """Pick the options out of a command's arguments, which it passes as `locals()`."""
        names = {entry.name for entry in fields(cls)}
        given = {name: value for name, value in arguments.items() if name in names}
        if callable(factory := given.get("task")):
            name = getattr(factory, "__name__", "environment")
            given |= {"task": f"{GYMNASIUM}{name}()", "environment": factory}
        return cls(**given, playing=PlayOptions.from_arguments(arguments))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        """Make options from keywords among which the architectures' own are mixed in."""
        own = {name: keywords[name] for name in architecture_options() if name in keywords}
        return cls.from_arguments({**keywords, "architecture_options": own})

    def without_reading(self) -> "Options":
        """Give these options for a file of our own, whose keys and alignment are known."""
        return replace(
            self, obs_keys=None, action_alignment=None, reward_alignment=None, resets=None
        )

    def selection(self) -> Selection:
        """Give the options that say what to read from an episode file."""
        return Selection(
            task=self.task,
            max_episodes=self.max_episodes,
            seed=self.seed,
            obs_keys=self.obs_keys,
            action_alignment=self.action_alignment,
            reward_alignment=self.reward_alignment,
            resets=self.resets,
        )

    def files(self) -> list[Any]:
        """List the files that the architectures' options name."""
        given = self.architecture_options.items()
        return [value for name, value in given if architecture_options()[name].is_file]

    def plan_keywords(self) -> dict[str, Any]:
        """Give the options that `make_plan` takes."""
        return {
            "horizon": self.horizon,
            "stride": self.stride,
            "protocol": self.protocol,
            "seed": self.seed,
            "resamples": self.resamples,
            "controls": self.controls,
            "control_anchors": self.control_anchors,
            "curve": self.curve,
            "probe": self.probe,
            "chunk": self.chunk,
            "precision": self.precision,
        }

    def architecture_settings(self) -> dict[str, Any]:
        """Give every architecture's options, under their keys in a result's settings."""
        settings = {}
        for name, option in architecture_options().items():
            value = self.architecture_options.get(name, option.default)
            settings[name] = str(value) if option.is_file and value else value
        return settings

    def settings(self) -> dict[str, Any]:
        """Give every option under its key in a result's settings."""
        return {
            "task": self.task,
            **self.plan_keywords(),
            "discount": self.discount,
            "max_episodes": self.max_episodes,
            "obs_keys": list(self.obs_keys) if self.obs_keys else None,
            "action_alignment": self.action_alignment,
            "reward_alignment": self.reward_alignment,
            "resets": self.resets,
            **self.architecture_settings(),
        }

    def changed(self, *names: str) -> list[str]:
        """List those of these options that do not have their default."""
        values, defaults = self.settings(), Options().settings()
        values["chunk"] = None if self.chunk == USUAL_CHUNK else self.chunk  # Programs pass it.
        return [name for name in names if values[name] != defaults[name]]
