from libc.math cimport INFINITY

from rarefit._kernels.core.likelihood cimport Likelihood
from rarefit._kernels.core.workspace cimport Signal, Workspace


cdef struct Accuracy:
    double value  # Error allowed in the likelihood.
    double linear  # A Newton decrement that is small enough however slowly it falls.
    double quadratic  # One that is small enough when it falls quadratically.


cdef struct Goal:
    Accuracy accuracy
    double floor  # A climb that clearly cannot reach this value ends early, with an estimate.
    double decrement  # That of a Newton step which led to the start, or 0.
    double coarse  # Error allowed in the likelihood while the maximum may be far off; 0 for the usual.
    # Known maxima, each followed by its value. A climb ends at -inf once a step would leave only this share of its
    # squared length to one of them.
    const double* known
    Py_ssize_t n_known
    double share


cdef struct Climb:
    double value  # NaN on failure.
    double decrement  # What was left at the end.
    bint linear  # Whether it converged only linearly, as it does towards a limit.


cdef struct Stop:
    # What a step has run into: the bound on a parameter, or the likelihood's inequality `index` less the size.
    Py_ssize_t index
    double move  # How far along its row the step then goes.
    double least, most  # How far it may.


cdef class Newton


cdef class Region(Workspace):
    cdef double* frame
    cdef void begin(self) noexcept nogil
    cdef bint survey(self, Newton solver, double* least, double* most) noexcept nogil
    cdef bint clip(self, Newton solver, double* theta) noexcept nogil
    cdef bint on_bound(self, const double* theta, bint upper) noexcept nogil


cdef class Newton(Workspace):
    cdef readonly Likelihood likelihood
    cdef public Signal signal
    cdef readonly long long evaluations
    cdef Py_ssize_t size
    cdef bint thorough
    cdef public bint hasty  # Whether a climb may end with any step that ``is_short``.
    cdef bint creeps  # Whether a long probe may be following a narrow ridge, and so is not lost.
    cdef Accuracy accuracy
    # Orthonormal restrictions: the caller's, those held, the outcome's, and the bounds that the last step met.
    cdef double* rows
    cdef double* values
    cdef Py_ssize_t n_given, n_held, n_standing, n_rows, first_row
    cdef double* lower
    cdef double* upper
    cdef Py_ssize_t first_bounded
    cdef Region region
    cdef double* curvature  # The information, with what a region adds.
    cdef double* point  # Of the last evaluation.
    cdef double* factor
    cdef double* step
    cdef double decrement
    cdef double* work
    cdef Stop* stops
    cdef double* forced  # The part of the step that takes it to them.
    cdef double* reached  # A point on the way that crosses no inequality.
    cdef double* normal
    cdef bint blocked  # Whether any is an inequality.
    cdef void set_bounds(self, Py_ssize_t j, double lower, double upper) noexcept nogil
    cdef int confine(self, Region region) except -1
    cdef double along(self, Py_ssize_t j, const double* vector) noexcept nogil
    cdef bint on_bound(self, const double* theta, const double* bounds) noexcept nogil
    cdef void hold(self, const double* direction, double value) noexcept nogil
    cdef void let_go(self) noexcept nogil
    cdef bint add_row(self, double value) noexcept nogil
    cdef void gather_rows(self) noexcept nogil
    cdef void remove_restricted(self, double* vector) noexcept nogil
    cdef bint project(self, double* theta) noexcept nogil
    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil
    cdef bint factorize(self, double scale) noexcept nogil
    cdef void solve_free(self, double* vector) noexcept nogil
    cdef void write_normal(self, Py_ssize_t index, double* row) noexcept nogil
    cdef Stop next_stop(self, double* least, double* most) noexcept nogil
    cdef bint stop_at(self, Stop stop) noexcept nogil
    cdef void solve_step(self) noexcept nogil
    cdef bint release_stop(self, double* least, double* most) noexcept nogil
    cdef bint find_step(self) noexcept nogil
    cdef bint refactor(self) noexcept nogil
    cdef double reach(self, const double* vector) noexcept nogil
    cdef bint is_short(self, double further) noexcept nogil
    cdef void approach(self, double* theta, const double* information) noexcept nogil
    cdef bint heads_to_known(self, const Goal* goal) noexcept nogil
    cdef Climb climb(self, double* theta, Goal goal) noexcept nogil
    cdef double tangent(self, const double* direction, double* out) noexcept nogil
    cdef double release(self) noexcept nogil


cdef inline Goal goal_of(Accuracy accuracy) noexcept nogil:
    return Goal(accuracy, -INFINITY, 0, 0, NULL, 0, 0)
