"""Judge world models by their own rollouts: operator-on-F and planning regret.

`__init__.pyi` lists the public names, and the modules behind them are internal. Each name is
imported on first use, so that the kernel loads no Flax, Orbax, simulator or plotting library.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

from opf_jax.version import __version__ as __version__


def _read_stub() -> dict[str, str]:
    """Find each public name's module, without `lazy_loader`: the kernel needs only JAX."""
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    imports = [node for node in ast.walk(stub) if isinstance(node, ast.ImportFrom)]
    return {
        alias.name: str(node.module) for node in imports for alias in node.names if alias.asname
    }


_MODULES = _read_stub()
__all__ = sorted(_MODULES.keys() - {"__version__"})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
