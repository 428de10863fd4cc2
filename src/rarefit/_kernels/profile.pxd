from rarefit._kernels.likelihood cimport Workspace
from rarefit._kernels.newton cimport Accuracy, Newton


cdef class Profiler(Workspace):
    cdef Newton search
    cdef Py_ssize_t size
    cdef const double* direction
    cdef double* theta
    cdef double* inside
    cdef double* path
    cdef double* inside_path
    cdef const double* restart
    cdef object owner
    cdef bint on_axis
    cdef double ceiling, slope, error
    cdef double solve_at(self, double t, bint everywhere, Accuracy accuracy) noexcept nogil
    cdef double find_limit(self, double top, double drop, int side, double scale, bint from_infinity) noexcept nogil
    cdef bint on_asymptote(self) noexcept nogil
    cdef double past_ceiling(self, double room) noexcept nogil
    cdef bint endless(self, double t, int side, double room) noexcept nogil
