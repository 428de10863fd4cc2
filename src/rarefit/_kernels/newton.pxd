from rarefit._kernels.likelihood cimport Likelihood, Workspace

cdef enum:
    MOST_MODES = 24

cdef struct Accuracy:
    double value  # Error allowed in the likelihood.
    double linear  # A Newton decrement that is small enough however slowly it falls.
    double quadratic  # One that is small enough when it falls quadratically.


cdef class Signal:
    cdef public bint stop


cdef class Newton(Workspace):
    cdef readonly Likelihood likelihood
    cdef public Signal signal
    cdef readonly bint converged
    cdef readonly long long evaluations
    cdef readonly double ceiling
    cdef Py_ssize_t size
    cdef readonly bint drifted
    cdef bint thorough
    cdef Accuracy accuracy
    cdef object restriction
    cdef const double* rows
    cdef double* values
    cdef Py_ssize_t n_restrictions
    cdef bint bounded, pinned, held
    cdef double lower, upper, hopeless, decrement
    cdef double* factor
    cdef double* step
    cdef double* trial
    cdef double* work
    cdef double* modes
    cdef bint scouting
    cdef double* ahead
    cdef double ahead_decrement, last_decrement
    cdef Py_ssize_t n_modes
    cdef void remove_restricted(self, double* vector) noexcept nogil
    cdef void project(self, double* theta) noexcept nogil
    cdef bint find_step(self, const double* theta) noexcept nogil
    cdef double reach(self, const double* vector) noexcept nogil
    cdef double climb(self, double* theta, Accuracy accuracy) noexcept nogil
    cdef double tangent(self, const double* direction, double* out) noexcept nogil
    cdef bint record(self, const double* theta, double value) noexcept nogil
    cdef double maximize(self, double* theta) noexcept nogil
    cdef double release(self) noexcept nogil
    cdef void look_ahead(self) noexcept nogil
    cdef double extend(self, Newton narrower, double* theta) noexcept nogil
    cdef bint homing(self, const double* theta, bint concave) noexcept nogil
    cdef bint unbounded(self, const double* theta) noexcept nogil
    cdef bint may_hide_maxima(self) noexcept nogil
    cdef void revisit(self, const double* theta) noexcept nogil
