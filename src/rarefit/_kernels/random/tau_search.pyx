"""The global maximum of a likelihood with one random intercept.

At fixed tau the likelihood is concave, so every maximum shows in the profile over tau. After one
climb, the search walks that profile in both directions and climbs each further hill it passes.
Once nothing but its limit at infinite tau can be higher, it goes straight there.
"""

cimport cython
from libc.math cimport INFINITY, NAN, fabs, isnan, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, dot
from rarefit._kernels.core.arrays cimport copy
from rarefit._kernels.random.intercept cimport INFINITE_TAU, LOGISTIC_PRECISION, spread_at, tau_at
from rarefit._kernels.solve.newton cimport Accuracy, Climb, Newton, goal_of

# The paces are the quickest that missed no maximum of a dense grid on simulated sparse data.
cdef Pace THOROUGH = Pace(ratio=1.35, tolerance=1e-3, depth=5, least_tau=5)
cdef Pace QUICK = Pace(ratio=1.7, tolerance=1e-2, depth=2, least_tau=1.5)
cdef double NOISE = 0.02  # The decrement left at a station, and so about the error of its value.
cdef double BELOW = 0.01  # The error allowed in a station, as a share of how far below the floor it is expected,
cdef double ROUGHEST = 1e-3  # but at most this for each cluster.
cdef double LEVEL = 3e-3  # Within this of the best value and of flat, what looks like a hill is such error.
cdef double STEEP = -0.3  # A slope in log tau that, past STEEP_TAU, was never seen to turn; 0.3 of the depth then does.
cdef double STEEP_TAU = 6
cdef double LARGE_TAU = 16  # Beyond it the profile is nearly linear in 1 / tau, and stations can be STRIDE apart.
cdef double STRIDE = 8
cdef double LIMIT_TAU = 6  # From here on, finding the limit costs less than another station.
cdef double HUGE_TAU = 100  # Beyond it, coefficients scale with tau.
cdef double LARGEST_START = 4  # From a larger tau, Newton's steps are a poor guide.
cdef double SHARP_LEAD = 6  # A restriction with a larger score statistic may change the profile's shape.
cdef int SHARP_STATIONS = 3  # A peak is sharp if the walk ends in fewer stations, or as many if clusters are alike.
# In simulated clusters of similar size, a peak that is expected to fall this far by the next station had no rival.
cdef double LONE_PEAK = 2
cdef double CERTAIN = 1e-5  # A log-likelihood this near 0 predicts every outcome perfectly.


@cython.final
cdef class TauSearch(Search):
    """The solver's likelihood is ``mixed``, perhaps with a penalty. Its last parameter is the spread.

    ``largest_tau`` is lowered only to keep an estimate moderate.
    """

    def __init__(self, Newton solver, Mixed mixed, double largest_tau):
        Search.__init__(self, solver)
        cdef Py_ssize_t n = self.size
        self.mixed, self.walk, self.pace = mixed, Walk(solver), THOROUGH if solver.thorough else QUICK
        if largest_tau == INFINITE_TAU and not solver.likelihood.barrier:
            self.limits = LimitSearch(mixed.family, solver.thorough)
        self.scratch, self.behind = self.zeros(5 * n), self.zeros(n)
        self.candidate, self.ascent, self.axis = self.scratch + 2 * n, self.scratch + 3 * n, self.scratch + 4 * n
        self.axis[n - 1], self.largest_tau = 1, largest_tau
        solver.set_bounds(n - 1, 0, self.ceiling())

    cdef double ceiling(self) noexcept nogil:
        """The spread that stands for infinity."""
        return spread_at(self.largest_tau, self.mixed.knee)

    cdef double held_spread(self) noexcept nogil:
        """The value at which a restriction holds the spread, or NaN."""
        cdef Py_ssize_t i
        for i in range(self.solver.n_given + self.solver.n_held):
            if self.solver.rows[(i + 1) * self.size - 1] != 0:
                return self.solver.values[i] / self.solver.rows[(i + 1) * self.size - 1]
        return NAN

    cdef bint only_limit_beyond(self, const double* theta, Limit* limit) noexcept nogil:
        """Whether every larger tau is below the limit, which is sought at the first need."""
        cdef double tau = tau_at(theta[self.size - 1], self.mixed.knee)
        if self.limits is None or tau < 0.99 * LIMIT_TAU:
            return False
        if isnan(limit.value):
            limit[0] = self.limits.find(self.solver, theta, INFINITE_TAU)
        return tau >= min(limit.safe_tau, INFINITE_TAU / STRIDE) and limit.value > -INFINITY

    cdef Maximum ascend(self, double* theta, double upper, Goal goal, Limit* limit) noexcept nogil:
        """Climb with tau free, raising the ``upper`` bound in strides; Newton alone would creep to infinity."""
        cdef Py_ssize_t last = self.size - 1
        cdef double gain, before, ceiling = self.ceiling()
        upper = min(max(spread_at(LIMIT_TAU, self.mixed.knee), theta[last], upper), ceiling)
        self.solver.set_bounds(last, upper if theta[last] == ceiling else 0, upper)
        cdef Climb climb = self.solver.climb(theta, goal)
        cdef bint linear = climb.linear
        goal = goal_of(self.solver.accuracy)
        while theta[last] == upper and not isnan(climb.value):
            self.solver.hold(self.axis, upper)
            self.solver.refactor()
            gain = self.solver.tangent(self.axis, self.ascent) * upper  # What is left, if the gap closes as 1 / tau.
            self.solver.let_go()
            if gain < -1e-6:
                self.solver.set_bounds(last, 0, upper)
                climb = self.solver.climb(theta, goal)
                break
            if upper == ceiling:
                climb.value += max(gain, 0.0)
                break
            if self.only_limit_beyond(theta, limit) and limit.value > climb.value - self.solver.accuracy.linear:
                copy(self.limits.theta, last, theta)
                theta[last], climb.value, linear = ceiling, limit.value, True
                break
            upper = min((upper + self.mixed.knee) * (STRIDE if upper > LARGE_TAU else 3), ceiling)
            copy(theta, self.size, self.behind)
            add_scaled(upper - theta[last], self.ascent, self.size, theta)
            self.solver.set_bounds(last, upper, upper)
            before, climb = climb.value, self.solver.climb(theta, goal)
            linear |= climb.linear
            if climb.value < before - 100 * self.solver.accuracy.linear - 1e-6:  # The stride passed over a hill.
                copy(self.behind, self.size, theta)
                self.solver.set_bounds(last, 0, upper)
                climb = self.solver.climb(theta, goal)
                break
        self.solver.set_bounds(last, 0, ceiling)
        return Maximum(climb.value, linear or climb.linear)

    cdef Maximum consider(self, double* theta, Maximum best, Maximum found, Lead* wanted) noexcept nogil:
        """Keep the better of theta and ``candidate``. A tie goes to 0, and then to infinity."""
        cdef Py_ssize_t last = self.size - 1
        cdef double tie = 30 * self.solver.accuracy.linear + self.solver.accuracy.value
        if wanted:
            wanted.decrement, wanted.unimodal = INFINITY, False
        cdef bint infinite = self.candidate[last] == self.ceiling()
        self.maxima.record(self.candidate, found.value)
        if infinite or theta[last] == self.ceiling():  # The integrals' error grows with the finite one's tau.
            tie = max(tie, min(tie * min(theta[last], self.candidate[last]) / 10, 1e-6))
        if not found.value <= best.value + tie or (
                found.value > best.value - tie and theta[last] != 0 and (infinite or self.candidate[last] == 0)):
            best.value = found.value
            copy(self.candidate, self.size, theta)
        return Maximum(best.value, best.linear or found.linear)

    cdef bint is_outdone(self, Station station, Maximum best) noexcept nogil:
        """Whether a hill beside a station would be below the best, which is all that a quick search wants."""
        return not self.solver.thorough and station.value + fabs(station.slope) + 3 * NOISE < best.value

    cdef Maximum survey(self, int side, Origin origin, double* theta, Maximum best, Limit* limit,
                        Lead* wanted) noexcept nogil:
        """Walk one way from the origin, and keep the best maximum in theta."""
        cdef double knee = self.mixed.knee, spread = origin.theta[self.size - 1], tau = tau_at(spread, knee)
        cdef double end = self.ceiling() if side > 0 else 0, ratio, noise, previous, floor, below
        cdef Station station, before
        cdef Goal goal
        cdef Maximum found
        cdef int count = 0
        cdef bint lone = self.mixed.similar_sizes and not self.solver.thorough  # No rival hides near 0.
        if side < 0 and self.solver.likelihood.barrier:
            end = min(spread, 0.02 * knee)
        self.walk.begin(self.axis, -knee, origin.theta, origin.path, origin.value, side * origin.slope)
        while spread != end and not isnan(best.value):
            before, floor, ratio = self.walk.last, best.value - self.pace.depth, self.pace.ratio
            if self.solver.thorough and before.slope < 0 and before.value < floor - self.pace.depth:
                ratio *= ratio  # A rival would have to rise over as long a way as this has fallen.
            ratio = STRIDE if tau > LARGE_TAU * (1 if side > 0 else 4) else ratio
            previous, spread = spread, (spread + knee) * (ratio if side > 0 else 1 / ratio) - knee
            spread = min(spread, end) if side > 0 else max(spread, end)
            tau, count = tau_at(spread, knee), count + 1
            goal, noise = goal_of(Accuracy(self.pace.tolerance, NOISE, 5 * NOISE)), NOISE
            below = floor - before.value - before.slope * log(ratio)
            goal.coarse = max(self.pace.tolerance, min(BELOW * below, ROUGHEST * self.mixed.family.n_clusters))
            if tau >= LARGE_TAU * (2 if self.is_outdone(before, best) else 1):
                goal, noise = goal_of(self.solver.accuracy), 100 * self.solver.accuracy.value
            goal.floor = floor
            station = self.walk.advance(spread, goal, 100 * self.solver.accuracy.value)
            if isnan(station.value):
                break
            best.linear |= station.linear
            if wanted and wanted.unimodal:
                # The score test at each station tells how the unrestricted profile differs from this one.
                self.solver.hold(self.axis, spread)
                wanted.unimodal = (count < SHARP_STATIONS + self.mixed.similar_sizes and station.slope <= 0
                                   and not best.linear
                                   and self.solver.release() - origin.released < best.value - station.value)
                self.solver.let_go()
            if fabs(station.value - best.value) + fabs(station.slope) + fabs(before.slope) < LEVEL:
                station.past_hill &= self.solver.thorough
            station.past_hill &= not (self.is_outdone(station, best) and self.is_outdone(before, best))
            if station.past_hill or (spread == end and (station.slope > 0 or (
                    station.value > best.value - noise and (side > 0 or station.slope > -noise)))):
                copy(self.walk.theta, self.size, self.candidate)
                # The hill may lie anywhere up to the previous station, and a stride could pass over it.
                found = self.ascend(self.candidate, previous, goal_of(self.solver.accuracy), limit)
                best = self.consider(theta, best, found, wanted)
                if spread == 0 and theta[self.size - 1] != 0 and self.solver.thorough:
                    # On a flat profile, rounding error can lead that climb away from the tie at 0.
                    copy(self.walk.theta, self.size, self.candidate)
                    self.solver.set_bounds(self.size - 1, 0, 0)
                    found.value = self.solver.climb(self.candidate, goal_of(self.solver.accuracy)).value
                    self.solver.set_bounds(self.size - 1, 0, self.ceiling())
                    if found.value > best.value - self.solver.accuracy.value:
                        best = self.consider(theta, best, found, wanted)
            if side > 0 and station.slope <= 0 and tau > self.pace.least_tau and station.value < (
                    best.value - self.pace.depth * (0.3 if tau > STEEP_TAU and station.slope < STEEP else 1)):
                break
            if side < 0 and lone and station.slope < 0 and station.value < best.value - self.pace.depth:
                break
            if side > 0 and self.only_limit_beyond(self.walk.theta, limit):
                break
        if side > 0 and limit.value > -INFINITY:
            copy(self.limits.theta, self.size - 1, self.candidate)
            self.candidate[self.size - 1] = end
            return self.consider(theta, best, Maximum(limit.value, True), wanted)
        return best

    cdef bint stands_alone(self, Origin origin) noexcept nogil:
        cdef Py_ssize_t i, n = self.size
        cdef double curvature = 0, stride = (self.pace.ratio - 1) * (origin.theta[n - 1] + self.mixed.knee)
        for i in range(n):
            curvature += origin.path[i] * dot(self.solver.likelihood.information + i * n, origin.path, n)
        # Only half of any slope counts, since it flattens.
        return self.mixed.similar_sizes and stride * (stride * curvature - origin.slope) / 2 > LONE_PEAK

    cdef Maximum maximize(self, double* theta, const Lead* given, Lead* wanted) noexcept nogil:
        cdef Py_ssize_t i, n = self.size, last = n - 1
        cdef Goal goal = self.follow(given, theta)
        cdef double knee = self.mixed.knee, tau = tau_at(theta[last], knee), held = self.held_spread()
        cdef double target = sqrt(dot(self.solver.values, self.solver.values, self.solver.n_given + self.solver.n_held))
        target = min(tau, max(LARGEST_START, target)) if isnan(held) else tau_at(held, knee)
        self.solver.set_bounds(last, 0, self.ceiling())
        if target != tau:  # Keeping the marginal risks about the same gives a start that Newton can use.
            for i in range(last):
                theta[i] *= sqrt((1 + LOGISTIC_PRECISION * target * target) / (1 + LOGISTIC_PRECISION * tau * tau))
            theta[last], goal.decrement = spread_at(target, knee), 0
        if not isnan(held):
            return Search.maximize(self, theta, NULL, wanted)
        cdef Limit limit = Limit(NAN, INFINITY)
        cdef Maximum best = self.ascend(theta, 0, goal, &limit)
        self.maxima.count = 0
        self.maxima.record(theta, best.value)
        self.look_ahead(best, wanted)
        if isnan(best.value) or (given and given.unimodal and not best.linear and isnan(limit.value)):
            return best
        cdef Origin origin = Origin(self.scratch, self.scratch + n, best.value, 0, 0)
        copy(theta, n, origin.theta)
        cdef bint at_limit = theta[last] == self.ceiling() and best.value == limit.value
        if at_limit:  # The way down starts from the last climb.
            copy(self.solver.point, n, origin.theta)
        self.solver.hold(self.axis, origin.theta[last])
        self.solver.refactor()
        origin.slope = self.solver.tangent(self.axis, origin.path) * (theta[last] == 0)
        cdef bint alone = (given and given.simulated or wanted and wanted.simulated) and self.stands_alone(origin)
        if wanted and wanted.decrement < SHARP_LEAD and not self.runs_off(theta):
            wanted.unimodal, origin.released = True, self.solver.release()
        self.solver.let_go()
        if alone and isnan(limit.value):
            return best
        best = self.survey(-1, origin, theta, best, &limit, wanted)
        if -CERTAIN < best.value < CERTAIN or at_limit:
            return best
        return self.survey(1, origin, theta, best, &limit, wanted)

    cdef void revisit(self, const double* theta) noexcept nogil:
        self.solver.evaluate(theta, self.solver.accuracy.value, True)

    cdef bint runs_off(self, const double* theta) noexcept nogil:
        return theta[self.size - 1] > HUGE_TAU

    cdef bint scales(self, const double* theta, double outward) noexcept nogil:
        return fabs(outward) < HUGE_TAU  # One such value is as good as another.

    cdef bint may_hide_maxima(self) noexcept nogil:
        return isnan(self.held_spread())
