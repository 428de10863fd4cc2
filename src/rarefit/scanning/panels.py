"""A cohort in single precision, as ``_kernels/scan/panels.pyx`` reads it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.scan.panels import PANEL
from rarefit._types import Floats

_LEAST_RISK = 1e-12  # Smaller ones add nothing to any sum, and their products would be subnormal, which is slow.


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    """Everyone's covariates, at half the size of the cohort's own rows.

    Attributes
    ----------
    panels : ndarray of shape (panels, p + 3, PANEL)
        Columns of z, then the risk, the outcome and z'z.
    gradient : ndarray
        That of the log likelihood.
    curvature : float
        The largest eigenvalue of the sum of w z'z zz'.
    """

    panels: NDArray[np.float32]
    gradient: Floats
    curvature: float


def table_of(people: Floats, leverage_gram: Floats) -> Table:
    """From a cohort's rows."""
    (n, width), risks = people.shape, _risks(people)
    panels = _aligned(-(-n // PANEL), width, PANEL)
    for panel, start in zip(panels, range(0, n, PANEL), strict=True):
        panel[:, : n - start] = people[start : start + PANEL].T
        panel[-3, : n - start] = risks[start : start + PANEL]
    return Table(panels, (people[:, -2] - risks) @ people[:, :-3], float(np.linalg.eigvalsh(leverage_gram)[-1]))


def single_risks(people: Floats) -> NDArray[np.float32]:
    """Padded to whole panels."""
    risks = _aligned(-(-len(people) // PANEL) * PANEL)
    risks[: len(people)] = _risks(people)
    return risks


def _risks(people: Floats) -> Floats:
    return np.maximum(np.exp(-np.logaddexp(0, -people[:, -3])), _LEAST_RISK)


def _aligned(*shape: int) -> NDArray[np.float32]:
    """Zeros that start a cache line, since a register that straddles two takes twice as long to load."""
    spare = np.zeros(np.prod(shape) + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][: len(spare) - 16].reshape(shape)
