"""The global maximum of a mixed likelihood.

At fixed tau the likelihood is concave, so every maximum shows in the profile over tau. After one
climb, the search walks that profile in both directions and climbs each further hill it passes.
A profile that still rises at ``LARGEST_TAU`` is extrapolated in 1 / tau to its limit.
"""

cimport cython
from libc.math cimport INFINITY, NAN, isnan, sqrt

from rarefit._kernels.algebra cimport add_scaled, dot
from rarefit._kernels.arrays cimport copy
from rarefit._kernels.explorer cimport Explorer
from rarefit._kernels.likelihood cimport Likelihood
from rarefit._kernels.mixed cimport spread_at, tau_at
from rarefit._kernels.newton cimport Accuracy, Newton

LARGEST_TAU = 65536.0
cdef double LARGE_TAU = 16  # Beyond it the profile is nearly linear in 1 / tau, and strides can be long.
cdef double STRIDE = 8


def tau_of(double spread, double knee):
    return INFINITY if spread == spread_at(LARGEST_TAU, knee) else tau_at(spread, knee)


def spread_of(double tau, double knee):
    return spread_at(tau, knee)


@cython.final
cdef class Ladder(Explorer):
    """The last parameter is the spread of a ``Mixed`` likelihood, or of a penalized one."""

    def __init__(self, Likelihood likelihood, bint thorough):
        Explorer.__init__(self, likelihood, thorough)
        cdef Py_ssize_t n = self.size
        self.bounded, self.knee, self.ceiling = True, likelihood.knee, spread_at(LARGEST_TAU, likelihood.knee)
        self.best = self.zeros(8 * n)
        self.rung, self.path, self.origin = self.best + n, self.best + 2 * n, self.best + 3 * n
        self.origin_path, self.candidate, self.axis = self.best + 4 * n, self.best + 5 * n, self.best + 6 * n
        self.ascent = self.best + 7 * n
        self.axis[n - 1] = 1

    cdef bint unbounded(self, const double* theta) noexcept nogil:
        return theta[self.size - 1] > 100

    cdef double hold(self, double* theta, const double* path, double spread, bint rough) noexcept nogil:
        """Follow a tangent to another spread and climb there."""
        add_scaled(spread - theta[self.size - 1], path, self.size, theta)
        self.lower = self.upper = spread
        return self.climb(theta, Accuracy(1e-3 if self.thorough else 1e-2, 0.02, 0.1) if rough else self.accuracy)

    cdef double ascend(self, double* theta) noexcept nogil:
        """Climb with tau free, raising its upper bound in strides; Newton alone would only creep to infinity."""
        cdef Py_ssize_t last = self.size - 1
        cdef double value, gain, upper = max(spread_at(LARGE_TAU, self.knee), theta[last])
        self.lower, self.upper = upper if upper == self.ceiling else 0, upper
        value = self.climb(theta, self.accuracy)
        while theta[last] == upper and not isnan(value):
            self.held = True
            gain = self.tangent(self.axis, self.ascent) * upper  # What is left, if the gap closes as 1 / tau.
            if gain < -1e-6:
                self.lower = 0
                return self.climb(theta, self.accuracy)
            if upper == self.ceiling:
                return value + max(gain, 0.0)
            upper = min((upper + self.knee) * STRIDE, self.ceiling)
            value = self.hold(theta, self.ascent, upper, False)
        return value

    cdef void consider(self, const double* start) noexcept nogil:
        cdef Py_ssize_t last = self.size - 1
        cdef double value, tie = 30 * self.accuracy.linear + self.accuracy.value
        self.hopeless, self.ahead_decrement, self.single_peak = -INFINITY, INFINITY, False
        copy(start, self.size, self.candidate)
        value = self.ascend(self.candidate)
        self.record(self.candidate, value)
        # A flat profile gives exactly 0, and one that flattens out gives infinity.
        if self.candidate[last] == self.ceiling:
            tie = max(tie, min(tie * self.best[last] / 10, 1e-6))
        if (isnan(value) or value > self.best_value + tie
                or (value > self.best_value - tie and self.best[last] != 0
                    and (self.candidate[last] == 0 or self.candidate[last] == self.ceiling))):
            self.best_value = value
            copy(self.candidate, self.size, self.best)

    cdef void walk(self, int direction) noexcept nogil:
        cdef Py_ssize_t n = self.size
        cdef double ratio = 1.35 if self.thorough else 1.7
        cdef double drop = 5 if self.thorough else 2
        cdef double far_enough = 5 if self.thorough else 1.5  # Small clusters reveal a large tau only out here.
        cdef double spread = self.origin[n - 1], end = self.ceiling if direction > 0 else 0
        cdef double tau = tau_at(spread, self.knee), value, slope, stride, noise, last_value = self.best_value
        cdef bint rising = False, was_rising, level
        cdef int rungs = 0
        if direction < 0 and self.likelihood.barrier:
            end = min(spread, 0.02 * self.knee)
        copy(self.origin, n, self.rung)
        copy(self.origin_path, n, self.path)
        while spread != end and not isnan(self.best_value):
            stride = STRIDE if tau > LARGE_TAU * (1 if direction > 0 else 4) else ratio
            spread = (spread + self.knee) * (stride if direction > 0 else 1 / stride) - self.knee
            spread = min(spread, end) if direction > 0 else max(spread, end)
            tau = tau_at(spread, self.knee)
            self.hopeless = self.best_value - drop
            value = self.hold(self.rung, self.path, spread, tau < LARGE_TAU)
            if isnan(value):
                break
            slope = self.tangent(self.axis, self.path) * direction * (spread + self.knee)
            noise = 0.02 if tau < LARGE_TAU else 100 * self.accuracy.value
            was_rising, rising = rising, slope > 0 or value > last_value + noise
            last_value = value
            rungs += 1
            # The score test at each rung tells how the unrestricted profile differs from this one.
            self.single_peak = (self.single_peak and rungs < 3 and not rising and not self.drifted
                                and self.release() - self.origin_release < self.best_value - value)
            level = (slope > -noise or direction > 0) and value > self.best_value - noise
            if ((was_rising or rising) and slope <= 0) or (spread == end and (rising or level)):
                self.consider(self.rung)
                rising = False
            if direction > 0 and not rising and tau > far_enough:
                if value < self.best_value - (0.3 * drop if tau > 6 and slope < -0.3 else drop):
                    break
        self.hopeless = -INFINITY

    cdef double maximize(self, double* theta) noexcept nogil:
        cdef Py_ssize_t i, n = self.size, last = n - 1
        cdef double tau = tau_at(theta[last], self.knee), target, scale
        self.n_modes, self.drifted, self.single_peak = 0, False, False
        target = max(4.0, sqrt(dot(self.values, self.values, self.n_restrictions)))
        target = tau_at(self.upper, self.knee) if self.pinned else min(tau, target)
        if target != tau:
            self.last_decrement = 0
            # Keeping the marginal risks about the same gives a start that Newton can use.
            scale = sqrt((1 + 0.35 * target * target) / (1 + 0.35 * tau * tau))
            for i in range(last):
                theta[i] *= scale
            theta[last] = spread_at(target, self.knee)
        if self.pinned:
            return Explorer.maximize(self, theta)
        self.best_value = self.ascend(theta)
        if isnan(self.best_value):
            return NAN
        self.record(theta, self.best_value)
        copy(theta, n, self.best)
        copy(theta, n, self.origin)
        self.held = True
        self.tangent(self.axis, self.origin_path)
        if self.surveyed and not self.drifted:
            return self.conclude(theta)
        self.look_ahead()
        self.single_peak = self.ahead_decrement < 6 and not self.unbounded(theta)
        if self.single_peak:
            self.lower = self.upper = self.trial[last]
            self.decrement = 0
            self.origin_release = self.release()
        self.walk(-1)
        # With every outcome predicted perfectly, nothing is higher.
        if not -1e-5 < self.best_value < 1e-5:
            self.walk(1)
        copy(self.best, n, theta)
        return self.conclude(theta)

    cdef double conclude(self, double* theta) noexcept nogil:
        """A penalty can add maxima that the profile over tau does not show."""
        if self.likelihood.concave or isnan(self.best_value):
            return self.best_value
        cdef bint scouting = self.scouting
        self.lower, self.upper, self.scouting = 0, self.ceiling, False
        self.revisit(theta)
        self.best_value = self.explore(theta, self.best_value)
        self.scouting = scouting
        return self.best_value

    cdef bint may_hide_maxima(self) noexcept nogil:
        return not self.pinned or Explorer.may_hide_maxima(self)

    cdef double extend(self, Newton narrower, double* theta) noexcept nogil:
        """No second walk is needed if the first saw one sharp peak, and the same one without its restrictions."""
        self.surveyed = (<Ladder>narrower).single_peak
        cdef double value = Newton.extend(self, narrower, theta)
        self.surveyed = False
        return value
