from rarefit._kernels.newton cimport Newton


cdef class Ladder(Newton):
    cdef double knee
    cdef double best_value, origin_release
    cdef bint single_peak, surveyed
    cdef double* best
    cdef double* rung
    cdef double* path
    cdef double* origin
    cdef double* origin_path
    cdef double* candidate
    cdef double* axis
    cdef double* ascent
    cdef double hold(self, double* theta, const double* path, double spread, bint rough) noexcept nogil
    cdef double ascend(self, double* theta) noexcept nogil
    cdef void consider(self, const double* start) noexcept nogil
    cdef void walk(self, int direction) noexcept nogil
