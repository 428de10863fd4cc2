from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.solve.newton cimport Goal, Newton


cdef struct Station:
    double value  # NaN on failure.
    double slope  # In the direction of travel, by the logarithm of the distance from the pole.
    bint linear
    bint past_hill  # Whether the profile has a maximum since the last station.


cdef class Walk(Workspace):
    cdef Newton solver
    cdef const double* direction
    cdef double* theta
    cdef double* path
    cdef double t, pole
    cdef Station last
    cdef void begin(self, const double* direction, double pole, const double* theta, const double* path,
                    double value, double slope) noexcept nogil
    cdef Station advance(self, double t, Goal goal, double noise) noexcept nogil
