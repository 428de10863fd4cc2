"""The likelihood-ratio statistic of a replicate, alone or with the whole fit."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isnan

from rarefit._kernels.core.algebra cimport dot, invert
from rarefit._kernels.core.arrays cimport copy, doubles, fill
from rarefit._kernels.core.likelihood cimport Likelihood
from rarefit._kernels.resampling.first_step cimport FirstStep
from rarefit._kernels.resampling.replicates cimport Statistic
from rarefit._kernels.solve.newton cimport Accuracy, Climb, goal_of
from rarefit._kernels.solve.search cimport Lead, Maximum, Search

cnp.import_array()

cpdef enum Flag:
    SEPARATED = 1
    BOUNDARY = 2
    EVENT_FREE = 4
    DIVERGED = 8
    EMPTY_LEVEL = 16

cdef double AGREEMENT = 1e-5  # Two quick searches of one maximum differ by less.
cdef double DISAGREEMENT = 1e-3  # A full fit this far below the null's has failed.
cdef double CERTAIN = 1e-4  # A log-likelihood this near 0 says nothing of the random effects.
cdef double STILL = 0.02  # In log odds; a slope that runs off takes steps of about 1.


cdef class LikelihoodRatio(Statistic):
    """The statistic, its flags, and the full fit's distance above the first restriction.

    ``null`` and ``full`` search one likelihood, always from ``start``. ``plain`` searches its family alone, from
    ``plain_start``, to tell separation: if ``always_check``, or else if a climb converged only linearly.
    """

    cdef Search null, full, plain
    cdef FirstStep first_step
    cdef Lead lead
    cdef bint always_check
    cdef double* start
    cdef double* plain_start
    cdef double* theta
    cdef double* plain_theta

    def __init__(self, Search null, Search full, Search plain, cnp.ndarray start, cnp.ndarray plain_start,
                 bint always_check):
        cdef Py_ssize_t n = full.size
        self.likelihood, self.null, self.full, self.plain = full.solver.likelihood, null, full, plain
        self.width, self.always_check, self.start = 3, always_check, self.zeros(5 * n)
        self.plain_start, self.theta, self.plain_theta = self.start + n, self.start + 2 * n, self.start + 3 * n
        self.lead.theta, self.lead.simulated = self.start + 4 * n, True
        copy(doubles(start), n, self.start)
        copy(doubles(plain_start), plain.size, self.plain_start)
        if not (self.likelihood.exact or always_check or null.runs_off(self.start)):
            self.first_step = FirstStep(null.solver)
            self.first_step.start = self.start

    cdef void compute(self, const double* outcome, bint varies, double* out) noexcept nogil:
        cdef Py_ssize_t n = self.full.size
        cdef int flags = EVENT_FREE * (not varies) | EMPTY_LEVEL * self.likelihood.lacks_level()
        cdef double* null_fit = out + self.width
        cdef Maximum null, full
        copy(self.start, n, null_fit)
        if self.first_step is not None:
            self.first_step.move(outcome, null_fit)
        self.lead.decrement = INFINITY
        null = full = self.null.maximize(null_fit, NULL, &self.lead)
        if not isnan(null.value):
            copy(null_fit, n, self.theta)
            full = self.full.maximize(self.theta, &self.lead, NULL)
            if self.null.extrapolates and self.null.runs_off(null_fit) and full.value < null.value:
                full.value = null.value  # The null's way to infinity is open to the full model too.
            if not full.value - null.value > -AGREEMENT:  # The lead went to a lesser maximum.
                copy(null_fit, n, self.theta)
                full = self.full.maximize(self.theta, NULL, NULL)
        out[0], out[1], out[2] = NAN, flags, 0
        if self.null.solver.n_given:
            out[2] = dot(self.null.solver.rows, self.theta, n) - self.null.solver.values[0]
        if not full.value - null.value > -DISAGREEMENT:
            return
        flags |= BOUNDARY * (self.full.solver.on_bound(self.theta, self.full.solver.lower) and full.value < -CERTAIN)
        flags |= DIVERGED * self.full.solver.on_bound(self.theta, self.full.solver.upper)
        if self.always_check or null.linear or full.linear:
            flags |= SEPARATED * self.separated(flags & EMPTY_LEVEL)
        out[0], out[1] = 2 * max(full.value - null.value, 0.0), flags

    cdef bint separated(self, bint lacks_level) noexcept nogil:
        """Thresholds that run off alone mean only an empty level. A penalized fit is itself a good start."""
        copy(self.theta if self.likelihood.penalized else self.plain_start, self.plain.size, self.plain_theta)
        if not self.plain.maximize(self.plain_theta, NULL, NULL).linear:
            return False
        fill(self.plain.solver.step, self.likelihood.n_thresholds, 0)
        return not lacks_level or self.plain.solver.reach(self.plain.solver.step) > STILL


@cython.final
cdef class Refit(LikelihoodRatio):
    """Also the maximum with and without any penalty, theta and its covariance, to the accuracy of a reported fit.

    Those are NaN if the maximum may be a limit.
    """

    cdef Likelihood unpenalized

    def __init__(self, Likelihood unpenalized, *arguments):
        LikelihoodRatio.__init__(self, *arguments)
        self.unpenalized, self.width = unpenalized, 5 + self.full.size * (1 + self.full.size)
        self.lead.simulated, self.first_step = False, None

    cdef void compute(self, const double* outcome, bint varies, double* out) noexcept nogil:
        cdef Py_ssize_t n = self.full.size
        cdef bint penalized = self.likelihood.penalized
        LikelihoodRatio.compute(self, outcome, varies, out)
        fill(out + 3, self.width - 3, NAN)
        if isnan(out[0]) or <int>out[1] & (DIVERGED | EMPTY_LEVEL | (SEPARATED | EVENT_FREE) * (not penalized)):
            return
        cdef Climb climb = self.full.solver.climb(self.theta, goal_of(Accuracy(1e-9, 1e-11, 1e-7)))
        if isnan(climb.value) or (climb.linear and not penalized) or self.full.solver.blocked:
            return
        out[3], out[4] = climb.value, self.unpenalized.evaluate(self.theta, 1e-9, False) if penalized else climb.value
        copy(self.theta, n, out + 5)
        self.likelihood.inform(self.theta)
        invert(self.likelihood.information, n, out + 5 + n)
