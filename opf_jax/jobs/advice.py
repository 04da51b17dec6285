"""Tell a user who faces a long wait which options would shorten it."""

from opf_jax.data.recording import Recording
from opf_jax.errors import joined
from opf_jax.models.frames import images_in
from opf_jax.models.precision import gains_from
from opf_jax.options import Options, rows_of
from opf_jax.results.records.metrics import METRICS

# What to type for less work, by the option's keyword.
_SHORTER = {
    "screen": "--screen",
    "stride": "--stride 5",
    "max_episodes": "--max-episodes 20",
    "controls": "--no-controls",
    "precision": "--precision bfloat16",
    "planner": "--no-planner",
    "plan_candidates": "--plan-candidates 64",
    "plan_iterations": "--plan-iterations 2",
    "num_episodes": "a lower --num-episodes",
    "steps": "a lower --steps",
    "shadows": "--no-shadows",
    "starts": "a lower --starts",
    "candidates": "a lower --candidates",
}
_MANY_EPISODES = 30  # Of fewer, a subset of 20 would save little.


def advice_on(options: Options, **helps: bool) -> str:
    """Advise the command's options that help. One that the user has set can only be lowered."""
    followed = {name for name in options.changed(*helps) if _SHORTER[name].startswith("--")}
    usable = rows_of(options.command).keys() - followed
    phrases = [_SHORTER[name] for name in helps if helps[name] and name in usable]
    choices = joined(phrases, "or")
    return f"To shorten it, use {choices}." if choices else ""


def bfloat16_helps(options: Options) -> bool:
    """Say whether it is sure to be faster. A user's model may be in Torch, which ignores it."""
    return options.model is None and gains_from("bfloat16")


def scoring_advice(options: Options, recording: Recording, *, can_screen: bool = False) -> str:
    """Advise on a long score or export. Images take most of the time, whatever the anchors."""
    episodes = recording.episodes
    has_images = bool(images_in((episodes.obs, episodes.pixels)))
    return advice_on(
        options,
        screen=can_screen,
        stride=not has_images,
        max_episodes=options.episodes is not None and len(recording.numbers) >= _MANY_EPISODES,
        controls=not has_images and "controls" not in METRICS[options.metric].needs,
        precision=bfloat16_helps(options),
    )
