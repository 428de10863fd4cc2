from rarefit._kernels.core.likelihood cimport Likelihood
from rarefit._kernels.core.streams cimport Stream
from rarefit._kernels.core.workspace cimport Workspace


cdef class Sampler:
    cdef void draw(self, Likelihood likelihood, Py_ssize_t index, Stream* stream, double* outcome) noexcept nogil


cdef class Statistic(Workspace):
    cdef readonly Likelihood likelihood
    cdef readonly Py_ssize_t width
    cdef void compute(self, const double* outcome, bint varies, double* out) noexcept nogil
