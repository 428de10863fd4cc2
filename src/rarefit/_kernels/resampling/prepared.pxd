from rarefit._kernels.core.likelihood cimport Likelihood
from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.random.intercept cimport Mixed
from rarefit._kernels.solve.fitter cimport Fitter


cdef class PreparedModel(Workspace):
    cdef object model
    cdef Fitter fitter
    cdef Likelihood likelihood
    cdef Mixed mixed
    cdef Py_ssize_t n_rows, p
    cdef bint intercept, has_outcome
    cdef double n_trials, penalty_constant, constant, rate
    cdef const Py_ssize_t* cell_of_row
    cdef const double* trials
    cdef double* y
    cdef double* outcome
    cdef double* basis
    cdef double* start
    cdef double* theta
    cdef double* work
    # The results of a fit.
    cdef double* params
    cdef double* cov
    cdef double tau, loglik
    cdef bint adopt(self, const double* y) noexcept nogil
    cdef bint fit(self, bint with_cov) noexcept nogil
    cdef void set_cov(self) noexcept nogil
    cdef bint locate(self, const double* params, double tau) noexcept nogil
    cdef double evaluate(self, double* gradient) noexcept nogil
    cdef double integrate(self) noexcept nogil
