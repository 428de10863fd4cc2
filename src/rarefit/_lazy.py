"""Work put off until first needed, in ways that are safe for threads and forks."""

import functools
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property", "load_kernels"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock, which all instances share: threads would queue, and a forked child could hang."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


def load_kernels() -> None:
    """Wait for any other thread to finish binding the kernels' names, which importing one of them does not do."""
    import_module("rarefit._kernels")
