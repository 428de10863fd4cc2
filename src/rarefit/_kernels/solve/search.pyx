"""The interface of a search for the global maximum, and the search that a concave likelihood needs: one climb."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs, isnan

from rarefit._kernels.core.algebra cimport add_scaled
from rarefit._kernels.core.arrays cimport copy, copy_of, doubles
from rarefit._kernels.solve.newton cimport Climb, goal_of

cnp.import_array()

cdef enum:
    MOST_MAXIMA = 24

cdef double SAME_POINT = 0.1  # Maxima of equal height within this many log odds are one.
cdef double LONGEST_LEAD = 8  # After a step with a larger decrement, a climb is no quicker than from its start.


@cython.final
cdef class Maxima(Workspace):
    """The distinct local maxima that a search has met: a row each, with the value last."""

    def __init__(self, Newton solver):
        self.solver, self.rows = solver, self.zeros(MOST_MAXIMA * (solver.size + 1))

    cdef bint record(self, const double* theta, double value) noexcept nogil:
        """Say whether it is new. When full, forget the lowest."""
        cdef Py_ssize_t i, n = self.solver.size
        cdef double* gap = self.solver.work
        cdef double* row
        cdef double* lowest = self.rows
        if not value > -INFINITY:
            return False
        for i in range(self.count):
            row = self.rows + i * (n + 1)
            if fabs(row[n] - value) < 100 * self.solver.accuracy.linear + 1e-12 * fabs(value):
                copy(theta, n, gap)
                add_scaled(-1, row, n, gap)
                if self.solver.reach(gap) < SAME_POINT:
                    return False
            lowest = row if row[n] < lowest[n] else lowest
        row = lowest if self.count == MOST_MAXIMA else self.rows + self.count * (n + 1)
        self.count = min(self.count + 1, <Py_ssize_t>MOST_MAXIMA)
        copy(theta, n, row)
        row[n] = value
        return True


cdef class Search(Workspace):
    """Subclasses look for further maxima, including lesser ones within ``margin`` of the highest."""

    def __init__(self, Newton solver):
        self.solver, self.size, self.maxima = solver, solver.size, Maxima(solver)

    def run(self, cnp.ndarray start, cnp.ndarray information=None):
        """The maximizer and the maximum; NaN if the search failed.

        If the start is the unrestricted maximum, its ``information`` saves a step.
        """
        if start.shape[0] != self.size or (information is not None and information.size != self.size * self.size):
            raise ValueError("The start does not match the likelihood.")
        result = copy_of(doubles(start), self.size)
        cdef double* theta = doubles(result)
        cdef double value
        if information is not None:
            self.solver.approach(theta, doubles(information))
        with nogil:
            value = self.maximize(theta, NULL, NULL).value
        return result, value

    def local_maxima(self):
        """Those that the last search met, a row each, with the value last."""
        return copy_of(self.maxima.rows, self.maxima.count * (self.size + 1)).reshape(-1, self.size + 1)

    cdef Goal follow(self, const Lead* given, double* theta) noexcept nogil:
        """Take any first step that is given, and return the goal of the climb from there."""
        cdef Goal goal = goal_of(self.solver.accuracy)
        if given and given.decrement < LONGEST_LEAD:
            copy(given.theta, self.size, theta)
            goal.decrement = given.decrement
        return goal

    cdef void look_ahead(self, Maximum found, Lead* wanted) noexcept nogil:
        """Leave the first step of an unrestricted search from the end of the last climb."""
        if wanted:
            wanted.decrement = INFINITY if found.linear or isnan(found.value) else self.solver.release()
            wanted.unimodal = False
            copy(self.solver.point, self.size, wanted.theta)
            add_scaled(1, self.solver.step, self.size, wanted.theta)

    cdef Maximum maximize(self, double* theta, const Lead* given, Lead* wanted) noexcept nogil:
        """Replace the start by the global maximizer. Either lead may be NULL."""
        cdef Climb climb = self.solver.climb(theta, self.follow(given, theta))
        cdef Maximum found = Maximum(climb.value, climb.linear)
        self.maxima.count = 0
        self.maxima.record(theta, climb.value)
        self.look_ahead(found, wanted)
        return found

    cdef void revisit(self, const double* theta) noexcept nogil:
        """Make the solver's last evaluation that at the maximizer just found. After one climb, it is."""
        pass

    cdef bint runs_off(self, const double* theta) noexcept nogil:
        """Whether theta is near a limit in which every parameter may grow without end."""
        return False

    cdef bint scales(self, const double* theta, double outward) noexcept nogil:
        """At infinite random effects, whether a function of theta can go on from this value for ever at no loss."""
        return False

    cdef bint may_hide_maxima(self) noexcept nogil:
        """Whether ``maximize`` could find more than the solver's last climb did."""
        return False
