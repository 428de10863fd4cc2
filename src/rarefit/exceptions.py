"""The package's warning categories."""


class RarefitWarning(UserWarning):
    """Base of every warning that rarefit issues."""


class UndefinedTestWarning(RarefitWarning):
    """A test or interval does not exist for these data, and is NaN."""


class ConvergenceWarning(RarefitWarning):
    """A fit or refit stopped short of its maximum."""


class DataWarning(RarefitWarning):
    """The data were used as given, but look mistyped."""
