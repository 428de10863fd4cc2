cdef enum:
    MOST_BINS = 16384


cdef struct Score:
    # The sum of weight (outcome - risk) over people, plus a normal term of variance ``rest``.
    const double* log_odds
    const double* weights
    Py_ssize_t n
    double rest


cdef double convolved_tail(const double* log_odds, const double* outcomes, const double* doses, Py_ssize_t n,
                           double* work) noexcept nogil
cdef double saddlepoint_tail(Score score, double observed, int side, double span, double* reach) noexcept nogil
