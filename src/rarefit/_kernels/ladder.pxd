from rarefit._kernels.explorer cimport Explorer


cdef class Ladder(Explorer):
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
    cdef double conclude(self, double* theta) noexcept nogil
    cdef void walk(self, int direction) noexcept nogil
