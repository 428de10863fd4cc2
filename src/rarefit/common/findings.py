"""A problem worth the user's attention."""

from dataclasses import dataclass

from rarefit._version import Versioned


@dataclass(frozen=True, slots=True)
class Finding(Versioned):
    """A stable ``code`` for programs, the ``evidence`` in the user's own names, and a ``next_step``."""

    code: str
    evidence: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.next_step}"
