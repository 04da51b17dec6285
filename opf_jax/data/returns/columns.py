"""Tell which column or tag of a table holds the returns, and which their errors and lengths."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from opf_jax.data.returns.rows import Choices
from opf_jax.errors import InputError, listed
from opf_jax.files.tables import Table, column_key

NAMES = ("name", "checkpoint", "ckpt", "model", "file", "path")
STEPS = (
    *("env_step", "env_steps", "global_step", "trainer/global_step", "step", "steps", "_step"),
    *("timestep", "timesteps", "total_timesteps", "time/total_timesteps", "total_steps"),
    *("frame", "frames", "epoch", "iteration", "iter", "update"),
)
EPISODES = ("episode", "ep", "episode_idx", "episode_id", "episode_index", "eval_episode")
# As in episode_length, episode/length and rollout/ep_len_mean.
LENGTH = re.compile(r"(.*[/_])?(ep(isode|isodic)?[/_]len(gth)?s?|^length)(_mean)?")
EVALUATION = re.compile(r"eval|\btest")
_RETURN = re.compile(r"return|reward|score|\bep re[wt]\b")
_ABOUT_RETURN = re.compile(
    r"\b(std|stddev|sd|se|sem|stderr|err|errors?|var|min|max|loss|losses|length|len|low|high|step"
    r"|mse|rmse|mae|nll|l1|l2|r2|corr|acc|accuracy|rate|scale|grad|mag|entropy|pred|prediction"
    r"|predicted|imag|imagined|head)\b"
)
# Another word after `reward` may make it a metric of a reward model, as in reward_huber.
_PLAIN_REWARD = re.compile(r"rewards?( (mean|avg|average|sum|total|eval|test|train|\d+))*$")
_QUALIFIED = re.compile(
    r"\b(best|running|target|intrinsic|cost|discounted|random|expert|oracle|baseline)"
    r"( (eval|test|episode|episodic|ep|mean|avg|policy))* (return|reward|score)|\bbest$"
)
_OF_EPISODES = re.compile(r"return|episod|\bep\b")
_TAG_HEADER = re.compile(r"tags?|metrics?( name)?|key|variable|scalar|quantity|series")
_VALUE_HEADER = re.compile(r"((metric|scalar|simple) )?values?|val|y")
_ERRORS = ("se", "sem", "stderr", "std_err", "standard_error")


class Returns(NamedTuple):
    """Where the returns are: the rows that may hold some, their column, and any tag's name.

    The `others` are the headers or tags that speak of returns or rewards too.
    """

    table: Table
    column: str
    tag: str | None = None
    others: Sequence[str] = ()

    @property
    def title(self) -> str:
        return self.tag or self.table.headers[self.column]


def words(header: str) -> str:
    """Spell a header as plain words, without the run's name that W&B puts before it."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.split(" - |_-_", header)[-1])
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_header(keys: set[str]) -> bool:
    return len(keys - {""}) > 1 and bool(keys & {*NAMES, *STEPS})


def is_value(header: str) -> bool:
    """Return whether a header says nothing about what its numbers are."""
    return bool(_VALUE_HEADER.fullmatch(words(header)))


def _may_be_return(header: str) -> bool:
    return bool(_RETURN.search(words(header))) and not _ABOUT_RETURN.search(words(header))


def is_return(header: str) -> bool:
    """Return whether a header or a tag plainly names a return."""
    text = words(header)
    is_plain = "reward" not in text or _PLAIN_REWARD.search(text) or _OF_EPISODES.search(text)
    return _may_be_return(header) and bool(is_plain)


def _last_step(table: Table, rows: pd.Series) -> float:
    column = next((key for key in STEPS if key in table.cells), None)
    return table.parsed(column)[rows].max() if column else 0


def _likeliest(names: Sequence[str], last_step: Callable[[str], float]) -> list[str]:
    """Narrow headers or tags down to the return. More than one is left if none is evident."""
    possible = list(filter(_may_be_return, names))
    # SheepRL and CleanRL log one closing test, at the steps 0, 1, 2 and so on.
    ends = pd.Series({name: last_step(name) for name in possible}, dtype=float)
    possible = [name for name in possible if ends[name] >= ends.max() / 100] or possible
    evaluations = [name for name in possible if EVALUATION.search(words(name))]
    if evaluations and not any(map(is_return, evaluations)):
        return possible
    found = evaluations or possible
    found = list(filter(is_return, found)) or found
    of_episodes = [name for name in found if _OF_EPISODES.search(words(name))]
    others_are_rewards = all("reward" in words(name) for name in found if name not in of_episodes)
    found = of_episodes if of_episodes and others_are_rewards else found
    return possible if all(_QUALIFIED.search(words(name)) for name in found) else found


def _alike(taken: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if name != taken and _RETURN.search(words(name))]


def named(chosen: str, headers: Mapping[str, str]) -> list[str]:
    """Find the keys of the headers that a user's name for a column means."""
    key = column_key(chosen)
    rules = (
        lambda header: header == chosen,
        lambda header: column_key(header) == key,
        lambda header: column_key(header).endswith(f"_-_{key}"),  # W&B's run comes first.
    )
    found = ([own for own, header in headers.items() if rule(header)] for rule in rules)
    return next(filter(None, found), [])


def _refusal(
    table: Table, kind: str, chosen: str | None, found: Sequence[str], present: Sequence[str]
) -> InputError:
    cause = f"several {kind} could hold the returns" if found else f"it has no {chosen or 'return'}"
    if not found and not present:
        return InputError(f"{table.path}: {cause}, and no other column of numbers.")
    choices = sorted(found or present, key=lambda name: not _RETURN.search(words(name)))
    return InputError(
        f"{table.path}: {cause}; name one with --returns-column: {listed(choices, 12)}."
    )


def _tags(table: Table, skipped: Collection[str], chosen: str | None) -> str | None:
    """Find the column that says what each row's value is, as in `step,tag,value`."""
    keys = [key for key in table.cells if key not in (*skipped, *STEPS)]
    for key in keys:
        if _TAG_HEADER.fullmatch(words(table.headers[key])):
            return key
    for key in keys:
        if any(is_return(tag) or tag == chosen for tag in table.cells[key].unique()):
            return key
    return None


def _of_tag(table: Table, column: str, tags: str, choices: Choices) -> Returns:
    present = list(table.cells[tags].unique())
    if choices.column is not None:
        found = named(choices.column, {tag: tag for tag in present})
    elif len(present) == 1 and (tags in choices.where or "loss" not in words(present[0])):
        found = present
    else:
        found = _likeliest(present, lambda tag: _last_step(table, table.cells[tags] == tag))
    if len(found) != 1:
        raise _refusal(table, "tags", choices.column, found, present)
    return Returns(
        table.rows(table.cells[tags] == found[0]), column, found[0], _alike(found[0], present)
    )


def find_returns(table: Table, choices: Choices, names: str | None) -> Returns:
    """Find the returns' column or tag. `names` is the column of the checkpoints, if any."""
    skipped = (*NAMES, *STEPS, *EPISODES, "seed", names)
    headers = {key: header for key, header in table.headers.items() if key not in skipped}
    keys = {header: key for key, header in headers.items()}
    values = [key for key, header in headers.items() if is_value(header)]
    if choices.column is not None:
        found = named(choices.column, headers)
    elif "return" in headers:
        found = ["return"]
    else:
        likeliest = _likeliest(list(keys), lambda x: _last_step(table, table.cells[keys[x]] != ""))
        found = [keys[header] for header in likeliest]
    if set(found) <= set(values):
        tags = _tags(table, [*values, names or ""], choices.column)
        numeric = (key for key in headers if "time" not in key and table.is_numeric(key))
        if tags and len(held_in := found or values or list(numeric)) == 1:
            tag = None if found else choices.column
            return _of_tag(table, held_in[0], tags, choices._replace(column=tag))
        found = found if choices.column else values
    if len(found) == 1:
        return Returns(table, found[0], others=_alike(headers[found[0]], keys))
    several = [headers[key] for key in found]
    present = [header for key, header in headers.items() if table.is_numeric(key)]
    raise _refusal(table, "columns", choices.column, several, present)


def error_column(table: Table, returns: str) -> str | None:
    """Find the standard errors of the returns, if the table has them."""
    stem = returns.removesuffix("_mean")
    names = [*(f"{stem}_{suffix}" for suffix in (*_ERRORS, "error")), *_ERRORS]
    return next((name for name in names if name in table.cells and table.is_numeric(name)), None)


def episode_lengths(table: Table) -> pd.Series:
    """Read the episodes' lengths from a column or a tag, if the table has them."""
    if column := next(filter(LENGTH.fullmatch, table.cells), None):
        return table.parsed(column).dropna()
    if {"tag", "value"} <= set(table.cells):
        of_lengths = table.cells["tag"].str.fullmatch(LENGTH.pattern, case=False)
        return table.parsed("value")[of_lengths].dropna()
    return pd.Series(dtype=float)


def episode_numbers(table: Table) -> pd.Series | None:
    return next((table.cells[key] for key in EPISODES if key in table.cells), None)
