cimport cython
from libc.math cimport NAN

from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.scan.expansion cimport Expansion
from rarefit._kernels.solve.search cimport Search


cdef struct Doses:
    Py_ssize_t n_missing, n_dosed
    double total, least, most
    bint whole


cdef struct ScoreTest:
    # In the order of TEST_COLUMNS.
    double logpvalue, saddlepoint, score, score_variance


cdef inline ScoreTest untested() noexcept nogil:
    return ScoreTest(NAN, 0, NAN, NAN)


@cython.final
cdef class Calibrator(Workspace):
    cdef Expansion plain
    cdef Search null
    cdef double* theta
    cdef double* path
    cdef double* factor
    cdef double* bins
    cdef bint calibrate(self, Doses summary, ScoreTest* test, double* expected_case_carriers) noexcept nogil
    cdef double approximate(self, Doses summary, double observed, double variance) noexcept nogil
