"""The settings that are a choice among names. This imports nothing, so that `--help` is quick."""

from typing import Literal

Protocol = Literal["episode", "paper"]
ProbeKind = Literal["ridge", "mlp"]
Precision = Literal["float32", "tf32", "bfloat16"]
