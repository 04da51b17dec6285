"""An adapter: a user's model, with the way in which its checkpoints are loaded."""

import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, cast

from opf_jax.errors import InputError
from opf_jax.files.digests import file_digest
from opf_jax.files.paths import StrPath, existing_file, is_path
from opf_jax.models.model import AnyModel, Functional
from opf_jax.users_code import faults_of

Load = Callable[[Path], Any]
ModelArgument = AnyModel | StrPath


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """What an adapter file defines, or what was passed in its place.

    Attributes:
        file: The adapter file, or None for Python objects.
        digest: The digest of that file, unless Python objects were added to it.
        load: A function from a checkpoint's path to the first argument of the model's functions.
        functionals: The user's own functionals.
        discount: The model's own discount.
        action_range: The lowest and the highest action that the model takes.
        pattern: A glob of the names that are checkpoints in a folder.
        frame_size: The side at which frames are rendered for the model.
        from_simulator: A function from a simulator's observation and frame to the model's own.
    """

    model: AnyModel
    file: Path | None = None
    digest: str | None = None
    load: Load | None = None
    functionals: tuple[Functional, ...] = ()
    discount: float | None = None
    action_range: Sequence[float] | None = None
    pattern: str | None = None
    frame_size: int | None = None
    from_simulator: Callable[[Any, Any], Any] | None = None

    @property
    def name(self) -> str:
        return self.file.name if self.file else "model"

    def __post_init__(self) -> None:
        self._require("model", self.model, AnyModel, "an opf.WorldModel or opf.TorchWorldModel")
        if self.load is not None and not callable(self.load):
            self._require("load", self.load, type(None), "a function of a checkpoint's path")
        if self.from_simulator is not None and not callable(self.from_simulator):
            expected = "a function of an observation and a frame"
            self._require("from_simulator", self.from_simulator, type(None), expected)
        for functional in self.functionals:
            self._require("each of the functionals", functional, Functional, "an opf.Functional")
        self._require("discount", self.discount, int | float | None, "a number")
        ends = self.action_range
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not is_pair or not all(isinstance(end, Real) for end in ends or ()):
            self._require("action_range", ends, type(None), "two numbers, such as (-1, 1)")
        self._require("pattern", self.pattern, str | None, 'a glob, such as "step_*"')
        self._require("frame_size", self.frame_size, int | None, "a whole number")

    def _require(self, name: str, value: Any, kind: Any, expected: str) -> None:
        if not isinstance(value, kind):
            raise InputError(f"{self.name}: {name} must be {expected}, not {value!r:.100}.")


def _as_tuple(functionals: Any) -> tuple[Any, ...]:
    return tuple(functionals) if isinstance(functionals, list | tuple) else (functionals,)


def _run(file: Path) -> Adapter:
    """Run an adapter file. As with a script, it can import the modules that lie beside it."""
    sys.path.insert(0, str(file.resolve().parent))
    digest = file_digest(file)
    with faults_of(file, "running it"):
        names = runpy.run_path(str(file), run_name="opf_adapter")
    if "model" not in names:
        raise InputError(
            f"{file}: it defines no `model`. Add model = opf.WorldModel(encode=..., step=...), or "
            "an opf.TorchWorldModel."
        )
    return Adapter(
        file=file,
        digest=digest,
        model=names["model"],
        load=names.get("load"),
        functionals=_as_tuple(names.get("functionals", ())),
        discount=names.get("discount"),
        action_range=names.get("action_range"),
        pattern=names.get("pattern"),
        frame_size=names.get("frame_size"),
        from_simulator=names.get("from_simulator"),
    )


def open_adapter(
    model: ModelArgument, load: Load | None, functionals: Sequence[Functional]
) -> Adapter:
    """Make the adapter of a file or of Python objects. `load` replaces the file's."""
    functionals = _as_tuple(functionals)
    if not is_path(model):
        return Adapter(model=cast(AnyModel, model), load=load, functionals=functionals)
    adapter = _run(existing_file(model).absolute())
    if load is None and not functionals:
        return adapter
    return replace(
        adapter,
        load=load or adapter.load,
        functionals=(*adapter.functionals, *functionals),
        digest=None,
    )
