"""Run the benchmarks and write them as JSON: `python -m benchmarks.run`."""

import argparse
import importlib.metadata
import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers share the GPU

import jax

from benchmarks import (
    against_peers,
    dreamer,
    in_training,
    planning,
    recurrent,
    scaling,
    sweeps,
    throughput,
)
from benchmarks.harness import Bench, Measurements
from opf_jax.files.writing import write_text
from opf_jax.results.to_json import as_text

CASES = {
    case.__name__: case
    for case in (
        sweeps.each_checkpoint,
        sweeps.whole_sweep,
        sweeps.start_up,
        against_peers.many_resamples,
        against_peers.bootstrap,
        against_peers.ridge,
        recurrent.recurrent,
        in_training.in_training,
        throughput.profile,
        throughput.sizes,
        throughput.lewm_encoder,
        dreamer.dreamer,
        planning.planner,
        scaling.scaling,
        scaling.precision,
    )
}
HERE = Path(__file__).parent


def provenance() -> dict[str, Any]:
    """The hardware, the versions and the commit."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    device = jax.devices()[0]
    commit = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=HERE, capture_output=True, text=True
    )
    packages = ("jax", "jaxlib", "flax", "numpy", "torch", "scikit-learn")
    return {
        "hardware": {
            "backend": device.platform,
            "device": device.device_kind,
            "processor": named[1] if named else platform.processor(),
            "cores": os.cpu_count(),
        },
        "versions": {"python": platform.python_version()}
        | {x: importlib.metadata.version(x) for x in packages},
        "commit": commit.stdout.strip() or None,
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--out", type=Path, help="default for a whole run: results/DEVICE.json")
    parser.add_argument("--baseline", type=Path, help="a checkout to compare the start-up with")
    args = parser.parse_args(argv)
    about, measurements = provenance(), Measurements()
    kind = re.sub(r"\W+", "-", about["hardware"]["device"].lower())
    whole = args.only == list(CASES) and not args.smoke
    out = args.out or (HERE / "results" / f"{kind}.json" if whole else None)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            found = CASES[name](Bench(Path(scratch), args.smoke, args.baseline))
            for key, entry in found.items():
                target = (
                    f"  target {entry['target']}: {'met' if entry['met'] else 'MISSED'}"
                    if "met" in entry
                    else ""
                )
                print(
                    f"{key:42}{entry['value']:>10g} {entry['unit']}{target * (not args.smoke)}",
                    flush=True,
                )
            measurements |= found
            if out:  # Each case is saved as it ends, so that an interrupted run loses little.
                results = {"format": 1, **about, "smoke": args.smoke, "measurements": measurements}
                write_text(out, as_text(results) + "\n")


if __name__ == "__main__":
    main()
