from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.solve.newton cimport Goal, Newton


cdef struct Maximum:
    double value  # NaN on failure.
    bint linear  # Whether any climb converged only linearly.


cdef struct Lead:
    # What a search under restrictions can tell one without them, at no cost in evaluations.
    double* theta  # The end of a first Newton step,
    double decrement  # and its decrement: infinite if there is no such step.
    bint unimodal  # Whether no other maximum need be sought.
    bint simulated  # Set by the caller: whether the outcome was drawn from the model itself.


cdef class Maxima(Workspace):
    cdef Newton solver
    cdef double* rows
    cdef Py_ssize_t count
    cdef bint record(self, const double* theta, double value) noexcept nogil


cdef class Search(Workspace):
    cdef readonly Newton solver
    cdef Maxima maxima
    cdef Py_ssize_t size
    cdef public double margin
    cdef bint extrapolates  # Whether a value is only rough where the search runs off.
    cdef Goal follow(self, const Lead* given, double* theta) noexcept nogil
    cdef void look_ahead(self, Maximum found, Lead* wanted) noexcept nogil
    cdef Maximum maximize(self, double* theta, const Lead* given, Lead* wanted) noexcept nogil
    cdef void revisit(self, const double* theta) noexcept nogil
    cdef bint runs_off(self, const double* theta) noexcept nogil
    cdef bint scales(self, const double* theta, double outward) noexcept nogil
    cdef bint may_hide_maxima(self) noexcept nogil
