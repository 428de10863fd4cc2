"""The probability of an r x c table given its margins, and random tables with those margins."""

cimport numpy as cnp
from libc.math cimport exp, fabs, lgamma
from libc.stdint cimport uint64_t

from rarefit._kernels.core.arrays cimport copy, doubles, new_doubles
from rarefit._kernels.tables.hypergeometric cimport Table, log_probability
from rarefit._kernels.core.workspace cimport Signal
from rarefit._kernels.core.streams cimport Stream, hypergeometric, open_stream, uniform

cnp.import_array()

cdef enum:
    MOST_TABULATED = 5000  # Observations; with more, differences of log factorials lose too many digits.


cdef class Margins:
    """One worker's view of a table of doubles."""

    cdef cnp.ndarray arrays
    cdef double* rows
    cdef double* columns
    cdef double* left
    cdef double* log_factorials
    cdef Py_ssize_t n_rows, n_columns
    cdef double total
    cdef readonly double log_observed

    def __init__(self, table):
        cdef int n
        self.n_rows, self.n_columns = table.shape
        self.arrays = new_doubles(self.n_rows + 2 * self.n_columns + MOST_TABULATED + 1)
        self.arrays[:self.n_rows + self.n_columns] = [*table.sum(axis=1), *table.sum(axis=0)]
        self.rows = doubles(self.arrays)
        self.columns = self.rows + self.n_rows
        self.left = self.columns + self.n_columns
        self.total = table.sum()
        self.log_observed = self.log_probability_of(doubles(table), NULL)
        if self.total <= MOST_TABULATED:
            self.log_factorials = self.left + self.n_columns
            for n in range(<int>self.total + 1):
                self.log_factorials[n] = lgamma(n + 1)

    cdef inline double log_chance(self, int count, int own, int others, int needed) noexcept nogil:
        cdef const double* f = self.log_factorials
        return (f[own] + f[others] + f[needed] + f[own + others - needed] - f[own + others] - f[count]
                - f[own - count] - f[needed - count] - f[others - needed + count])

    cdef int draw(self, Stream* stream, int own, int others, int needed) noexcept nogil:
        """A hypergeometric count, by inversion outwards from the mode."""
        cdef int low = <int>((needed + 1.0) * (own + 1) / (own + others + 2)), high = low
        cdef double below = exp(self.log_chance(low, own, others, needed)), above = below
        cdef double rest = uniform(stream) - below
        while rest > 0 and below + above > 1e-30:
            above *= <double>(own - high) * (needed - high) / ((high + 1.0) * (others - needed + high + 1))
            below *= <double>low * (others - needed + low) / ((own - low + 1.0) * (needed - low + 1))
            low, high = low - 1, high + 1
            if rest <= above:
                return high
            rest -= above
            if rest <= below:
                return low
            rest -= below
        return (low + high) // 2

    cdef double log_probability_of(self, const double* cells, Stream* stream) noexcept nogil:
        """The log probability of the given cells, or else of random ones. Each is hypergeometric given those before."""
        cdef double result = 0, lost = 0, unplaced = self.total, needed, others, own, count, term, updated
        cdef Py_ssize_t i, j
        copy(self.columns, self.n_columns, self.left)
        for i in range(self.n_rows - 1):
            needed, others = self.rows[i], unplaced
            unplaced -= needed
            for j in range(self.n_columns):
                if needed == 0:
                    break
                own = self.left[j]
                others -= own
                if others == 0:
                    count, term = needed, 0
                elif self.log_factorials:
                    count = self.draw(stream, <int>own, <int>others, <int>needed)
                    term = self.log_chance(<int>count, <int>own, <int>others, <int>needed)
                else:
                    count = cells[i * self.n_columns + j] if cells else hypergeometric(stream, own, others, needed)
                    term = log_probability(Table(count, needed - count, own - count, others - needed + count))
                needed, self.left[j], term = needed - count, own - count, term - lost
                updated = result + term
                lost, result = (updated - result) - term, updated
        return result

    def count_extreme(self, key, Signal signal, uint64_t first, uint64_t count):
        """How many of these random tables are less probable than the observed one, and how many tie with it."""
        cdef uint64_t[2] words = key
        cdef uint64_t index, below = 0, tied = 0
        cdef Stream stream
        cdef double gap, tolerance = 1e-13 * (self.n_rows * self.n_columns + fabs(self.log_observed))
        if self.log_factorials:
            tolerance += 2e-15 * self.n_rows * self.n_columns * self.log_factorials[<int>self.total]
        with nogil:
            for index in range(first, first + count):
                if signal.stop:
                    break
                open_stream(&stream, words, index)
                gap = self.log_probability_of(NULL, &stream) - self.log_observed
                below += gap < -tolerance
                tied += fabs(gap) <= tolerance
        return below, tied
