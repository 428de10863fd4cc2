from rarefit._kernels.core.likelihood cimport Family, Wrapper
from rarefit._kernels.random.axes cimport Axis
from rarefit._kernels.random.covariance cimport MOST_EFFECTS, Covariance, Spectrum
from rarefit._kernels.random.hierarchy cimport Hierarchy

cdef double LARGEST, VANISHED


cdef class Multilevel(Wrapper):
    cdef Family family
    cdef Hierarchy hierarchy
    cdef Covariance covariance
    cdef Axis outermost, middle, innermost
    cdef Spectrum spectrum
    cdef int order[MOST_EFFECTS]  # The spectrum's axes, from the outermost.
    cdef double gaps[MOST_EFFECTS]
    cdef double precision[MOST_EFFECTS]  # About what a typical group tells of each effect.
    cdef double inequality[MOST_EFFECTS]  # By level, the largest group's size over the mean.
    cdef double information_of_group
    cdef bint similar_sizes
    cdef double* effects
    cdef double* means
    cdef double* turned
    cdef double* moments
    cdef double nodes[3]
    cdef void set_precision(self, const double* variances) noexcept nogil
    cdef void prepare(self, const double* theta, double tolerance) noexcept nogil
    cdef void set_axis(self, Axis axis, double tolerance) noexcept nogil
    cdef double add_clusters(self, Py_ssize_t first, Py_ssize_t end, bint merged) noexcept nogil
    cdef void add_density_information(self) noexcept nogil
    cdef double leaf_variance(self, Py_ssize_t leaf) noexcept nogil
    cdef void turn_back(self) noexcept nogil
