"""Cython kernels. Importing this package binds the build for one instruction set."""

import os
import sys
from importlib import import_module
from pathlib import Path

from rarefit._kernels.core.cpu import supported_levels

_supported = supported_levels()
_level = os.environ.get("RAREFIT_SIMD") or _supported[-1]
if _level not in _supported:
    raise ImportError(f"RAREFIT_SIMD is {_level!r}, but this processor and build offer only {_supported}.")

for _path in (Path(__file__).parent / "vector_modules.txt").read_text().split():
    _name = f"{__name__}.{_path.replace('/', '.')}"
    sys.modules[_name] = import_module(f"{_name}_{_level}")


def simd_level() -> str:
    """The instruction set in use: ``"avx512"``, ``"avx2"`` or ``"baseline"``.

    The best one is chosen unless the environment variable ``RAREFIT_SIMD`` names another.
    """
    return _level
