"""Train sweeps, measure their real returns, and say how well each offline metric tracks them."""

import argparse
from pathlib import Path

from opf_jax.jobs.startup import configure

configure()  # JAX reads its settings on import, and is to keep its compiled code.

from benchmarks.tracking import stages, table  # noqa: E402
from benchmarks.tracking.tasks import TASKS  # noqa: E402
from opf_jax.files.writing import write_text  # noqa: E402
from opf_jax.results.store.to_json import Json, as_text, plain  # noqa: E402

SMOKE = stages.Design(
    widths=(16,),
    training_episodes=(2, 4, 8),
    training_steps=(100, 300),
    scored_episodes=16,
    real_episodes=4,
    plan_candidates=16,
    plan_iterations=1,
    bank_candidates=4,
)


def measure(root: Path, name: str, design: stages.Design) -> table.Measured:
    task, folder = TASKS[name], stages.folder_of(root, name, design)
    stages.train_checkpoints(folder, task, design)
    returns = stages.real_returns(folder, task, design)
    return table.Measured(design.runs, returns, stages.offline_scores(folder, task, design))


def main(argv: list[str] | None = None) -> Json:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoints, episodes and sweeps")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--smoke", action="store_true", help="at a size that only shows it works")
    parser.add_argument("--out", type=Path, help="the JSON file to write")
    args = parser.parse_args(argv)
    design = SMOKE if args.smoke else stages.Design()
    results = table.results_of({name: measure(args.folder, name, design) for name in args.tasks})
    held_out = [name for name in args.tasks if TASKS[name].is_held_out]
    report = plain({"format": 1, "design": design._asdict(), "held_out": held_out, **results})
    print(table.markdown(report))
    if args.out:
        write_text(args.out, as_text(report) + "\n")
    return report


if __name__ == "__main__":
    main()
