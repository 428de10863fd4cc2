"""A walk along the profile of one linear function of the parameters, which notices each hill that it passes."""

cimport cython
from libc.math cimport copysign, fabs, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, dot
from rarefit._kernels.core.arrays cimport copy
from rarefit._kernels.solve.newton cimport Climb


@cython.final
cdef class Walk(Workspace):
    """``theta`` is the maximizer with ``direction @ theta`` held at ``t``, and ``path`` its derivative in t.

    Stations are meant to be evenly spaced in the logarithm of their distance from a ``pole``.
    """

    def __init__(self, Newton solver):
        self.solver, self.theta = solver, self.zeros(2 * solver.size)
        self.path = self.theta + solver.size

    cdef void begin(self, const double* direction, double pole, const double* theta, const double* path,
                    double value, double slope) noexcept nogil:
        """Start at a maximum. The direction is a unit vector, orthogonal to the solver's restrictions."""
        copy(theta, self.solver.size, self.theta)
        copy(path, self.solver.size, self.path)
        self.direction, self.pole, self.t = direction, pole, dot(direction, theta, self.solver.size)
        self.last = Station(value, min(slope * fabs(self.t - pole), 0.0), False, False)

    cdef Station advance(self, double t, Goal goal, double noise) noexcept nogil:
        """Follow the tangent to t and climb there. A hill is ignored if it is lower than ``noise``."""
        add_scaled(t - self.t, self.path, self.solver.size, self.theta)
        self.solver.hold(self.direction, t)
        cdef Climb climb = self.solver.climb(self.theta, goal)
        cdef double slope = self.solver.tangent(self.direction, self.path) * copysign(t - self.pole, t - self.t)
        self.solver.let_go()
        cdef bint past_hill = slope <= 0 < self.last.slope
        if slope <= 0 and not past_hill and climb.value > goal.floor:
            # The cubic through two falling stations rises in between if they are too nearly level.
            past_hill = (climb.value - self.last.value - noise) / fabs(log((t - self.pole) / (self.t - self.pole))) > (
                slope + self.last.slope + sqrt(slope * self.last.slope)) / 3
        self.t, self.last = t, Station(climb.value, slope, climb.linear, past_hill)
        return self.last
