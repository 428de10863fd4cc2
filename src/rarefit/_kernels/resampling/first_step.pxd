from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.solve.newton cimport Newton


cdef class FirstStep(Workspace):
    cdef Newton solver
    cdef const double* start
    cdef double* inverse
    cdef double* pilot
    cdef bint prepared, usable
    cdef void prepare(self) noexcept nogil
    cdef void move(self, const double* outcome, double* theta) noexcept nogil
