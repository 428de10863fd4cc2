from rarefit._kernels.core.likelihood cimport Cliff, Family, Wrapper
from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.solve.newton cimport Newton


cdef struct Limit:
    double value  # NaN until it is sought, and -inf if the likelihood has no such limit.
    double safe_tau  # Past this, the profile stays below the value.


cdef class Plateaus(Wrapper):
    cdef Family family
    cdef Cliff* cliffs
    cdef Py_ssize_t* first_cliff
    cdef double tau, narrowest
    cdef double* places
    cdef double* means
    cdef bint gather(self) noexcept nogil
    cdef double edge(self, Py_ssize_t unit, int side) noexcept nogil
    cdef void add_kinks(self, Py_ssize_t unit, int side, double slope) noexcept nogil
    cdef void add_outer(self, double weight, const double* left, const double* right) noexcept nogil


cdef class LimitSearch(Workspace):
    cdef Plateaus plateaus
    cdef Newton solver
    cdef double* theta
    cdef double* before
    cdef double* path
    cdef Limit find(self, Newton restricted, const double* start, double ceiling) noexcept nogil
