from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.solve.newton cimport Accuracy, Newton
from rarefit._kernels.solve.search cimport Search


cdef struct Point:
    double value, slope
    double error  # How far below the profile the value may be.
    bint linear


cdef class Profiler(Workspace):
    cdef Search search
    cdef Newton solver
    cdef Py_ssize_t size
    cdef const double* direction
    cdef const double* restart
    cdef object owner
    cdef double ceiling
    cdef double* theta
    cdef double* path
    cdef double* inside
    cdef double* inside_path
    cdef Point climb_at(self, double t, Accuracy accuracy) noexcept nogil
    cdef Point search_at(self, double t) noexcept nogil
    cdef bint may_hide_maxima(self, double t) noexcept nogil
    cdef double find_limit(self, double top, double drop, int side, double scale, bint from_infinity,
                           double* slope) noexcept nogil
    cdef double height(self, const double* vector, double factor) noexcept nogil
    cdef double past_ceiling(self, Point point, double room) noexcept nogil
    cdef bint endless(self, double t, double slope, int side, double room) noexcept nogil
