cimport cython
from libc.math cimport NAN

from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.families.binary cimport Binary
from rarefit._kernels.scan.expansion cimport Expansion
from rarefit._kernels.scan.tails cimport Sum, Tails
from rarefit._kernels.solve.search cimport Search


cdef struct Doses:
    Py_ssize_t n_missing, n_dosed
    double total, least, most
    bint whole


cdef struct ScoreTest:
    # In the order of TEST_COLUMNS.
    Tails tails
    double least_logpvalue, saddlepoint, score, score_variance


cdef inline ScoreTest untested() noexcept nogil:
    return ScoreTest(Tails(NAN, NAN, NAN, NAN), NAN, 0, NAN, NAN)


cdef bint may_convolve(Doses summary, double unexplained) noexcept nogil


@cython.final
cdef class Calibrator(Workspace):
    cdef Expansion plain
    cdef Binary family
    cdef Search null
    cdef double* theta
    cdef double* path
    cdef double* factor
    cdef double* bins
    cdef bint calibrate(self, Doses summary, ScoreTest* test, double* expected_case_carriers) noexcept nogil
    cdef bint approximate(self, Sum carried, ScoreTest* test) noexcept nogil
