from rarefit._kernels.core.likelihood cimport Leverage
from rarefit._kernels.solve.search cimport Lead, Maximum, Search
from rarefit._kernels.solve.walk cimport Walk

cdef enum:
    MOST_MOVES = 48
    MOST_WALKS = 3

cdef struct Round:
    double push, free  # Lengths of the two outward moves, in standard errors.
    double alike  # Moves closer than this share of their squared length count as one.
    double share  # See Goal.


cdef class Multistart(Search):
    cdef Search inner
    cdef Walk walk
    cdef Leverage rows
    cdef Py_ssize_t n_moves, most_moves, n_walks
    cdef double* covariance
    cdef double* variance
    cdef double* promise
    cdef double* shift
    cdef double* gram
    cdef double* moves
    cdef double lengths[MOST_MOVES]
    cdef double* directions
    cdef double* paths
    cdef double units[MOST_WALKS]
    cdef double* probe
    cdef double* base
    cdef double find_variances(self) noexcept nogil
    cdef void add_move(self, const double* pull, Py_ssize_t stride, double factor, double length,
                       double alike) noexcept nogil
    cdef void add_row_moves(self, bint pulling, Py_ssize_t most, Round effort) noexcept nogil
    cdef void plan_moves(self, double room, Round effort) noexcept nogil
    cdef void plan_walks(self) noexcept nogil
    cdef bint may_hide_hills(self) noexcept nogil
    cdef Maximum consider(self, double* theta, Maximum best, double share) noexcept nogil
    cdef Maximum survey(self, Py_ssize_t k, int side, double height, double* theta, Maximum best) noexcept nogil
    cdef Maximum explore(self, double* theta, Maximum best) noexcept nogil
