from rarefit._kernels.core.workspace cimport Workspace


cdef class Remainder(Workspace):
    cdef object owner
    cdef const Py_ssize_t* people
    cdef const double* z
    cdef const double* risk
    cdef const double* variance
    cdef const double* leverage
    cdef const double* chance
    cdef Py_ssize_t p, count, stride
    cdef double other_leverage
    cdef double* weight
    cdef double* shift
    cdef double* spread
    cdef double* work
    cdef double* terms
    cdef double* kept
    cdef void leave_out(self, const Py_ssize_t* people, Py_ssize_t n) noexcept nogil
    cdef bint move(self, const double* d) noexcept nogil
    cdef double find_terms(self, const double* covariance) noexcept nogil
    cdef double size(self, const double* terms, const double* less) noexcept nogil
    cdef double slope(self, const double* path) noexcept nogil
    cdef double information(self, const double* path) noexcept nogil
