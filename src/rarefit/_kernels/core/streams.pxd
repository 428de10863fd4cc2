from libc.stdint cimport uint64_t
from numpy.random cimport bitgen_t

cdef enum:
    BUFFERED = 16

cdef struct Stream:
    bitgen_t generator
    uint64_t key[2]
    uint64_t counter[4]
    uint64_t buffer[BUFFERED]
    int used

cdef void open_stream(Stream* stream, const uint64_t* key, uint64_t index) noexcept nogil
cdef void refill(Stream* stream) noexcept nogil
cdef double normal(Stream* stream) noexcept nogil
cdef double large_binomial(Stream* stream, double trials, double probability) noexcept nogil
cdef double hypergeometric(Stream* stream, double good, double bad, double draws) noexcept nogil


cdef inline uint64_t next_bits(Stream* stream) noexcept nogil:
    if stream.used == BUFFERED:
        refill(stream)
    stream.used += 1
    return stream.buffer[stream.used - 1]


cdef inline double uniform(Stream* stream) noexcept nogil:
    return <long long>(next_bits(stream) >> 11) * (1.0 / 9007199254740992.0)


cdef inline double binomial(Stream* stream, double trials, double probability) noexcept nogil:
    cdef int events = 0
    if trials > 8:
        return large_binomial(stream, trials, probability)
    for _ in range(<int>trials):
        events += uniform(stream) < probability
    return events
