"""Firth's penalty for matched sets: half the log determinant of the conditional information."""

cimport cython
from libc.math cimport INFINITY, log

from rarefit._kernels.core.algebra cimport add_gram, add_row_forms, add_scaled, cholesky, solve
from rarefit._kernels.core.arrays cimport copy, fill
from rarefit._kernels.core.likelihood cimport Leverage, Wrapper
from rarefit._kernels.families.conditional cimport Conditional

cdef double WEAKEST_PIVOT = 1e-13  # As a share of the largest entry; a weaker one is rounding error,
cdef double SMALLEST_PIVOT = 1e-24  # and so is a smaller one.
cdef double NUDGE = 1e-5  # In log odds.
cdef double SMALL_HAT = 0.02  # With no larger leverage, the penalty's curvature is about this share of the whole.
cdef double LOOSENESS = 4  # Centring halves the difference within a pair, and so quarters its variance.


@cython.final
cdef class ConditionalJeffreys(Wrapper):
    """The value and gradient are exact. The penalty's curvature only guides steps, so it comes from differences.

    Unless ``exact``, the hat values count as extra trials instead. Standard errors come from the family's information.
    """

    cdef Conditional family
    cdef double largest_form
    cdef double* factor
    cdef double* inverse
    cdef double* curvature
    cdef double* slope
    cdef double* point
    cdef double* forms
    cdef double* extra

    def __init__(self, Conditional family):
        cdef Py_ssize_t p = family.size
        self.wrap(family, 0)
        self.family, self.penalized, self.patience = family, True, 0 if p < 3 else p
        self.factor = self.zeros(3 * p * p + 2 * p)
        self.inverse, self.curvature = self.factor + p * p, self.factor + 2 * p * p
        self.slope, self.point = self.factor + 3 * p * p, self.factor + 3 * p * p + p
        self.forms, self.extra = self.zeros(family.n_slots), self.zeros(family.n_slots)

    cdef double penalize(self, const double* theta) noexcept nogil:
        """Return the penalized value, and set ``slope`` to twice the penalty's gradient."""
        cdef Py_ssize_t i, p = self.size, n = self.family.n_slots
        cdef double highest = 0, value = self.family.evaluate(theta, 0, True)
        copy(self.family.information, p * p, self.factor)
        for i in range(p):
            highest = max(highest, self.factor[i * p + i])
        cdef double least = max(WEAKEST_PIVOT * highest, SMALLEST_PIVOT)
        if not (value > -INFINITY and cholesky(self.factor, p, least, 0) > least):
            return -INFINITY
        fill(self.inverse, p * p, 0)
        for i in range(p):
            value += log(self.factor[i * p + i])
            self.inverse[i * p + i] = 1
            solve(self.factor, p, p, self.inverse + i * p)
        fill(self.forms, n, 0)
        add_row_forms(<double*>self.family.centred, n, p, n, self.inverse, p, self.forms)
        fill(self.slope, p, 0)
        self.family.add_skewness(self.inverse, self.forms, self.slope)
        return value

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, j, p = self.size, n = self.family.n_slots
        cdef const double* variance = <double*>self.family.variance
        cdef const double* trials = <double*>self.family.counts
        cdef double hat, value
        # The nudged points come first, so that the family is left at theta.
        for i in range(p if exact else 0):
            copy(theta, p, self.point)
            self.point[i] += NUDGE / self.extent[i]
            exact &= self.penalize(self.point) > -INFINITY
            copy(self.slope, p, self.curvature + i * p)
        value = self.penalize(theta)
        copy(self.family.gradient, p, self.gradient)
        add_scaled(0.5, self.slope, p, self.gradient)
        copy(self.family.information, p * p, self.information)
        self.largest_form = 0
        for i in range(n):
            hat = self.forms[i] * variance[i]
            self.largest_form = max(self.largest_form, self.forms[i])
            self.extra[i] = hat * min(variance[i] / max(trials[i], 1.0), 1.0) * (hat > SMALL_HAT)
        if not exact:
            add_gram(<double*>self.family.centred, n, p, n, self.extra, self.information, p)
        for i in range(p if exact else 0):
            for j in range(i + 1):
                self.information[i * p + j] += 0.5 * (self.slope[j] - self.curvature[i * p + j]) * self.extent[i] / NUDGE
        return value

    cdef void leverage(self, Leverage* out) noexcept nogil:
        out[0] = Leverage(<double*>self.family.centred, self.family.n_slots, self.size, self.family.n_slots,
                          <double*>self.family.log_odds, <double*>self.family.variance, self.forms, self.largest_form,
                          LOOSENESS, self.family.gradient)

    cdef void inform(self, const double* theta) noexcept nogil:
        self.family.evaluate(theta, 0, True)
        copy(self.family.information, self.size * self.size, self.information)
