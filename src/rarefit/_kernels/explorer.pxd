from rarefit._kernels.likelihood cimport Leverage
from rarefit._kernels.newton cimport Newton

cdef enum:
    MOST_MOVES = 48

cdef struct Effort:
    double push, free  # Lengths of the two outward moves, in standard errors.
    double alike  # Moves closer than this share of their squared length count as one.
    double homing  # A step is a return if it leaves this share of its squared length to a known maximum.


cdef class Explorer(Newton):
    cdef public double margin
    cdef Leverage seen
    cdef Effort effort
    cdef Py_ssize_t n_moves, most_moves
    cdef bint probing, few_loose
    cdef long long deadline
    cdef double loosest
    cdef double* covariance
    cdef double* variance
    cdef double* promise
    cdef double* moves
    cdef double lengths[MOST_MOVES]
    cdef double* probe
    cdef double* base
    cdef bint find_variances(self) noexcept nogil
    cdef void add_move(self, const double* pull, Py_ssize_t stride, double factor, double length) noexcept nogil
    cdef void add_row_moves(self, bint pulling, Py_ssize_t most) noexcept nogil
    cdef void plan_moves(self, double room) noexcept nogil
    cdef bint beats(self, const double* theta, double value, const double* best, double best_value) noexcept nogil
    cdef double explore(self, double* theta, double value) noexcept nogil
