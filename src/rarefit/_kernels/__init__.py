"""Cython kernels. Importing this package binds the build for one instruction set."""

import os
import sys
from importlib import import_module

from rarefit._kernels.cpu import supported_levels

# Each comes after the modules that it cimports.
_VECTOR_MODULES = (
    "algebra",
    "layout",
    "quadrature",
    "binary",
    "mixed",
    "jeffreys",
    "fisher",
    "odds",
    "matching",
    "links",
    "ordinal",
    "intervals",
    "adjacent",
    "expansion",
    "tails",
)

_supported = supported_levels()
_level = os.environ.get("RAREFIT_SIMD") or _supported[-1]
if _level not in _supported:
    raise ImportError(f"RAREFIT_SIMD is {_level!r}, but this processor and build offer only {_supported}.")

for _name in _VECTOR_MODULES:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = import_module(f"{__name__}.{_name}_{_level}")


def simd_level() -> str:
    """The instruction set in use: ``"avx512"``, ``"avx2"`` or ``"baseline"``.

    The best one is chosen unless the environment variable ``RAREFIT_SIMD`` names another.
    """
    return _level
