from rarefit._kernels.random.covariance cimport Covariance, Spectrum
from rarefit._kernels.random.multilevel cimport Multilevel
from rarefit._kernels.solve.newton cimport Newton, Region


cdef class Cone(Region):
    cdef Multilevel model
    cdef Covariance covariance
    cdef Py_ssize_t size, first
    cdef double ceiling
    cdef double* free
    cdef double* pushed
    cdef double zero(self, const Spectrum* spectrum) noexcept nogil
    cdef double free_part(self, Newton solver, const Spectrum* spectrum, int axis) noexcept nogil
