"""The supremum of a likelihood as the standard deviation of its random intercept grows without limit.

Each cluster's integrand then becomes a plateau between cliffs, and its probability the normal mass there. That needs
no quadrature, but has a kink wherever two rows tie for an edge. So the edges are rounded off over about one unit of
the linear predictor, which matters less and less as tau is raised.
"""

cimport cython
from libc.math cimport INFINITY, NAN, exp, fabs, isnan, log, log1p, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, combine, dot
from rarefit._kernels.core.arrays cimport copy, fill, padded
from rarefit._kernels.core.lanes cimport largest, splat
from rarefit._kernels.core.likelihood cimport subgroup_of, thresholds_of
from rarefit._kernels.families.links cimport OPEN, PROBIT, Bounds, Terms, interval_terms
from rarefit._kernels.solve.newton cimport Accuracy, Goal, goal_of

cdef double FAR = 30  # A cliff this far behind an edge has no weight.
cdef double STRIDE = 6  # Between values of tau; the quickest on small ordinal trials.
cdef int MOST_STRIDES = 12
# What the last stride may change. The extrapolation's error is at most a fifth of it.
cdef double THOROUGH_GAIN = 1e-6
cdef double QUICK_GAIN = 2e-4
# At finite tau, a plateau gains from its sloping sides only if it is narrower than this many units.
cdef double WIDE = 6
cdef double KINKED = 0.2  # With this loss times tau from ties, the limit is neared from below past tau = 0,
cdef double SMOOTH_TAU = 150  # and otherwise the link's skewness and kurtosis can show up to here,
cdef double QUICK_SMOOTH_TAU = 16  # though past this they add less than QUICK_GAIN.


@cython.final
cdef class Plateaus(Wrapper):
    """The log-likelihood at a large ``tau``. With tau = 0, a measure of how well every cluster has a plateau at all."""

    def __init__(self, Family family):
        cdef Py_ssize_t most = family.n_cells * max(family.n_thresholds, 1)
        self.wrap(family, 0)
        self.family, self.cancellation = family, 0.01
        self.cliffs = <Cliff*>self.take(most, sizeof(Cliff))
        self.first_cliff = <Py_ssize_t*>self.take(family.n_clusters + 1, sizeof(Py_ssize_t))
        self.places, self.means = self.zeros(most), self.zeros(3 * self.size)

    cdef bint gather(self) noexcept nogil:
        """Take the family's cliffs, and say whether its outcome allows them."""
        cdef Py_ssize_t i, n
        for i in range(self.family.n_units):
            n = self.family.cliffs(i, self.cliffs + self.first_cliff[i])
            if n < 0:
                return False
            self.first_cliff[i + 1] = self.first_cliff[i] + n
        return True

    cdef double least_scale(self, const double* theta) noexcept nogil:
        return 1 / (1 + self.tau)

    cdef double edge(self, Py_ssize_t unit, int side) noexcept nogil:
        """The soft maximum of one side's cliffs, times the side. Leaves their weights in ``places``."""
        cdef Py_ssize_t i, k
        cdef const Cliff* cliff
        cdef double top = -OPEN, mass = 0
        for i in range(self.first_cliff[unit], self.first_cliff[unit + 1]):
            cliff = self.cliffs + i
            if cliff.side == side:
                self.places[i] = -side * self.family.eta[cliff.row]
                for k in range(cliff.first, cliff.end):
                    self.places[i] += side * thresholds_of(self.family, cliff.row)[k] / (cliff.end - cliff.first)
                top = max(top, self.places[i])
        for i in range(self.first_cliff[unit], self.first_cliff[unit + 1]):
            if self.cliffs[i].side == side:
                self.places[i] = exp(self.places[i] - top) if self.places[i] > top - FAR else 0
                mass += self.places[i]
        for i in range(self.first_cliff[unit], self.first_cliff[unit + 1]):
            self.places[i] /= mass if self.cliffs[i].side == side else 1
        return top + log(mass) if mass > 1 else top

    cdef void add_kinks(self, Py_ssize_t unit, int side, double slope) noexcept nogil:
        """Set the edge's gradient in ``means``, and add its own curvature times the value's slope towards it."""
        cdef Py_ssize_t i, k, m = self.n_thresholds
        cdef double* mean = self.means + (side < 0) * self.size
        cdef double* vector = self.means + 2 * self.size
        cdef const Cliff* cliff
        cdef double mass = 0, weight
        fill(mean, self.size, 0)
        for i in range(self.first_cliff[unit], self.first_cliff[unit + 1]):
            cliff, weight = self.cliffs + i, self.places[i]
            if cliff.side == side and weight > 0:  # Welford's update, in which nothing cancels.
                for k in range(self.size):
                    vector[k] = -mean[k]
                for k in range(self.family.n_columns):
                    vector[m + k] -= self.family.x[k * self.family.stride + cliff.row]
                for k in range(cliff.first, cliff.end):
                    self.family.add_threshold(subgroup_of(self.family, cliff.row), k, 1.0 / (cliff.end - cliff.first),
                                              vector)
                if mass > 0:
                    self.add_outer(slope * weight * mass / (mass + weight), vector, vector)
                mass += weight
                add_scaled(weight / mass, vector, self.size, mean)

    cdef void add_outer(self, double weight, const double* left, const double* right) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.size):
            add_scaled(weight * left[k], right, k + 1, self.information + k * self.size)

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.size
        cdef double* below = self.means
        cdef double* above = self.means + n
        cdef double low, high, copies, small, up, down, up_up, down_down, up_down, value = 0, tau = self.tau
        cdef Terms t
        combine(self.family.x, self.family.stride, self.family.n_columns, padded(self.family.n_rows),
                theta + self.n_thresholds, self.family.offset, self.family.eta)
        self.family.place_thresholds(theta)
        fill(self.gradient, n, 0)
        fill(self.information, n * n, 0)
        self.narrowest = INFINITY
        for i in range(self.family.n_units):
            low, high, copies = self.edge(i, 1), -self.edge(i, -1), self.family.units[i].copies
            self.narrowest = min(self.narrowest, high - low)
            if tau == 0:
                small = exp(-fabs(high - low))
                value += copies * (min(high - low, 0.0) - log1p(small))
                up = copies * (small if high > low else 1) / (1 + small)
                up_up = down_down = copies * small / ((1 + small) * (1 + small))
                down, up_down = -up, -up_up
            elif high > low:
                t = interval_terms(PROBIT, Bounds(splat(low / tau), splat(high / tau), splat(0)))
                value += copies * largest(t.value)
                up, down, copies = copies * largest(t.up) / tau, copies * largest(t.down) / tau, copies / (tau * tau)
                up_up, down_down = copies * largest(t.up_up), copies * largest(t.down_down)
                up_down = copies * largest(t.up_down)
            else:
                return -INFINITY
            self.add_kinks(i, 1, -down)
            self.add_kinks(i, -1, up)
            for k in range(n):
                self.gradient[k] += down * below[k] + up * above[k]
                self.means[2 * n + k] = down_down * below[k] + up_down * above[k]
            self.add_outer(1, below, self.means + 2 * n)
            for k in range(n):
                self.means[2 * n + k] = up_down * below[k] + up_up * above[k]
            self.add_outer(1, above, self.means + 2 * n)
        return value


@cython.final
cdef class LimitSearch(Workspace):
    def __init__(self, Family family, bint thorough):
        self.plateaus = Plateaus(family)
        self.solver = Newton(self.plateaus, thorough)
        self.theta, self.before, self.path = self.zeros(family.size), self.zeros(family.size), self.zeros(family.size)

    cdef Limit find(self, Newton restricted, const double* start, double ceiling) noexcept nogil:
        """Under another solver's restrictions. Leaves in ``theta`` the coefficients that go with tau = ceiling."""
        cdef Py_ssize_t i, n = self.solver.size
        cdef double value, tau, gain, fixed, last = NAN
        cdef double smooth_tau = SMOOTH_TAU if self.solver.thorough else QUICK_SMOOTH_TAU
        cdef Limit none = Limit(-INFINITY, INFINITY)
        cdef Goal goal = goal_of(Accuracy(0, 1e-2, 1e-2))
        if not self.plateaus.gather():
            return none
        self.solver.n_held = 0
        for i in range(restricted.n_given + restricted.n_held):
            self.solver.hold(restricted.rows + i * restricted.size, restricted.values[i])
        # An offset or a held value acts as a coefficient that shrinks with 1 / tau, and may be best far out.
        fixed = sqrt(dot(self.solver.values, self.solver.values, self.solver.n_held))
        for i in range(self.plateaus.family.n_rows if self.plateaus.family.offset else 0):
            fixed = max(fixed, fabs(self.plateaus.family.offset[i]))
        copy(start, n, self.theta)
        # A cluster without a plateau costs at least log 2, and with enough scale the others cost nothing.
        self.plateaus.tau, goal.floor = 0, -0.5
        if not self.solver.climb(self.theta, goal).value > goal.floor:
            return none
        copy(self.solver.point, n, self.theta)
        tau = max(self.solver.reach(self.theta) / 2, 20.0)
        for _ in range(MOST_STRIDES):
            self.plateaus.tau = tau
            value = self.solver.climb(self.theta, goal_of(self.solver.accuracy)).value
            gain = value - last
            if isnan(value):
                return none
            for i in range(n):
                self.path[i] = self.theta[i] / tau
                if not isnan(last):
                    self.path[i] = (self.theta[i] - self.before[i]) / (tau - tau / STRIDE)
            if fabs(gain) < (THOROUGH_GAIN if self.solver.thorough else QUICK_GAIN):
                add_scaled(ceiling - tau, self.path, n, self.theta)
                return Limit(value + gain / (STRIDE - 1), max(
                    WIDE * tau / self.plateaus.narrowest, smooth_tau * (gain * tau / (STRIDE - 1) < KINKED),
                    SMOOTH_TAU * fixed))
            copy(self.theta, n, self.before)
            add_scaled((STRIDE - 1) * tau, self.path, n, self.theta)
            last, tau = value, tau * STRIDE
        return none
