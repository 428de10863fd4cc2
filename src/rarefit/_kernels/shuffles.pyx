"""The probability of an r x c table given its margins, and random tables with those margins."""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport uint64_t

from rarefit._kernels.arrays cimport copy, doubles, new_doubles
from rarefit._kernels.hypergeometric cimport Table, log_probability
from rarefit._kernels.newton cimport Signal
from rarefit._kernels.streams cimport Stream, hypergeometric, open_stream

cnp.import_array()


cdef class Margins:
    """One worker's view of a table of doubles."""

    cdef cnp.ndarray arrays
    cdef double* rows
    cdef double* columns
    cdef double* left
    cdef Py_ssize_t n_rows, n_columns
    cdef double total
    cdef readonly double log_observed

    def __init__(self, table):
        self.n_rows, self.n_columns = table.shape
        self.arrays = new_doubles(self.n_rows + 2 * self.n_columns)
        self.arrays[:self.n_rows + self.n_columns] = [*table.sum(axis=1), *table.sum(axis=0)]
        self.rows = doubles(self.arrays)
        self.columns = self.rows + self.n_rows
        self.left = self.columns + self.n_columns
        self.total = table.sum()
        self.log_observed = self.walk(doubles(table), NULL)

    cdef double walk(self, const double* cells, Stream* stream) noexcept nogil:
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
                count = cells[i * self.n_columns + j] if cells else hypergeometric(stream, own, others, needed)
                needed -= count
                self.left[j] -= count
                term = log_probability(Table(count, needed, own - count, others - needed)) - lost
                updated = result + term
                lost, result = (updated - result) - term, updated
        return result

    def count_extreme(self, key, Signal signal, uint64_t first, uint64_t count):
        """How many of these random tables are less probable than the observed one, and how many tie with it."""
        cdef uint64_t[2] words = key
        cdef uint64_t index, below = 0, tied = 0
        cdef Stream stream
        cdef double gap, tolerance = 1e-13 * (self.n_rows * self.n_columns + fabs(self.log_observed))
        with nogil:
            for index in range(first, first + count):
                if signal.stop:
                    break
                open_stream(&stream, words, index)
                gap = self.walk(NULL, &stream) - self.log_observed
                below += gap < -tolerance
                tied += fabs(gap) <= tolerance
        return below, tied
