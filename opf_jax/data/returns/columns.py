"""Tell which columns of a table hold the checkpoints, the returns and their errors."""

import re

from opf_jax.errors import InputError, listed
from opf_jax.files.tables import Table, column_key

NAMES = ("name", "checkpoint", "ckpt", "model", "file", "path")
STEPS = (
    *("env_step", "env_steps", "global_step", "trainer/global_step", "step", "steps", "_step"),
    *("timestep", "timesteps", "total_timesteps", "time/total_timesteps", "total_steps"),
    *("frame", "frames", "epoch", "iteration", "iter", "update"),
)
EPISODES = ("episode", "ep", "episode_idx", "episode_id", "episode_index", "eval_episode")
_RETURN = re.compile(r"return|reward|score|ep_rew|^value$")
_ABOUT_RETURN = re.compile(
    r"(^|[_/ ])(std|sd|se|sem|stderr|err|error|var|min|max|loss|length|len|low|high|step)($|[_/ ])"
)
_ERRORS = ("se", "sem", "stderr", "std_err", "standard_error")


def is_header(keys: set[str]) -> bool:
    return len(keys - {""}) > 1 and bool(keys & {*NAMES, *STEPS})


def return_column(table: Table, chosen: str | None) -> str:
    """Find the column of returns, unless one is `chosen`. Evaluation comes before training."""
    columns = [key for key in table.cells if key not in (*NAMES, *STEPS, *EPISODES, "seed")]
    if chosen is not None:
        key = column_key(chosen)
        # W&B puts the run's name before each column's name.
        of_runs = [column for column in columns if column.endswith(f"_-_{key}")]
        found = [key] if key in columns else of_runs
    elif "return" in columns:
        return "return"
    else:
        bare_names = {key: key.rpartition("_-_")[2] for key in columns}
        found = [key for key, name in bare_names.items() if _RETURN.search(name)]
        found = [key for key in found if not _ABOUT_RETURN.search(bare_names[key])]
        found = [key for key in found if re.search("eval|test", bare_names[key])] or found
    if len(found) == 1:
        return found[0]
    cause = "several columns could hold the returns" if found else f"it has no {chosen or 'return'}"
    choices = [table.headers[key] for key in found or columns]
    raise InputError(
        f"{table.path}: {cause}; name one with --returns-column: {listed(choices, 12)}."
    )


def error_column(table: Table, returns: str) -> str | None:
    """Find the standard errors of the returns, if the table has them."""
    stem = returns.removesuffix("_mean")
    names = [*(f"{stem}_{suffix}" for suffix in (*_ERRORS, "error")), *_ERRORS]
    return next((name for name in names if name in table.cells and table.is_numeric(name)), None)
