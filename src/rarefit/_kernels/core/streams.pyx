"""Counter-based random streams: stream i of a key is NumPy's ``Philox(key=key).jumped(i)``."""

from libc.stdint cimport int64_t, uint32_t
from numpy.random.c_distributions cimport binomial_t, random_binomial, random_hypergeometric, random_standard_normal

cdef extern from * nogil:
    """
    #ifdef RAREFIT_INT128
    #define high_product(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
    #else
    #include <intrin.h>
    #define high_product(a, b) __umulh(a, b)
    #endif
    """
    uint64_t high_product(uint64_t a, uint64_t b)


cdef void refill(Stream* stream) noexcept nogil:
    """Philox4x64-10 (Salmon, Moraes, Dror and Shaw 2011) on the next few counters."""
    cdef uint64_t first = 0xD2E7470EE14C6C93ULL, second = 0xCA5A826395121157ULL
    cdef uint64_t a, b, c, d, low_key, high_key
    cdef int block, _step
    for block in range(BUFFERED // 4):
        stream.counter[0] += 1
        a, b, c, d = stream.counter[0], stream.counter[1], stream.counter[2], stream.counter[3]
        low_key, high_key = stream.key[0], stream.key[1]
        for _step in range(10):
            a, b, c, d = (high_product(second, c) ^ b ^ low_key, second * c,
                          high_product(first, a) ^ d ^ high_key, first * a)
            low_key += 0x9E3779B97F4A7C15ULL
            high_key += 0xBB67AE8584CAA73BULL
        stream.buffer[4 * block], stream.buffer[4 * block + 1] = a, b
        stream.buffer[4 * block + 2], stream.buffer[4 * block + 3] = c, d
    stream.used = 0


cdef uint64_t bits64(void* stream) noexcept nogil:
    return next_bits(<Stream*>stream)


cdef uint32_t bits32(void* stream) noexcept nogil:
    return <uint32_t>next_bits(<Stream*>stream)


cdef double unit_interval(void* stream) noexcept nogil:
    return uniform(<Stream*>stream)


cdef void open_stream(Stream* stream, const uint64_t* key, uint64_t index) noexcept nogil:
    stream.generator.state = stream
    stream.generator.next_uint64 = stream.generator.next_raw = bits64
    stream.generator.next_uint32 = bits32
    stream.generator.next_double = unit_interval
    stream.key[0], stream.key[1] = key[0], key[1]
    stream.counter[0] = stream.counter[1] = stream.counter[3] = 0
    stream.counter[2] = index
    stream.used = BUFFERED


cdef double normal(Stream* stream) noexcept nogil:
    return random_standard_normal(&stream.generator)


cdef double large_binomial(Stream* stream, double trials, double probability) noexcept nogil:
    cdef binomial_t setup
    setup.has_binomial = 0
    return <double>random_binomial(&stream.generator, probability, <int64_t>trials, &setup)


cdef double hypergeometric(Stream* stream, double good, double bad, double draws) noexcept nogil:
    if good == 0 or draws == 0:
        return 0
    if bad == 0 or draws == good + bad:
        return min(good, draws)
    return <double>random_hypergeometric(&stream.generator, <int64_t>good, <int64_t>bad, <int64_t>draws)
