"""Profile-likelihood limits, by following the restricted maximum until it falls to a cutoff."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, isnan, sqrt

from rarefit._kernels.algebra cimport add_scaled, dot
from rarefit._kernels.arrays cimport copy, doubles, fill, new_doubles
from rarefit._kernels.likelihood cimport Workspace
from rarefit._kernels.newton cimport Accuracy, Newton

cnp.import_array()

cdef double FAR = 1000  # Far enough to see a limit at infinite tau, and well short of tau's ceiling.
cdef double LONGEST_SHIFT = 16  # Of the log odds in one step, lest a soft penalty's determinant vanish unseen.


@cython.final
cdef class Profiler(Workspace):
    """The profile of t = direction @ theta, for a unit vector. It takes over the search's restriction.

    The direction may be the axis of the search's bounded parameter, which then runs from 0 to ``ceiling``.
    ``restart`` is a moderate point to start afresh from.
    """

    def __init__(self, Newton search, cnp.ndarray direction, cnp.ndarray restart):
        cdef Py_ssize_t n = search.size
        self.search, self.size, self.ceiling = search, n, search.ceiling
        self.owner, self.direction, self.restart = (direction, restart), doubles(direction), doubles(restart)
        self.on_axis = search.bounded and self.direction[n - 1] != 0
        if not self.on_axis:
            search.restrict(direction.reshape(1, -1), new_doubles(1))
        self.theta = self.zeros(4 * n)
        self.inside, self.path, self.inside_path = self.theta + n, self.theta + 2 * n, self.theta + 3 * n

    cdef double solve_at(self, double t, bint everywhere, Accuracy accuracy) noexcept nogil:
        """The restricted maximum from ``theta``, the global one or the nearest. Sets its error, slope and path."""
        cdef double value, lower = t if self.on_axis else 0, upper = t if self.on_axis else self.ceiling
        self.search.values[0] = t
        self.search.pinned, self.search.lower, self.search.upper = self.on_axis, lower, upper
        if everywhere:
            value = self.search.maximize(self.theta)
            self.search.lower, self.search.upper = lower, upper
            self.search.revisit(self.theta)
        else:
            value = self.search.climb(self.theta, accuracy)
        self.error = 0 if everywhere else self.search.decrement
        self.slope = self.search.tangent(self.direction, self.path)
        return value

    cdef double find_limit(self, double top, double drop, int side, double scale, bint from_infinity) noexcept nogil:
        """Newton's method on the signed root of the deviance, kept within a bracket.

        Points are followed by local climbs, and the whole space is searched only at the answer.
        """
        cdef Py_ssize_t n = self.size
        cdef double target = sqrt(2 * drop), origin = dot(self.direction, self.inside, n)
        cdef double inner = NAN if from_infinity else origin, outer = NAN, last = origin
        cdef double t = origin if from_infinity else origin + side * scale * target, stride = scale * target
        cdef double value, root, miss, move, proposal, close = 1e-4
        cdef bint everywhere = False, bracketed, barrier = self.on_axis and self.search.likelihood.barrier
        cdef bint barrier_off_axis = self.search.likelihood.barrier and not self.on_axis
        cdef Accuracy accuracy = Accuracy(1e-9, 3e-3, 3e-3)
        cdef int iteration
        copy(self.inside, n, self.theta)
        copy(self.inside_path, n, self.path)
        for iteration in range(200):
            if self.on_axis:
                t = min(max(t, 0.0), self.ceiling)
            elif self.search.bounded and side * inner < FAR < side * t:
                t = side * FAR
            if barrier_off_axis and isnan(outer):
                t = last + side * min(side * (t - last), LONGEST_SHIFT / self.search.reach(self.path))
            add_scaled(t - last, self.path, n, self.theta)
            value = self.solve_at(t, everywhere, accuracy)
            if isnan(value) or (not everywhere and self.search.unbounded(self.theta)):
                everywhere, outer = True, outer if everywhere else NAN
                copy(self.restart, n, self.theta)
                value = self.solve_at(t, True, accuracy)
            if isnan(value):
                return NAN
            root = sqrt(2 * max(top - value, 0.0))
            miss = fabs(root - target)
            move = (root - target) * root / self.slope
            bracketed = fabs(outer - inner) < 1e-10 * (fabs(inner) + (0 if barrier else scale))
            if iteration == 0 and miss < 0.05 and not from_infinity:
                close = 5e-4  # The root is so nearly linear that the last correction can be longer.
            if bracketed or (miss < (1e-7 if self.search.drifted else close) and side * self.slope < 0
                             and self.error < 5e-7):
                proposal = t if bracketed else t + move
                if everywhere or not self.search.may_hide_maxima():
                    return proposal
                everywhere, outer, last = True, NAN, t
                if self.search.maximize(self.theta) < value + 1e-8 and not (bracketed and miss > close):
                    return proposal
                fill(self.path, n, 0)
                everywhere = self.search.bounded or iteration > 40  # Without tau, the new branch can be followed.
                continue
            if value > top - drop + self.error:
                if barrier and t == self.ceiling:
                    return self.past_ceiling(value - top + drop)
                if self.on_axis and t == (self.ceiling if side > 0 else 0):
                    return INFINITY if side > 0 else 0
                if not self.on_axis and self.search.unbounded(self.theta) and self.endless(t, side, value - top + drop):
                    return side * INFINITY
                if self.on_asymptote() and side * self.slope < 0:
                    value = self.solve_at(t, False, self.search.accuracy)
                    return t + (top - drop - value) / self.slope
                inner = t
                copy(self.theta, n, self.inside)
                copy(self.path, n, self.inside_path)
            elif value < top - drop - self.error:
                outer = t
            if miss < 0.02 or iteration > 4:
                accuracy = Accuracy(1e-9, 5e-7, 5e-7) if iteration < 3 else self.search.accuracy

            proposal = t + move if side * self.slope < 0 and root > 0.01 else NAN
            stride *= 2
            if isnan(inner):
                if not 0 <= side * (t - proposal) < stride:
                    proposal = t - side * stride
            elif isnan(outer):
                if not 0 <= side * (proposal - inner) < stride:
                    proposal = inner + side * stride
            elif not (side * (proposal - inner) >= 0 and side * (outer - proposal) > 0) or iteration % 8 == 7:
                proposal = sqrt(inner * max(outer, 1e-12 * inner)) if barrier else (inner + outer) / 2
            if fabs(proposal - inner) < fabs(proposal - t):
                copy(self.inside, n, self.theta)
                copy(self.inside_path, n, self.path)
                t = inner
            last, t = t, proposal
        return NAN

    cdef bint on_asymptote(self) noexcept nogil:
        """Along a separation, the soft penalty falls so slowly that its straight tail must be extrapolated."""
        return self.search.likelihood.barrier and self.search.likelihood.fading and not self.on_axis

    cdef double past_ceiling(self, double room) noexcept nogil:
        """Where a penalized profile, by now -c log t - b / t, falls by ``room`` from its value at the ceiling."""
        cdef double far = self.slope * self.ceiling, growth = 0, gap
        self.solve_at(self.ceiling / 2, False, self.search.accuracy)
        gap = self.slope * self.ceiling / 2 - far  # b / ceiling
        for _ in range(4):
            growth = (room + gap * (1 - exp(-growth))) / (gap - far)
        return self.ceiling * exp(growth)

    cdef bint endless(self, double t, int side, double room) noexcept nogil:
        """Whether a profile that a huge tau holds ``room`` above the cutoff stays above it for ever."""
        if self.search.likelihood.barrier:
            return False
        if self.theta[self.size - 1] == self.ceiling and fabs(t) < 100:
            return True  # At infinite tau, one finite value is as good as another.
        return side * t > 100 and side * self.slope * fabs(t) > -room

    def limit(self, cnp.ndarray start, cnp.ndarray path, double scale, double top, double drop, int side):
        """Where the profile has fallen by ``drop`` from ``top``, going from a maximum towards one side.

        ``path`` guesses how theta moves with t, and ``scale`` the standard error of t. The
        start is None if the maximum lies at infinity on the other side. NaN on failure.
        """
        cdef double result
        cdef bint from_infinity = start is None
        copy(self.restart if from_infinity else doubles(start), self.size, self.inside)
        copy(doubles(path), self.size, self.inside_path)
        self.search.drifted = False
        with nogil:
            result = self.find_limit(top, drop, side, scale, from_infinity)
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
                if i and self.on_asymptote():
                    out[i] = out[i - 1] + self.slope * (t[i] - t[i - 1])
                else:
                    out[i] = self.solve_at(t[i], True, self.search.accuracy)
        return result
