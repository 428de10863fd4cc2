"""Optional dependencies, imported when first needed."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or raise an ImportError naming the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This feature needs {module}, which comes with the '{extra}' extra: pip install 'rarefit[{extra}]'",
            name=module,
        ) from error
