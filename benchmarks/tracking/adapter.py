"""The adapter of the benchmark's models: it imports from the repository's root."""

from pathlib import Path

from flax.traverse_util import unflatten_dict

import opf_jax as opf
from benchmarks.tracking.model import DISCOUNT, MODEL, Params, decode

model = MODEL
discount = DISCOUNT
functionals = [opf.Functional("decoded", decode)]


def load(path: Path) -> Params:
    return unflatten_dict(opf.load_weights(path), sep=".")
