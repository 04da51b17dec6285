"""`opf demo`: sweep the bundled checkpoints."""

from pathlib import Path
from typing import Any

from opf_jax.commands.explain import explain
from opf_jax.commands.sweep import sweep
from opf_jax.files.paths import StrPath
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json
from opf_jax.signatures import command

SAMPLE = Path(__file__).parents[1] / "sample"


@command
def demo(out: StrPath = "opf-demo", *, options: Options) -> Json:
    """Sweep eight small TD-MPC2 checkpoints of cheetah-run, with returns and regret, offline.

    Every fifth anchor is scored, which keeps the first run short. The best checkpoint is then
    explained, in `explain.html`.
    """
    shared: dict[str, Any] = {"out": out, "task": "cheetah-run", "stride": 5}
    results = sweep(
        SAMPLE / "models",
        SAMPLE / "episodes.npz",
        returns=SAMPLE / "returns.csv",
        bank=SAMPLE / "bank.npz",
        **shared,
    )
    explain(SAMPLE / "models" / results["best"], SAMPLE / "episodes.npz", **shared)
    return results
