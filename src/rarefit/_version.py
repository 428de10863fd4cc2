"""The version, and pickles that only it will load.

Pickles of every version start with this module's two functions, so they must keep their names and their home.
"""

from collections.abc import Callable
from typing import Any, SupportsIndex

from rarefit._lazy import load_kernels

__version__ = "0.2.0"


def require_same_version(version: str) -> None:
    if version != __version__:
        from pickle import UnpicklingError

        raise UnpicklingError(
            f"This pickle or task comes from rarefit {version}, but this process has version {__version__}. Install "
            "the same version in every process and worker, or compute the result again."
        )
    load_kernels()  # The pickle goes on to import its classes.


class _Stamp:
    def __reduce__(self) -> tuple[Any, ...]:
        return require_same_version, (__version__,)


class _State(dict[str, Any]):
    """The attributes in a stamped pickle."""


def rebuild_from_same_version(_stamp: object, build: Callable[..., object], arguments: tuple[Any, ...]) -> object:
    return build(*arguments)


class Versioned:
    """Its pickle checks the version before it names any class, since another version may have moved that."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in "__getstate__", "__setstate__":  # A dataclass with slots replaces them if they are inherited.
            setattr(cls, name, getattr(cls, name))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        reduced: Any = super().__reduce_ex__(2)
        build, arguments, state = (*reduced, None)[:3]
        if isinstance(state, tuple):  # The instance's dict, and its slots.
            state = (state[0] or {}) | state[1]
        if not isinstance(state, list):  # Early Python 3.11 gives a frozen dataclass its own hooks, which use a list.
            state = _State(state or {})  # Copies, since another thread may add results while they are written.
            state.update({name: value.copy() for name, value in state.items() if type(value) is dict})
        return rebuild_from_same_version, (_Stamp(), build, arguments), state or None

    def __setstate__(self, state: _State) -> None:
        if not isinstance(state, _State):  # The one release that had no stamp.
            require_same_version("0.1.0")
        for name, value in state.items():
            object.__setattr__(self, name, value)
