cdef enum:
    MOST_BINS = 16384


cdef struct Tails:
    # Log chances of a score at least as far from its mean as the one observed, and of one farther; then the same on
    # the observed side alone.
    double at_least, beyond, side_at_least, side_beyond


cdef struct Sum:
    # The sum of the doses of those people who are events.
    const double* doses
    const double* odds
    const double* outcomes
    Py_ssize_t n


cdef struct Support:
    # A score moves in steps of ``unit``: exactly if ``sharpness`` is 1, and not at all if 0. It can fall by ``below``
    # from the one observed, and rise by ``above``.
    double unit, sharpness, below, above


cdef struct Cumulants:
    # A cumulant generating function and its derivatives; and the most that one person can move the sum.
    double value, first, second, third, largest_weight


# The cumulants when tilted by t. The sum need not be centred, and ``value`` is read only ``with_value``.
ctypedef Cumulants (*Generator)(const void* source, double t, bint with_value) noexcept nogil


cdef struct Score:
    # The sum of weight (outcome - risk) over people, plus a normal term of variance ``rest``.
    const double* log_odds
    const double* weights
    Py_ssize_t n
    double rest


cdef double least_logpvalue(Sum carried) noexcept nogil
cdef bint convolved_tails(Sum carried, double* work, Tails* tails) noexcept nogil
cdef Support support_of(Sum carried) noexcept nogil
cdef Cumulants score_cumulants(const void* source, double t, bint with_value) noexcept nogil
cdef Tails saddlepoint_tails(Generator generator, const void* source, double observed, Support support,
                             double* reach) noexcept nogil
