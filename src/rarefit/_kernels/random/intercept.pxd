from libc.math cimport sqrt

from rarefit._kernels.core.likelihood cimport Family, Unit, Wrapper
from rarefit._kernels.random.quadrature cimport Plan, Quadrature

cdef double INFINITE_TAU, LOGISTIC_PRECISION, HESSIAN_NOISE


cdef struct Remembered:
    Plan plan
    double summary  # Plus 1, so that 0 is empty.


cdef class Mixed(Wrapper):
    cdef Family family
    cdef Quadrature quadrature
    cdef Plan* plans
    cdef Plan* covers  # For the first of the units that share a rule; NULL if none can.
    cdef double* shared_weights
    cdef double knee, least_variance
    cdef double largest  # Of the clusters' information.
    cdef bint similar_sizes
    cdef double* scores
    cdef double* weights
    cdef double* means
    cdef double* kept  # The gradient and information of the last accurate evaluation; a search ends with rough ones.
    cdef Remembered* remembered
    cdef double* start_scores
    cdef Py_ssize_t stride, counts
    cdef void prepare(self, const double* theta, double variance, double tolerance) noexcept nogil
    cdef void score_unit(self, Py_ssize_t i, Py_ssize_t used, double* means) noexcept nogil
    cdef void score_nodes(self, const Unit* unit, Py_ssize_t used) noexcept nogil
    cdef Py_ssize_t share_rule(self, Py_ssize_t first) noexcept nogil
    cdef double add_shared(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t used) noexcept nogil
    cdef void polish(self, const Unit* unit, const Plan* plan, Py_ssize_t used) noexcept nogil
    cdef double integrate(self, const double* theta, double variance, double tolerance) noexcept nogil
    cdef void tune(self, double unit_information, double knee) noexcept nogil


cdef inline double knee_at(double cluster_information) noexcept nogil:
    return 1 / sqrt(cluster_information + LOGISTIC_PRECISION)


cdef inline double tau_at(double spread, double knee) noexcept nogil:
    return sqrt(spread * (spread + 2 * knee))


cdef inline double spread_at(double tau, double knee) noexcept nogil:
    return tau * tau / (sqrt(tau * tau + knee * knee) + knee)
