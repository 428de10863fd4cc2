from rarefit._kernels.binary cimport Binary
from rarefit._kernels.likelihood cimport Likelihood, Workspace
from rarefit._kernels.mixed cimport Mixed
from rarefit._kernels.search cimport Search


cdef class Refitter(Workspace):
    cdef object model
    cdef Binary family
    cdef Likelihood likelihood
    cdef Search plain, search
    cdef Py_ssize_t n_rows, p
    cdef bint mixed, intercept, has_outcome
    cdef double n_trials, margin, largest_tau, penalty_constant, constant, rate
    cdef const Py_ssize_t* cell_of_row
    cdef const double* trials
    cdef double* y
    cdef double* outcome
    cdef double* basis
    cdef double* start
    cdef double* plain_theta
    cdef double* theta
    cdef double* work
    # The results of a fit.
    cdef double* params
    cdef double* cov
    cdef double tau, loglik
    cdef bint adopt(self, const double* y) noexcept nogil
    cdef void restart(self) noexcept nogil
    cdef bint looks_extreme(self) noexcept nogil
    cdef bint fit(self, bint with_cov) noexcept nogil
    cdef void set_cov(self, Likelihood likelihood) noexcept nogil
    cdef bint locate(self, const double* params, double tau) noexcept nogil
    cdef double evaluate(self, double* gradient) noexcept nogil
    cdef double integrate(self) noexcept nogil
