"""Run the benchmarks and write them as JSON: `python -m benchmarks.run`."""

import argparse
import compileall
import importlib.metadata
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers share the GPU

import jax

from benchmarks import (
    against_peers,
    dreamer,
    explaining,
    first_runs,
    in_training,
    offline_play,
    planning,
    recurrent,
    scaling,
    sweeps,
    throughput,
    wide,
)
from benchmarks.harness import Bench, Measurements
from opf_jax.files.writing import write_text
from opf_jax.results.store.to_json import as_text

CASES = {
    case.__name__: case
    for case in (
        first_runs.first_score,
        first_runs.torch_score,
        first_runs.demo,
        first_runs.many_episodes,
        explaining.explain,
        sweeps.each_checkpoint,
        sweeps.each_against_baseline,
        sweeps.host_work,
        sweeps.whole_sweep,
        sweeps.screened_sweep,
        sweeps.rerun,
        against_peers.many_resamples,
        against_peers.bootstrap,
        against_peers.ridge,
        recurrent.recurrent,
        in_training.in_training,
        in_training.log_against_baseline,
        throughput.profile,
        throughput.sizes,
        throughput.lewm_encoder,
        dreamer.dreamer,
        wide.wide_latents,
        planning.planner,
        offline_play.play_offline,
        scaling.scaling,
        scaling.precision,
    )
}
# A borrowed GPU is there for minutes, so a visit runs the cases that matter most, in this order.
VISIT = ["first_score", "whole_sweep", "each_checkpoint", "torch_score", "dreamer", "planner"]
VISIT_SECONDS = 480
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


def _print(found: Measurements, with_targets: bool) -> None:
    for name, entry in found.items():
        line = f"{name:48}{entry['value']:>10g} {entry['unit']}"
        if with_targets and "met" in entry:
            line += f"  target {entry['target']:.3g}: {'met' if entry['met'] else 'MISSED'}"
        print(line, flush=True)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), help="run just these cases")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--visit", action="store_true", help="the main cases, in eight minutes")
    parser.add_argument("--out", type=Path, help="default for a whole run: results/DEVICE.json")
    parser.add_argument("--baseline", type=Path, help="a checkout to compare whole commands with")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> int:
    args = _parse(argv)
    about, measurements = provenance(), Measurements()
    kind = re.sub(r"\W+", "-", about["hardware"]["device"].lower())
    is_whole = not args.only and not args.smoke
    out = args.out or (HERE / "results" / f"{kind}.json" if is_whole else None)
    if args.visit:
        signal.signal(signal.SIGALRM, lambda *_: sys.exit("The visit's time is up."))
        signal.alarm(VISIT_SECONDS)
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        baseline = args.baseline and args.baseline.resolve()
        rounds = 1 if args.smoke or args.visit else 3
        bench = Bench(Path(scratch), args.smoke, baseline, rounds)
        for checkout in bench.checkouts.values():  # An installed package has its bytecode too.
            compileall.compile_dir(checkout / "opf_jax", quiet=1)
        for name in args.only or (VISIT if args.visit else CASES):
            try:
                found = CASES[name](bench)
            except Exception:  # The other cases are still worth their time on the machine.
                traceback.print_exc()
                failed.append(name)
                continue
            _print(found, with_targets=not args.smoke)
            measurements |= found
            if out:  # Each case is saved as it ends, so that an interrupted run loses little.
                results = {"format": 1, **about, "smoke": args.smoke, "measurements": measurements}
                write_text(out, as_text(results) + "\n")
    if failed:
        print(f"These cases failed: {', '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
