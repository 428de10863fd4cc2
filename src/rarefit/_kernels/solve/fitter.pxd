from rarefit._kernels.core.likelihood cimport Family, Likelihood
from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.solve.search cimport Search


cdef struct Fitted:
    double value  # NaN on failure.
    bint extreme  # Whether the family's own fit failed or predicts some outcome almost with certainty.


cdef class Fitter(Workspace):
    cdef Family family
    cdef Likelihood likelihood
    cdef Search plain, search
    cdef double above, below
    cdef double* plain_theta
    cdef Fitted fit(self, double* theta) noexcept nogil
