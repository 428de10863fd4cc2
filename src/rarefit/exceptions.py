"""The package's warning categories, and its one exception."""

from typing import Any


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a bootstrap. ``result`` is the test from the replicates finished, or None if there were none.

    At a prompt, it is ``sys.last_value.result``.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class RarefitWarning(UserWarning):
    """Base of every warning that rarefit issues."""


class UndefinedTestWarning(RarefitWarning):
    """A test or interval does not exist for these data, and is NaN."""


class ConvergenceWarning(RarefitWarning):
    """A fit or refit stopped short of its maximum."""


class DataWarning(RarefitWarning):
    """The data were used as given, but look mistyped."""
