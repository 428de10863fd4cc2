"""What an expansion omits, estimated from a sample of the people it stands for. Influential ones are all in it."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, sqrt

from rarefit._kernels.core.algebra cimport add_row_forms, combine, dot
from rarefit._kernels.core.arrays cimport doubles, fill, indices
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, store, total, vec, vexp, vlog1p, vmax, where_less

cnp.import_array()

cdef double LARGEST_SHIFT = 1.5  # In anyone's log odds. The series of log(1 + exp(x)) can diverge from pi on.
cdef double LARGEST_UNSEEN = 6  # Of the bound on an unsampled person's shift, which is many times the shift itself.
cdef double STANDARD_ERRORS = 2  # Added to an estimate. The tolerance leaves a further factor of two.


@cython.final
cdef class Remainder(Workspace):
    """``sample`` is a ``rarefit.scanning.cohort.Sample``. Each term is one sampled person's, unweighted."""

    def __init__(self, sample):
        self.owner, self.people, self.count = sample, indices(sample.people), len(sample.people)
        self.z, self.p, self.stride = doubles(sample.columns), len(sample.columns) - 4, sample.columns.shape[1]
        self.risk = self.z + self.p * self.stride
        self.variance, self.leverage = self.risk + self.stride, self.risk + 2 * self.stride
        self.chance, self.other_leverage = self.risk + 3 * self.stride, sample.other_leverage
        self.weight, self.shift, self.work = self.zeros(self.stride), self.zeros(self.stride), self.zeros(self.stride)
        self.terms, self.kept, self.spread = self.zeros(self.stride), self.zeros(self.stride), self.zeros(self.stride)

    cdef void leave_out(self, const Py_ssize_t* people, Py_ssize_t n) noexcept nogil:
        """Stand for everyone but these, who are in order."""
        cdef Py_ssize_t i, j = 0
        for i in range(self.count):
            while j < n and people[j] < self.people[i]:
                j += 1
            self.weight[i] = 0 if j < n and people[j] == self.people[i] else 1 / self.chance[i]

    cdef bint move(self, const double* d) noexcept nogil:
        """Shift the log odds, and say whether the series can be trusted so far."""
        cdef Py_ssize_t k
        cdef vec s, zero = splat(0), most = splat(0)
        combine(self.z, self.stride, self.p, self.stride, d, NULL, self.shift)
        for k in range(self.stride // LANES):
            s = where_less(zero, load(self.weight + k * LANES), load(self.shift + k * LANES), zero)
            store(self.shift + k * LANES, s)
            most = vmax(most, s * s)
        return sqrt(largest(most)) < LARGEST_SHIFT and sqrt(self.other_leverage * dot(d, d, self.p)) < LARGEST_UNSEEN

    cdef double find_terms(self, const double* covariance) noexcept nogil:
        """Of the log likelihood after a move and, given the covariates' covariance, of its penalty.

        Those take the log determinant as linear in the omitted information. Returns a bound on its square term.
        """
        cdef Py_ssize_t i, k
        cdef vec s, risk, w, tilt, odds, growth, term, share, square = splat(0)
        fill(self.spread, self.stride, 0)
        if covariance:
            add_row_forms(self.z, self.stride, self.p, self.stride, covariance, self.p, self.spread)
        for k in range(self.stride // LANES):
            i = k * LANES
            s, risk, w = load(self.shift + i), load(self.risk + i), load(self.variance + i)
            tilt, odds = 1.0 - 2.0 * risk, vexp(s)
            growth = risk * (odds - 1.0)
            term = s * (risk + 0.5 * s * w * (1.0 + s * tilt * (1.0 / 3))) - vlog1p(growth)
            if covariance:
                share = odds / ((1.0 + growth) * (1.0 + growth)) - 1.0 - tilt * s
                term = term + 0.5 * w * (
                    share * load(self.spread + i) - (0.5 - 3.0 * w) * s * s * load(self.leverage + i))
                square = square + load(self.weight + i) * w * share * share * load(self.spread + i)
            store(self.terms + i, term)
        return total(square) / 4

    cdef double size(self, const double* terms, const double* less) noexcept nogil:
        """An upper confidence limit for the size of everyone's sum of these terms, less any others."""
        cdef Py_ssize_t i, k
        cdef vec term, summed = splat(0), variance = splat(0)
        for k in range(self.stride // LANES):
            i = k * LANES
            term = load(self.weight + i) * (load(terms + i) - (load(less + i) if less else splat(0)))
            summed, variance = summed + term, variance + term * term * (1.0 - load(self.chance + i))
        return fabs(total(summed)) + STANDARD_ERRORS * sqrt(total(variance))

    cdef double slope(self, const double* path) noexcept nogil:
        """The same for the log likelihood's slope along a path, after a move."""
        cdef Py_ssize_t i, k
        cdef vec s, risk, odds
        combine(self.z, self.stride, self.p, self.stride, path, NULL, self.work)
        for k in range(self.stride // LANES):
            i = k * LANES
            s, risk = load(self.shift + i), load(self.risk + i)
            odds = vexp(s)
            store(self.work + i, load(self.work + i) * load(self.variance + i)
                  * ((odds - 1.0) / (1.0 + risk * (odds - 1.0)) - s * (1.0 + s * (0.5 - risk))))
        return self.size(self.work, NULL)

    cdef double information(self, const double* path) noexcept nogil:
        """The same for the information along a path, with its hat values, once a penalty's terms have been found."""
        cdef Py_ssize_t i, k
        cdef vec s, risk, w, odds, ratio
        combine(self.z, self.stride, self.p, self.stride, path, NULL, self.work)
        for k in range(self.stride // LANES):
            i = k * LANES
            s, risk, w = load(self.shift + i), load(self.risk + i), load(self.variance + i)
            odds = vexp(s)
            ratio = 1.0 + risk * (odds - 1.0)
            ratio = odds / (ratio * ratio)
            store(self.work + i, load(self.work + i) * load(self.work + i) * w * (
                ratio - 1.0 - (1.0 - 2.0 * risk) * s
                + w * (ratio * ratio * load(self.spread + i) - load(self.leverage + i))))
        return self.size(self.work, NULL)
