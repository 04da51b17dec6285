"""Name the regressions between two results: `python -m benchmarks.compare OLD.json NEW.json`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

# The peers' and the machine's own speed are context, not ours to regress.
_CONTEXT = (
    ".stock",
    ".baseline",
    ".loop",
    ".torch",
    ".ridge_cv",
    ".tuned_eager",
    ".tuned_compiled",
    "matrix_rate",
)


def regressions(old: dict[str, Any], new: dict[str, Any], tolerance: float) -> list[str]:
    """What has gone, no longer meets its target, or is worse by more than `tolerance`."""
    found = []
    for name, before in old["measurements"].items():
        if (after := new["measurements"].get(name)) is None:
            found.append(f"{name}: no longer measured")
            continue
        low, high = (after, before) if before["better"] == "higher" else (before, after)
        worse = high["value"] > low["value"] * (1 + tolerance) and not name.endswith(_CONTEXT)
        missed = before.get("met") and not after.get("met", True)
        if worse or missed:
            change = f"{before['value']:g} to {after['value']:g} {after['unit']}"
            found.append(
                f"{name}: {change}"
                + (f", missing its target of {after['target']}" if missed else "")
            )
    return found


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, metavar="JSON")
    parser.add_argument("--tolerance", type=float, default=0.15)
    args = parser.parse_args(argv)
    old, new = (json.loads(path.read_bytes()) for path in args.files)
    if (old["hardware"], old["smoke"]) != (new["hardware"], new["smoke"]):
        print("The runs differ in hardware or size, so only their ratios compare.", file=sys.stderr)
    found = regressions(old, new, args.tolerance)
    print("\n".join(found) or "No regressions.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
