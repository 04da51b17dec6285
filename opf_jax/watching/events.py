"""Write a watch's scores as TensorBoard's events."""

import io
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from opf_jax.results.store.to_json import Json
from opf_jax.watching.history import History

FOLDER = "tensorboard"


def _scalars_of(metrics: Json, ranking_metric: str) -> dict[str, float]:
    """Name each finite metric of a score's JSON, and the ends of the ranking metric's interval."""
    scalars = {name: estimate["value"] for name, estimate in metrics.items()}
    low, high = metrics.get(ranking_metric, {}).get("ci") or (None, None)
    scalars |= {f"{ranking_metric}_low": low, f"{ranking_metric}_high": high}
    return {f"opf/{name}": value for name, value in scalars.items() if value is not None}


class Events:
    """The event files of a watch. A write that is cut short is the last one to its file."""

    def __init__(self, out: Path) -> None:
        self._folder = out / FOLDER
        self._file: Path | None = None
        self._times = {  # A save is known by the wall time of its event.
            Event.FromString(record).wall_time
            for file in self._folder.glob("*.tfevents.*.opf")
            for record in RawEventFileLoader(str(file)).Load()
        }

    def catch_up(self, history: History, metric: str, *, is_last: bool = False) -> None:
        """Add the saves that have no event. If none has a step, the events count the saves."""
        steps = history.steps()
        has_steps = any(step is not None for step in steps.values())
        for entry in history.entries:
            step = steps[entry.number]
            may_get_a_step = entry.name == entry.found_as and len(steps) == 1 and not is_last
            if entry.time in self._times or (step is None and (has_steps or may_get_a_step)):
                continue
            scalars = _scalars_of(history.result_of(entry).json["metrics"], metric)
            self._add(entry.time, entry.number if step is None else step, scalars)

    def _add(self, wall_time: float, step: int, scalars: Mapping[str, float]) -> None:
        file, self._file = self._file, None
        records = io.BytesIO()
        writer = RecordWriter(records)
        if file is None or not file.exists():
            self._folder.mkdir(exist_ok=True)
            file = self._folder / f"events.out.tfevents.{time.time():.6f}.opf"
            first = Event(wall_time=time.time(), file_version="brain.Event:2")
            writer.write(first.SerializeToString())
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        event = Event(wall_time=wall_time, step=step, summary=Summary(value=values))
        writer.write(event.SerializeToString())
        try:
            with file.open("ab") as stream:
                stream.write(records.getvalue())
        except OSError:
            if file.exists() and not file.stat().st_size:  # A night of tries would leave thousands.
                file.unlink()
            raise
        self._file = file
        self._times.add(wall_time)
