"""Tests and intervals for sparse binary and ordinal outcomes."""

from importlib import import_module
from typing import Any

from rarefit import exceptions as exceptions
from rarefit import formula as formula
from rarefit._lazy import load_kernels
from rarefit._version import __version__ as __version__

# Each name in the stub is imported when first used, so that a program pays only for the features it calls.
with open(f"{__file__}i", encoding="utf-8") as _stub:
    _HOMES = {words[3]: words[1] for words in map(str.split, _stub) if words[:1] == ["from"]}
__all__ = sorted(_HOMES.keys() - {"__version__"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name != "sklearn":
        raise AttributeError(f"module 'rarefit' has no attribute {name!r}")
    load_kernels()
    home = _HOMES.get(name, __name__)
    globals()[name] = import_module(f"{home}.{name}") if home == __name__ else getattr(import_module(home), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
