from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import values


def curve(tag="opf/full_f"):
    """The steps and values as TensorBoard's own reader gives them."""
    events = EventAccumulator("out/tensorboard").Reload().Scalars(tag)
    return [(event.step, event.value) for event in events]


def scores(results):
    return {row["name"]: values(row)["full_f"] for row in results["checkpoints"]}


def kept():
    return sorted(path.name for path in Path("out/kept").iterdir())


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
