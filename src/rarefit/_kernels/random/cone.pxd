from rarefit._kernels.random.covariance cimport MOST_ENTRIES, Covariance, Spectrum
from rarefit._kernels.random.multilevel cimport Multilevel
from rarefit._kernels.solve.newton cimport Newton, Region


cdef class Cone(Region):
    cdef Multilevel model
    cdef Covariance covariance
    cdef Py_ssize_t size, first
    cdef double ceiling
    cdef double floor  # Of the variances after a step. Turning the axes must not carry one on to a barrier.
    cdef bint pinned  # Whether a variance stays at the ceiling even if it would rather fall.
    cdef double* free
    cdef double* pushed
    cdef double reduced[MOST_ENTRIES][MOST_ENTRIES]
    cdef bint collapsing  # Whether the last step went straight to 0 on two axes, where others may then rise.
    cdef void reduce(self, Newton solver) noexcept nogil
    cdef double bend(self, const double* one, const double* other) noexcept nogil
    cdef bint is_concave(self, Newton solver, const double* extra, const double* least,
                         const double* most) noexcept nogil
    cdef Spectrum orient(self, Newton solver) noexcept nogil
    cdef double zero(self, const Spectrum* spectrum) noexcept nogil
    cdef double free_part(self, Newton solver, const Spectrum* spectrum, int axis) noexcept nogil
