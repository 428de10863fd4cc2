cimport cython

from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.scan.calibration cimport Doses, ScoreTest
from rarefit._kernels.scan.expansion cimport Expansion, Variant
from rarefit._kernels.scan.panels cimport Hats, Panels
from rarefit._kernels.scan.tails cimport Sum


cdef struct Effect:
    double beta, se, statistic, low, high


@cython.final
cdef class Dense(Workspace):
    cdef Expansion firth, plain
    cdef Panels panels
    cdef object table
    cdef Py_ssize_t p
    cdef double drop, fewest, curvature, variance
    cdef Hats hats
    cdef const double* cohort_gradient
    cdef double* theta
    cdef double* best
    cdef double* gradient
    cdef double* shared
    cdef double* own
    cdef double* step
    cdef double* shift
    cdef double* path
    cdef double* factor
    cdef double* whitener
    cdef double* carried
    cdef double* bins
    cdef int prepare(self) except -1
    cdef bint suits(self, Doses doses) except -1 nogil
    cdef bint fit(self, Variant variant, Doses doses, Effect* effect, ScoreTest* test,
                  double* expected_case_carriers) noexcept nogil
    cdef void whiten(self, double* vector) noexcept nogil
    cdef void move(self, const double* step, Py_ssize_t n, double* theta) noexcept nogil
    cdef void slide(self, double slope) noexcept nogil
    cdef double skewness(self) noexcept nogil
    cdef double roughness(self, double* scale) noexcept nogil
    cdef double climb(self, bint free, double level, int side) noexcept nogil
    cdef bint calibrate(self, Variant variant, Doses doses, ScoreTest* test,
                        double* expected_case_carriers) noexcept nogil
    cdef Sum gather(self, Variant variant, double tilt) noexcept nogil
