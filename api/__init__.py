"""AFRA from Python: run a config, read its metrics, load a pushed model and ask it. See docs/python.md.

The names load on first use, because every module of AFRA, the command included, passes through this one.
"""

import os
from importlib import import_module
from typing import Any

_HOMES = {
    "run": "afra.runs",
    "read_metrics": "afra.runs",
    "metrics_table": "afra.runs",
    "load": "afra.model",
    "Model": "afra.model",
    "AfraError": "afra.schemas.errors",
    "InputError": "afra.schemas.errors",
}
__all__ = list(_HOMES)
# On a cluster, TFX imports an artifact's class by its type's name, which may hold only one dot.
_HOMES |= dict.fromkeys(("DataProfile", "BaselineModels"), "afra.components.artifacts")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'afra' has no attribute {name!r}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow greets a CPU with a page of warnings
    return getattr(import_module(_HOMES[name]), name)
