"""`opf demo`: a sweep of the bundled checkpoints."""

from pathlib import Path

from opf_jax.commands.sweep import sweep
from opf_jax.formats.files import StrPath
from opf_jax.formats.results import Json

SAMPLE = Path(__file__).parents[1] / "sample"


def demo(out: StrPath = "opf-demo") -> Json:
    """Sweep eight small TD-MPC2 checkpoints of cheetah-run, with returns and regret, offline.

    Every fifth anchor is scored, which keeps the first run short.
    """
    returns, bank = SAMPLE / "returns.csv", SAMPLE / "bank.npz"
    return sweep(
        SAMPLE / "models", SAMPLE / "episodes.npz", out=out, returns=returns, bank=bank, stride=5
    )
