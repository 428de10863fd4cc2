"""The steps of a reported fit: the family alone, and from there the whole model."""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, isnan

from rarefit._kernels.core.arrays cimport copy, copy_of, doubles

cnp.import_array()


@cython.final
cdef class Fitter(Workspace):
    """``plain`` searches the family alone. It may be ``search`` itself or, under a penalty, rough or None.

    ``far_tails`` are the cuts, above and below 0, beyond which an outcome may be separated.
    """

    def __init__(self, Family family, Search plain, Search search, far_tails):
        self.family, self.plain, self.search, self.likelihood = family, plain, search, search.solver.likelihood
        self.above, self.below = far_tails
        self.plain_theta = self.zeros(family.size)

    cdef Fitted fit(self, double* theta) noexcept nogil:
        """Replace the start by the maximizer."""
        cdef Py_ssize_t p = self.family.size
        cdef Fitted result = Fitted(NAN, False)
        if self.plain is not None:
            copy(theta, p, self.plain_theta)
            result.value = self.plain.maximize(self.plain_theta, NULL, NULL).value
            result.extreme = isnan(result.value) or self.family.looks_extreme(self.plain_theta, self.above, self.below)
            if not (result.extreme and self.likelihood.penalized):
                copy(self.plain_theta, p, theta)
        if self.search is self.plain:
            return result
        cdef double value = self.search.maximize(theta, NULL, NULL).value
        if self.likelihood.vanishes(theta) and not isnan(value):  # The family's own fit is then the more precise.
            copy(self.plain_theta, p, theta)
            return result
        return Fitted(value, result.extreme)

    def run(self, cnp.ndarray start):
        """The maximizer, the maximum, and where the family's own fit ended if that is extreme."""
        if start.shape[0] != self.search.size:
            raise ValueError("The start does not match the likelihood.")
        result = copy_of(doubles(start), self.search.size)
        cdef double* theta = doubles(result)
        cdef Fitted found
        with nogil:
            found = self.fit(theta)
        return result, found.value, copy_of(self.plain_theta, self.family.size) if found.extreme else None
