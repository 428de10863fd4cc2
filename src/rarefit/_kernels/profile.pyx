"""Profile-likelihood limits, by following the restricted maximum until it falls to a cutoff."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isnan, sqrt

from rarefit._kernels.algebra cimport add_scaled, dot
from rarefit._kernels.arrays cimport copy, doubles, new_doubles
from rarefit._kernels.likelihood cimport Workspace
from rarefit._kernels.newton cimport Accuracy, Newton

cnp.import_array()

cdef double FAR = 1000  # Far enough to see a limit at infinite tau, and well short of tau's ceiling.


@cython.final
cdef class Profiler(Workspace):
    """The profile of t = direction @ theta, for a unit vector. It takes over the search's restriction.

    The direction may be the axis of the search's bounded parameter, which then runs from 0 to ``ceiling``.
    """

    cdef Newton search
    cdef Py_ssize_t size
    cdef const double* direction
    cdef double* theta
    cdef double* inside
    cdef double* path
    cdef double* inside_path
    cdef object owner
    cdef bint on_axis
    cdef double ceiling, slope

    def __init__(self, Newton search, cnp.ndarray direction):
        cdef Py_ssize_t n = search.size
        self.search, self.size, self.ceiling = search, n, search.ceiling
        self.owner, self.direction = direction, doubles(direction)
        self.on_axis = search.bounded and self.direction[n - 1] != 0
        if not self.on_axis:
            search.restrict(direction.reshape(1, -1), new_doubles(1))
        self.theta = self.zeros(4 * n)
        self.inside, self.path, self.inside_path = self.theta + n, self.theta + 2 * n, self.theta + 3 * n

    cdef double solve_at(self, double t, bint everywhere, Accuracy accuracy) noexcept nogil:
        """The restricted maximum from ``theta``: the global one or the nearest. Sets the slope and the path."""
        cdef double value
        self.search.values[0] = t
        if self.on_axis:
            self.search.pinned, self.search.lower, self.search.upper = True, t, t
        elif self.search.bounded:
            self.search.lower, self.search.upper = 0, self.ceiling
        if everywhere:
            value = self.search.maximize(self.theta)
            if self.search.n_modes > 1 or self.search.bounded:
                self.search.revisit(self.theta)
        else:
            value = self.search.climb(self.theta, accuracy)
        self.slope = self.search.tangent(self.direction, self.path)
        return value

    cdef double find_limit(self, double top, double drop, int side, double scale) noexcept nogil:
        """Newton's method on the signed root of the deviance, kept within a bracket."""
        cdef Py_ssize_t n = self.size
        cdef double inner = dot(self.direction, self.inside, n), outer = NAN, origin = inner
        cdef double t = inner + side * scale * sqrt(2 * drop), last = inner, stride = fabs(t - inner)
        cdef double value, root, move, proposal
        cdef bint everywhere = self.search.unbounded(self.inside), settled, bracketed
        cdef Accuracy accuracy = Accuracy(1e-9, 1e-4, 1e-3)
        cdef int iteration
        copy(self.inside, n, self.theta)
        copy(self.inside_path, n, self.path)
        for iteration in range(300):
            if self.on_axis:
                t = min(max(t, 0.0), self.ceiling)
            elif self.search.bounded and side * inner < FAR < side * t:
                t = side * FAR
            add_scaled(t - last, self.path, n, self.theta)
            value = self.solve_at(t, everywhere, accuracy)
            if isnan(value) and not self.search.signal.stop:
                copy(self.inside, n, self.theta)
                value = self.solve_at(t, True, accuracy)
            if isnan(value):
                return NAN
            everywhere |= self.search.unbounded(self.theta)
            root = sqrt(2 * max(top - value, 0.0))
            move = (root - sqrt(2 * drop)) * root / self.slope
            settled = fabs(root - sqrt(2 * drop)) < 1e-4 and side * self.slope < 0
            if settled and self.search.decrement < 1e-7:
                if everywhere or not self.search.may_hide_maxima():
                    return t + move
                # Only now is the whole space searched. If it holds a higher maximum, the limit lies further out.
                everywhere = True
                if self.solve_at(t, True, accuracy) < value + 1e-8:
                    return t + move
                outer, last = NAN, t
                continue
            if value > top - drop + self.search.decrement:
                if self.on_axis and t == (self.ceiling if side > 0 else 0):
                    return INFINITY if side > 0 else 0
                if not self.on_axis and side * t > 0 and fabs(t) > 100 and self.search.unbounded(self.theta):
                    if side * self.slope * fabs(t) > top - drop - value:
                        return side * INFINITY
                inner = t
                copy(self.theta, n, self.inside)
                copy(self.path, n, self.inside_path)
            elif value < top - drop - self.search.decrement:
                outer = t
            if fabs(root - sqrt(2 * drop)) < 0.02 or iteration > 5:
                accuracy = Accuracy(1e-9, 1e-7 if iteration < 5 else 1e-10, 1e-7)
            bracketed = not isnan(outer)
            if bracketed and fabs(outer - inner) < 1e-10 * (fabs(inner) + scale):
                if everywhere:
                    return inner
                everywhere, outer, bracketed = True, NAN, False
            proposal = t + move if side * self.slope < 0 and root > 0.01 else NAN
            if not bracketed:
                stride = 2 * max(stride, fabs(inner - origin))
                if not 0 <= side * (proposal - inner) < stride:
                    proposal = inner + side * stride
            elif not (side * (proposal - inner) >= 0 and side * (outer - proposal) > 0) or iteration % 8 == 7:
                proposal = (inner + outer) / 2
            if fabs(proposal - inner) < fabs(proposal - t):
                copy(self.inside, n, self.theta)
                copy(self.inside_path, n, self.path)
                t = inner
            last, t = t, proposal
        return NAN

    def limit(self, cnp.ndarray start, cnp.ndarray path, double scale, double top, double drop, int side):
        """Where the profile has fallen by ``drop`` from ``top``, going from a maximum towards one side.

        ``path`` guesses how theta moves with t, and ``scale`` the standard error of t. NaN on failure.
        """
        cdef double result
        copy(doubles(start), self.size, self.inside)
        copy(doubles(path), self.size, self.inside_path)
        with nogil:
            result = self.find_limit(top, drop, side, scale)
        return result

    def trace(self, cnp.ndarray start, cnp.ndarray points):
        """The profile at each point in turn, each search starting from the last."""
        result = new_doubles(points.shape[0])
        cdef double* out = doubles(result)
        cdef const double* t = doubles(points)
        cdef Py_ssize_t i
        copy(doubles(start), self.size, self.theta)
        with nogil:
            for i in range(points.shape[0]):
                out[i] = self.solve_at(t[i], True, self.search.accuracy)
        return result
