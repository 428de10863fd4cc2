"""Which builds this processor can run."""

cdef extern from *:
    """
    #ifdef RAREFIT_DISPATCH
    #define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define has_avx512() (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") \
        && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    #else
    #define has_avx2() 0
    #define has_avx512() 0
    #endif
    """
    bint has_avx2()
    bint has_avx512()


def supported_levels():
    """Names of the usable builds, slowest first."""
    return ("baseline", "avx2", "avx512")[:1 + <int>has_avx2() + <int>(has_avx2() and has_avx512())]
