"""Choose a checkpoint's rows from a table of several seeds, runs, tasks or actors."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import pandas as pd

from opf_jax.data.returns.columns import EVALUATION, episode_numbers, named, words
from opf_jax.data.returns.rows import ReturnsQuery, Where
from opf_jax.errors import InputError, listed
from opf_jax.files.names import seed_in, without_suffix
from opf_jax.files.tables import Table

ALL = "*"
_SEED = re.compile(r"((run|train|training|random|config|cfg|args|model) )?seed")
_SERIES = re.compile(
    r"((run|task|algo|algorithm|method|agent|actor|policy|model|exp|experiment|variant|group|tag)"
    r"( (id|idx|name|type))?|name|env name|(eval )?(mode|split|phase|type)|(is )?(eval|train|test)"
    r"|deterministic|greedy|mpc|planner|use \w+)"
)
_ABOUT_AN_EPISODE = re.compile(
    r"\b(time|timestamp|date|datetime|success|done|terminated|truncated|termination|outcome|seed"
    r"|length|len|episode|ep|video)( (reason|path|file))?$|^(episode )?steps?$"
)
_COUNTS_EPISODES = re.compile(
    r"((eval|test) )?(env|worker|rank|process|trial|rep|repeat|repetition|rollout|traj|trajectory"
    r"|sample|game|goal|start|eval|test|ep|episode|idx|index|id|i|j|n)"
    r"( (id|idx|index|no|num|number))?"
)
IN_ANY_PATH = re.compile(r"/(model|policy|agent|actor|ckpt|checkpoint|run|log|eval|test|train)s?/")
_TRAINING = re.compile(r"train|rollout|expl|collect")


class Series(NamedTuple):
    """The rows of one run and actor, the checkpoints that they are for, and what chose them."""

    table: Table
    checkpoints: list[ReturnsQuery]
    where: Where

    def is_pooled(self) -> bool:
        """Return whether the user asked for a mean over several runs, seeds or actors."""
        return any(len(values) > 1 or ALL in values for values in self.where.values())

    def only(self, column: str, value: str, checkpoints: list[ReturnsQuery]) -> "Series":
        rows = self.table.rows(self.table.cells[column] == value)
        return Series(rows, checkpoints, {**self.where, column: [value]})


def _plain(value: str) -> str:
    """Spell a cell so that 1, 01, 1.0 and 1e0 are equal, and so are Eval and eval."""
    text = value.strip().casefold()
    is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?", text)
    return f"{Decimal(text).normalize():f}" if is_number else text


def keyed(table: Table, where: Where) -> Where:
    """Put the user's choice of rows under the columns' keys. A seed may have no column."""
    keys = {name: "".join(named(name, table.headers)[:1]) for name in where}
    for name, key in keys.items():
        if not key and name != "seed":
            raise InputError(
                f"{table.path}: it has no column {name}; --returns-where takes one of "
                f"{listed(list(table.headers.values()), 12)}."
            )
    return {keys[name] or name: values for name, values in where.items()}


def rows_where(table: Table, where: Where) -> Table:
    """Keep the rows that the user chose."""
    for key, values in where.items():
        if ALL in values:
            continue
        present = list(table.cells[key].unique())
        for value in values:
            if _plain(value) not in map(_plain, present):
                raise InputError(
                    f"{table.path}: no row has the {table.headers[key]} {value}; choose with "
                    f"--returns-where: {_options(table, key)}."
                )
        wanted = set(map(_plain, values))
        table = table.rows(table.cells[key].isin([x for x in present if _plain(x) in wanted]))
    return table


def _options(table: Table, key: str) -> str:
    choices = [f"{table.headers[key]}={value}" for value in table.cells[key].unique()]
    return listed(list(map(shlex.quote, choices)), 12)


def seeds_of_rows(table: Table, title: str) -> pd.Series | None:
    """Read each row's seed from a column, or from the name of its run, file or returns."""
    for key, header in table.headers.items():
        if _SEED.fullmatch(words(header)) and (table.cells[key] != "").any():
            return table.cells[key].map(lambda cell: seed_in(cell) or _plain(cell))
    for key, header in table.headers.items():
        if _SERIES.fullmatch(words(header)) and all(map(seed_in, table.cells[key].unique())):
            return table.cells[key].map(seed_in)
    seed = seed_in(f"{table.path.absolute()} {title}")
    return None if seed is None else pd.Series(seed, table.cells.index)


def _seed_of(checkpoint: ReturnsQuery) -> str | None:
    return seed_in(checkpoint.location or checkpoint.name)


def _own_seeds(
    checkpoints: Sequence[ReturnsQuery], present: Sequence[str]
) -> dict[ReturnsQuery, str | None]:
    """Read the seeds in the paths. TD-MPC2's folders 1/ and 2/ count if the log has those seeds."""
    named = {checkpoint: _seed_of(checkpoint) for checkpoint in checkpoints}
    folders = {x: re.search(r"(?:^|/)s?(\d+)/", x.name) for x in checkpoints}
    numbered = {x: match and _plain(match[1]) for x, match in folders.items()}
    are_seeds = len(set(numbered.values())) > 1 and set(numbered.values()) <= set(present)
    return numbered if are_seeds and not any(named.values()) else named


def by_seed(whole: Series, seeds: pd.Series | None) -> list[Series]:
    """Give each checkpoint the rows of its own seed, or none. The user may say which that is."""
    table, checkpoints, where = whole
    chosen = [seed_in(seed) or _plain(seed) for seed in where.get("seed", ())]
    if seeds is None:
        if chosen:
            raise InputError(f"{table.path}: it has no column `seed`; drop --returns-seed.")
        return [whole]
    whole = whole._replace(table=table._replace(cells=table.cells.assign(seed=seeds)))
    if len(chosen) > 1 or ALL in chosen:
        return [whole._replace(table=whole.table.rows(seeds.isin(chosen) | (ALL in chosen)))]
    present = list(seeds.unique())
    own = _own_seeds(checkpoints, present)
    if chosen and chosen[0] not in own.values():  # The user overrules the paths.
        own = dict.fromkeys(own, chosen[0])
    groups: dict[str, list[ReturnsQuery]] = {}
    for checkpoint, seed in own.items():
        if seed is None and len(chosen or present) == 1:
            seed = (chosen or present)[0]
        if seed in present and seed in (chosen or present):
            groups.setdefault(str(seed), []).append(checkpoint)
    return [whole.only("seed", seed, members) for seed, members in groups.items()]


def seed_refusal(table: Table, seeds: pd.Series, checkpoint: ReturnsQuery) -> InputError:
    present, own = list(seeds.unique()), _seed_of(checkpoint)
    if len(present) == 1 and own not in (None, *present):
        return InputError(
            f"{table.path}: it is of seed {present[0]}, and {checkpoint.name} of seed {own}. If "
            f"these are its returns all the same, add --returns-seed {present[0]}."
        )
    return InputError(
        f"{table.path}: it has the seeds {listed(present)}; say with --returns-seed which of them "
        f"{checkpoint.name} is from."
    )


def _is_about_episodes(table: Table, key: str, steps: pd.Series) -> bool:
    """Return whether a column describes single episodes, or the rows are numbered as such."""
    numbers = episode_numbers(table)
    are_numbered = (
        numbers is not None and not pd.concat([steps, numbers], axis=1).duplicated().any()
    )
    return are_numbered or bool(_ABOUT_AN_EPISODE.search(words(table.headers[key])))


def is_a_setting(table: Table, key: str, steps: pd.Series) -> bool:
    """Return whether the same few numbers recur at step after step, as horizons or rates do."""
    cells = table.cells[key]
    has_all = cells.groupby(steps).nunique() == cells.nunique()
    if cells.nunique() < 2 or has_all.sum() < 2 or _is_about_episodes(table, key, steps):
        return False
    if not table.is_numeric(key) or _COUNTS_EPISODES.fullmatch(words(table.headers[key])):
        return False
    # An outcome, such as a count of falls, has other shares of the rows at each step.
    is_planned = (cells.groupby([cells, steps]).size().groupby(level=0).nunique() == 1).all()
    is_count = (pd.to_numeric(cells.drop_duplicates(), "coerce").sort_values().diff() == 1).any()
    return bool(is_planned or (has_all.all() and not is_count))


def _tells_apart(table: Table, key: str, steps: pd.Series) -> bool:
    """Return whether a column sorts the rows into series that run side by side."""
    cells = table.cells[key]
    if _SERIES.fullmatch(words(table.headers[key])) or _evaluation(cells):
        spans = steps.groupby(cells).agg(["min", "max"]).sort_values("min")
        return bool((spans["min"] <= spans["max"].cummax().shift()).any())
    if cells.groupby(steps).nunique().max() < 2 or _is_about_episodes(table, key, steps):
        return False
    if table.is_numeric(key):
        return is_a_setting(table, key, steps)
    return not (steps.nunique() > 1 and cells.is_unique)  # Each episode may have its own ID.


def _evaluation(cells: pd.Series) -> str | None:
    """Return the value that marks evaluations, if all the others mark training."""
    values = cells.unique()
    others = (value for value in values if not _TRAINING.search(value.casefold()))
    first, second = next(others, ""), next(others, None)
    is_evident = len(values) > 1 and second is None and EVALUATION.search(words(first))
    return first if is_evident else None


def _spelled(path: str) -> str:
    """Spell a path as /a_b/c/, with each setting of a Hydra folder such as task=a,b=1 as a part."""
    parts = (re.findall(r"[^\W_]+", part) for part in re.split(r"[/\\,=]", path.casefold()))
    return f"/{'/'.join(map('_'.join, parts))}/"


def _named_by(checkpoint: ReturnsQuery, values: Sequence[str], anywhere: bool) -> str | None:
    """Find the value that a checkpoint's name has as a folder; or `anywhere` in its path."""
    name = _spelled(without_suffix(checkpoint.name))
    places = {}
    for value in values:
        part = _spelled(value)
        if not part.strip("/") or (anywhere and IN_ANY_PATH.fullmatch(part)):
            continue
        if not anywhere or part.strip("/").isdecimal():  # Numbers turn up in any path.
            places[value] = (name[:-1].rfind(part), len(part))
        elif part.replace("/", "_") in name.replace("/", "_"):
            places[value] = (1 << 30, len(part))
        else:
            places[value] = (_spelled(checkpoint.location or "").rfind(part), len(part))
    nearest = max(places, key=places.__getitem__, default=None)
    return nearest if nearest is not None and places[nearest][0] >= 0 else None


def _by_path(series: Series, key: str, anywhere: bool) -> list[Series]:
    values = list(series.table.cells[key].unique())
    groups: dict[str, list[ReturnsQuery]] = {}
    for checkpoint in series.checkpoints:
        if (value := _named_by(checkpoint, values, anywhere)) is not None:
            groups.setdefault(value, []).append(checkpoint)
    return [series.only(key, value, members) for value, members in groups.items()]


def of_named_runs(table: Table, checkpoints: Sequence[ReturnsQuery]) -> Table:
    """Keep the rows of the runs that the checkpoints' paths name, and of those runs' subfolders."""
    if "run" not in table.cells:
        return table
    values = list(table.cells["run"].unique())
    own = {_named_by(checkpoint, values, anywhere=True) for checkpoint in checkpoints}
    if None in own:
        return table
    return table.rows((table.cells["run"] + "/").str.startswith(tuple(f"{run}/" for run in own)))


def by_folder(whole: Series) -> list[Series]:
    """Split the rows by a column such as `run`, if the checkpoints lie in folders of its values."""
    for key, header in whole.table.headers.items():
        if key in whole.where or not _SERIES.fullmatch(words(header)):
            continue
        parts = _by_path(whole, key, anywhere=False)
        if parts and not _evaluation(whole.table.cells[key]):
            return [series for part in parts for series in by_folder(part)]
    return [whole]


def split(
    series: Series, steps: pd.Series, measured: Sequence[str], settings: Collection[str] = ()
) -> Iterator[Series]:
    """Split rows until those of one step are episodes.

    The `measured` columns never tell rows apart, and the `settings` do if they vary.
    """
    table = series.table
    steps = steps[table.cells.index]
    keys = [key for key in table.headers if key not in (*series.where, *measured, "seed")]
    varied = [key for key in keys if table.cells[key].nunique() > 1]
    labels = [key for key in varied if key in settings or _tells_apart(table, key, steps)]

    def evident() -> Iterator[list[Series]]:
        for key in labels:
            if value := _evaluation(table.cells[key]):
                yield [series.only(key, value, series.checkpoints)]
        for key in labels:
            yield _by_path(series, key, anywhere=True)

    if parts := next(filter(None, evident()), None):
        for part in parts:
            yield from split(part, steps, measured, settings)
    elif labels:
        header = table.headers[labels[0]]
        every = shlex.quote(f"{header}={ALL}")
        raise InputError(
            f"{table.path}: its column {header} tells rows apart, so they are not one checkpoint's "
            f"episodes; choose with --returns-where: {_options(table, labels[0])}. If they are "
            f"episodes after all, add --returns-where {every}."
        )
    else:
        yield series
