from rarefit._kernels.random.infinite_tau cimport Limit, LimitSearch
from rarefit._kernels.random.intercept cimport Mixed
from rarefit._kernels.solve.newton cimport Goal
from rarefit._kernels.solve.search cimport Lead, Maximum, Search
from rarefit._kernels.solve.walk cimport Station, Walk


cdef struct Pace:
    double ratio  # Of sqrt(tau^2 + knee^2) at successive stations.
    double tolerance  # In the likelihood there.
    double depth  # The walk upwards ends this far below the best value,
    double least_tau  # but not before this tau: small clusters reveal a large tau only out there.


cdef struct Origin:
    # The first maximum, where both walks begin.
    double* theta
    double* path
    double value, slope
    double released  # What lifting the restrictions would add to the decrement there.


cdef class TauSearch(Search):
    cdef Mixed mixed
    cdef Walk walk
    cdef LimitSearch limits
    cdef Pace pace
    cdef double largest_tau
    cdef double* scratch
    cdef double* candidate
    cdef double* ascent
    cdef double* behind
    cdef double* axis
    cdef double ceiling(self) noexcept nogil
    cdef double held_spread(self) noexcept nogil
    cdef bint only_limit_beyond(self, const double* theta, Limit* limit) noexcept nogil
    cdef Maximum ascend(self, double* theta, double upper, Goal goal, Limit* limit) noexcept nogil
    cdef Maximum consider(self, double* theta, Maximum best, Maximum found, Lead* wanted) noexcept nogil
    cdef bint stands_alone(self, Origin origin) noexcept nogil
    cdef bint is_outdone(self, Station station, Maximum best) noexcept nogil
    cdef Maximum survey(self, int side, Origin origin, double* theta, Maximum best, Limit* limit,
                        Lead* wanted) noexcept nogil
