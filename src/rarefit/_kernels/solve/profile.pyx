"""Profile-likelihood limits, by following the restricted maximum until it falls to a cutoff."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, isnan, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, dot
from rarefit._kernels.core.arrays cimport copy, doubles, new_doubles
from rarefit._kernels.solve.newton cimport Climb, goal_of
from rarefit._kernels.solve.search cimport Maximum

cnp.import_array()

cdef int MOST_TRIALS = 200
cdef int MOST_FAILURES = 6
cdef double FAR = 1000  # Far enough to see a limit at infinite tau, and well short of tau's ceiling.
cdef double MODERATE = 100  # Smaller values do not scale with an infinite tau.
# The last correction of the root is not checked. Its error is about its square, so this leaves 1e-8,
cdef double CLOSE = 1e-4
cdef double LUCKY = 0.05  # and five times this will do if the first guess missed by so little: the root is linear.
cdef double FAR_CLOSE = 5e-3  # Close enough where values are extrapolated.
cdef double NEAR = 0.02  # From this miss on, climbs are FINE.
cdef double SHORT_MISS = 3e-3  # After a short step, one this small is corrected to about 1e-7.
cdef Accuracy FIRST = Accuracy(1e-9, 0.15, 0.15)  # The first guess at t is too poor to repay a second evaluation.
cdef Accuracy ROUGH = Accuracy(1e-9, 3e-3, 3e-3)
cdef Accuracy FINE = Accuracy(1e-9, 5e-7, 5e-7)


@cython.final
cdef class Profiler(Workspace):
    """The profile of t = direction @ theta, for a unit vector. ``restart`` is a moderate point to start afresh from.

    The direction may be the axis of a bounded parameter, which runs from 0 to a ``ceiling`` that stands for infinity.
    """

    def __init__(self, Search search, cnp.ndarray direction, cnp.ndarray restart):
        cdef Py_ssize_t j, n = search.size
        self.search, self.solver, self.size = search, search.solver, n
        self.owner, self.direction, self.restart = (direction, restart), doubles(direction), doubles(restart)
        for j in range(self.solver.first_bounded, n):
            self.ceiling = self.solver.upper[j] if self.direction[j] == 1 else self.ceiling
        self.theta = self.zeros(4 * n)
        self.inside, self.path, self.inside_path = self.theta + n, self.theta + 2 * n, self.theta + 3 * n

    cdef Point climb_at(self, double t, Accuracy accuracy) noexcept nogil:
        """The restricted maximum nearest to ``theta``. Also sets ``path``, its derivative in t."""
        self.solver.hold(self.direction, t)
        accuracy.value = self.solver.accuracy.value
        cdef Climb climb = self.solver.climb(self.theta, goal_of(accuracy))
        self.solver.let_go()
        return Point(climb.value, self.solver.tangent(self.direction, self.path), climb.decrement, climb.linear)

    cdef Point search_at(self, double t) noexcept nogil:
        """The same for the global maximum."""
        self.solver.hold(self.direction, t)
        cdef Maximum found = self.search.maximize(self.theta, NULL, NULL)
        self.search.revisit(self.theta)
        self.solver.refactor()
        self.solver.let_go()
        return Point(found.value, self.solver.tangent(self.direction, self.path), 0, found.linear)

    cdef bint may_hide_maxima(self, double t) noexcept nogil:
        self.solver.hold(self.direction, t)
        cdef bint result = self.search.may_hide_maxima()
        self.solver.let_go()
        return result

    cdef double find_limit(self, double top, double drop, int side, double scale, bint from_infinity,
                           double* slope) noexcept nogil:
        """Newton's method on the signed root of the deviance, kept within a bracket. Starts from ``inside``.

        Points are followed by local climbs, and the whole space is searched only at the answer.
        """
        cdef Py_ssize_t n = self.size
        cdef double target = sqrt(2 * drop), cutoff = top - drop, origin = dot(self.direction, self.inside, n)
        cdef double inner = NAN if from_infinity else origin, outer = NAN, last = origin
        cdef double t = origin if from_infinity else origin + side * scale * target, stride = scale * target
        cdef double root, miss, move, proposal, close = CLOSE, noise = 10 * self.solver.accuracy.value
        cdef bint everywhere = False, linear = False, bracketed, arrived, on_axis = self.ceiling > 0
        cdef bint barrier = self.solver.likelihood.barrier, bounded = self.solver.first_bounded < n
        cdef Accuracy accuracy = ROUGH if bounded or from_infinity else FIRST
        cdef Point point
        cdef int trial, failures = 0
        copy(self.inside, n, self.theta)
        copy(self.inside_path, n, self.path)
        for trial in range(MOST_TRIALS):
            if on_axis:
                t = min(max(t, 0.0), self.ceiling)
            elif barrier:  # Stay short of the ceiling, past which the profile is extrapolated.
                t = last + (t - last) / max(1.0, 2 * self.height(self.path, t - last))
            elif bounded and side * inner < FAR < side * t:
                t = side * FAR
            add_scaled(t - last, self.path, n, self.theta)
            if self.search.extrapolates and self.search.runs_off(self.theta):  # A local climb would be slow.
                everywhere = True
            point = self.search_at(t) if everywhere else self.climb_at(t, accuracy)
            if isnan(point.value) or (not (everywhere or barrier) and self.search.runs_off(self.theta)):
                everywhere, outer = True, outer if everywhere else NAN
                copy(self.restart, n, self.theta)
                point = self.search_at(t)
            if isnan(point.value):  # Too far out to be fitted, so try nearer.
                failures += 1
                if failures > MOST_FAILURES or isnan(inner):
                    return NAN
                last, t, stride = inner, inner + (t - inner) / 4, fabs(t - inner) / 8
                copy(self.inside, n, self.theta)
                copy(self.inside_path, n, self.path)
                continue
            root, slope[0], linear = sqrt(2 * max(top - point.value, 0.0)), point.slope, linear or point.linear
            miss, move = fabs(root - target), (root - target) * root / point.slope
            bracketed = fabs(outer - inner) < 1e-10 * (fabs(inner) + (0 if barrier and on_axis else scale))
            if trial == 0 and miss < LUCKY and not from_infinity:
                close = 5 * CLOSE
            if self.search.extrapolates and self.search.runs_off(self.theta):
                bracketed |= miss < FAR_CLOSE or fabs(outer - inner) < FAR_CLOSE * fabs(inner)
            arrived = miss < (10 * noise if linear else close) and point.error < FINE.linear + 1e-13 * fabs(top)
            if miss < SHORT_MISS and not linear:
                arrived |= self.solver.is_short(fabs(move) * self.solver.reach(self.path))
            if bracketed or (arrived and side * point.slope < 0):
                if everywhere or not self.may_hide_maxima(t) or (
                        self.search_at(t).value < point.value + noise and not (bracketed and miss > close)):
                    return t if bracketed else t + move
                # Another branch is higher. Without bounded parameters, local climbs can follow it.
                everywhere, outer, last = bounded or trial > MOST_TRIALS // 5, NAN, t
                continue
            if point.value > cutoff + point.error:
                if on_axis and t == (self.ceiling if side > 0 else 0):
                    return self.past_ceiling(point, point.value - cutoff) if side > 0 else 0
                if not on_axis and self.endless(t, point.slope, side, point.value - cutoff):
                    return side * INFINITY
                if barrier and not on_axis and self.height(self.theta, 1) > 0.25 and side * point.slope < 0:
                    # Everything now scales with t, and the penalty falls in a straight line.
                    point = self.climb_at(t, self.solver.accuracy)
                    return t + (cutoff - point.value) / point.slope
                inner = t
                copy(self.theta, n, self.inside)
                copy(self.path, n, self.inside_path)
            elif point.value < cutoff - point.error:
                outer = t
            if trial == 0:
                accuracy = ROUGH
            if (miss < NEAR and point.error < ROUGH.linear) or trial > 4:
                accuracy = FINE if trial < 3 else self.solver.accuracy

            proposal = t + move if side * point.slope < 0 and root > 0.01 else NAN
            stride *= 2 if isnan(outer - inner) else 1  # Another branch may yet open a bracket again.
            if isnan(inner):
                if not 0 <= side * (t - proposal) < stride:
                    proposal = t - side * stride
            elif isnan(outer):
                if not 0 <= side * (proposal - inner) < stride:
                    proposal = inner + side * stride
            elif not (side * (proposal - inner) >= 0 and side * (outer - proposal) > 0) or trial % 8 == 7:
                proposal = sqrt(inner * max(outer, 1e-12 * inner)) if barrier and on_axis else (inner + outer) / 2
            if fabs(proposal - inner) < fabs(proposal - t):
                copy(self.inside, n, self.theta)
                copy(self.inside_path, n, self.path)
                t = inner
            last, t = t, proposal
        return NAN

    cdef double height(self, const double* vector, double factor) noexcept nogil:
        """The largest share of any parameter's ceiling that a multiple of this vector reaches."""
        cdef Py_ssize_t j
        cdef double result = 0
        for j in range(self.solver.first_bounded, self.size):
            result = max(result, factor * vector[j] / self.solver.upper[j])
        return result

    cdef double past_ceiling(self, Point point, double room) noexcept nogil:
        """Where a profile with a barrier, by now -c log t - b / t, falls by ``room`` from its value at the ceiling."""
        if not self.solver.likelihood.barrier:
            return INFINITY
        cdef double far = point.slope * self.ceiling, growth = 0
        cdef double gap = self.climb_at(self.ceiling / 2, self.solver.accuracy).slope * self.ceiling / 2 - far
        for _ in range(4):
            growth = (room + gap * (1 - exp(-growth))) / (gap - far)
        return self.ceiling * exp(growth)

    cdef bint endless(self, double t, double slope, int side, double room) noexcept nogil:
        """Whether a huge tau holds the profile ``room`` above the cutoff, and will for ever."""
        if self.solver.likelihood.barrier or not self.search.runs_off(self.theta):
            return False
        if self.solver.on_bound(self.theta, self.solver.upper) and self.search.scales(self.theta, side * t):
            return True
        return side * t > MODERATE and side * slope * fabs(t) > -room

    def limit(self, cnp.ndarray start, cnp.ndarray path, double scale, double top, double drop, int side):
        """Where the profile has fallen by ``drop`` from ``top``, going from a maximum towards one side.

        ``path`` guesses how theta moves with t, and ``scale`` the standard error of t. The
        start is None if the maximum lies at infinity on the other side. NaN on failure.
        """
        cdef double result, slope
        cdef bint from_infinity = start is None
        copy(self.restart if from_infinity else doubles(start), self.size, self.inside)
        copy(doubles(path), self.size, self.inside_path)
        with nogil:
            result = self.find_limit(top, drop, side, scale, from_infinity, &slope)
        return result

    def trace(self, cnp.ndarray points):
        """The profile at each point in turn, each search starting from the last."""
        result = new_doubles(points.shape[0])
        cdef double* out = doubles(result)
        cdef const double* t = doubles(points)
        cdef Py_ssize_t i
        copy(self.restart, self.size, self.theta)
        with nogil:
            for i in range(points.shape[0]):
                out[i] = self.search_at(t[i]).value
        return result
