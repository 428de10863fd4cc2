from rarefit._kernels.core.likelihood cimport Family
from rarefit._kernels.random.covariance cimport MOST_EFFECTS
from rarefit._kernels.random.hierarchy cimport Hierarchy
from rarefit._kernels.random.quadrature cimport Integrand, Plan, Quadrature


cdef struct Track:
    # Where a group's integrand lay at the first node ``at`` of the axis outside, and how it moved with that.
    Plan plan
    double at, drift
    double tau


cdef class Axis(Integrand):
    cdef Family family
    cdef Hierarchy hierarchy
    cdef Quadrature rule
    cdef Axis inner
    cdef int depth, level
    cdef bint splits
    cdef Py_ssize_t group, size, stride, used
    cdef const Py_ssize_t* first_leaf
    cdef Track* tracks
    cdef double* loadings
    cdef double* shifts
    cdef double* b
    cdef double* scores
    cdef double* weights
    cdef double* information
    cdef double* tape
    cdef Py_ssize_t taped
    cdef double inverse_sd
    # This axis's own parameters: its variance, and its covariance with each axis outside, or -1.
    cdef Py_ssize_t entry[MOST_EFFECTS]
    cdef double outside[MOST_EFFECTS]  # Their nodes, divided by their standard deviations.
    cdef double* moments
    cdef list record
    cdef void restart(self) noexcept nogil
    cdef void prepare(self, const double* axis, double variance, double tolerance) noexcept nogil
    cdef bint failed(self) noexcept nogil
    cdef double integrate(self, Py_ssize_t group, Plan* plan) noexcept nogil
    cdef void place(self, Py_ssize_t leaf, const double* z, Py_ssize_t n_nodes) noexcept nogil
    cdef void enter(self, Py_ssize_t child, double z) noexcept nogil
    cdef void sweep(self, Py_ssize_t child, const double* z, Py_ssize_t n_nodes, double* out,
                    bint collecting) noexcept nogil
    cdef void score_leaves(self, const double* z, Py_ssize_t n_nodes) noexcept nogil
    cdef void score_children(self, const double* z, Py_ssize_t n_nodes) noexcept nogil
    cdef void collect(self, const double* z, const double* posterior, Py_ssize_t n_nodes, double weight, double* out,
                      Py_ssize_t out_stride) noexcept nogil
    cdef void flush(self) noexcept nogil
