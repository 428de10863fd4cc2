"""The matrix that `collapse_variants` returns."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit._types import Floats
from rarefit._version import Versioned


class Genes(Versioned, sparse.csc_array):
    """A sparse matrix of people by genes. A slice keeps its part of every attribute but ``columns``.

    Attributes
    ----------
    columns : tuple
        The genes' names.
    index : pandas.Index or None
        The people.
    chromosome, position : ndarray or None
        Of each gene's first variant.
    least_carried : ndarray or None
        The least sum that makes someone a carrier; None for flags.
    spell : callable
        Gives a chromosome's name as ``chromosome`` has it.
    """

    columns: tuple[Hashable, ...] = ()
    index: Any = None
    chromosome: NDArray[Any] | None = None
    position: NDArray[Any] | None = None
    least_carried: Floats | None = None
    spell: Callable[[Any], str] = str

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, Genes):
            rows, genes = key if isinstance(key, tuple) else (key, slice(None))
            if self.index is not None:
                part.index = self.index[np.arange(len(self.index))[rows].ravel()]
            part.spell = self.spell
            for name in "chromosome", "position", "least_carried":
                if (values := getattr(self, name)) is not None:
                    setattr(part, name, values[genes].ravel())
        return part
