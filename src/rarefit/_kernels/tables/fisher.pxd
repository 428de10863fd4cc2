from libc.stdint cimport uint32_t


cdef enum Rule:
    LESS
    GREATER
    CENTRAL
    MINLIKE
    BLAKER


cdef void fill_pvalues(const uint32_t* counts, Py_ssize_t n, Rule rule, double share, double* pvalues,
                       double* logs) noexcept nogil
