"""The products of a design's orthonormal columns, from the sparse rows that were whitened into them.

A factor with hundreds of levels has one entry in each row, but whitening fills all of its columns.
"""

cimport cython
cimport numpy as cnp

from rarefit._kernels.core.algebra cimport add_gram, add_scaled, dot, lower_times
from rarefit._kernels.core.arrays cimport BLOCK, copy, doubles, fill, indices, new_doubles, new_indices, padded

cnp.import_array()

cdef double DENSEST = 1.0 / 6  # With a larger share of entries, vector arithmetic on whole columns is as quick.


def compress(cnp.ndarray columns, Py_ssize_t n, cnp.ndarray zeros):
    """The first n rows of centred columns as compressed sparse rows, or None if they are too dense.

    ``zeros`` has what 0 became in each column. Returns the rows' starts, the entries' columns and values, and what was
    taken from each column: that if it is mostly there, and otherwise nothing, since centring protects the rest.
    """
    cdef Py_ssize_t i, c, count, n_entries = 0, p = columns.shape[0], stride = columns.shape[1]
    cdef const double* x = doubles(columns)
    taken_array, start_array = zeros.copy(), new_indices(n + 2)
    cdef double* taken = doubles(taken_array)
    cdef Py_ssize_t* start = indices(start_array)
    for c in range(p):
        count = 0
        for i in range(n):
            if x[c * stride + i] != taken[c]:
                count, start[i + 2] = count + 1, start[i + 2] + 1
        if 2 * count > n:
            for i in range(n):
                start[i + 2] += (x[c * stride + i] != 0) - (x[c * stride + i] != taken[c])
            taken[c] = 0
        n_entries += count
        if n_entries > DENSEST * n * p:
            return None
    for i in range(n):
        start[i + 2] += start[i + 1]
    column_array, value_array = new_indices(start[n + 1]), new_doubles(start[n + 1])
    cdef Py_ssize_t* column = indices(column_array)
    cdef double* value = doubles(value_array)
    for c in range(p):
        for i in range(n):
            if x[c * stride + i] != taken[c]:
                column[start[i + 1]], value[start[i + 1]] = c, x[c * stride + i] - taken[c]
                start[i + 1] += 1
    return start_array[:n + 1], column_array, value_array, taken_array


@cython.final
cdef class SparseRows(Workspace):
    """The design's rows are the last ``n_columns`` entries of the lower-triangular whitener times the sparse ones.

    The methods are those of the same names in ``algebra``.
    """

    def __init__(self, rows, Py_ssize_t n_columns):
        self.start, self.column, self.value = indices(rows.start), indices(rows.column), doubles(rows.value)
        self.whitener, self.n_rows, self.width = doubles(rows.whitener), len(rows.start) - 1, len(rows.whitener)
        self.first, self.stride = self.width - n_columns, padded(self.width) | BLOCK
        self.square, self.other = self.zeros(self.width * self.stride), self.zeros(self.width * self.stride)
        self.vector = self.zeros(self.stride)

    cdef void combine(self, const double* coefficients, const double* offset, double* out) noexcept nogil:
        cdef Py_ssize_t i, c, k
        cdef double result
        fill(self.vector, self.width, 0)
        for c in range(self.first, self.width):
            add_scaled(coefficients[c - self.first], self.whitener + c * self.width, c + 1, self.vector)
        for i in range(self.n_rows):
            result = offset[i] if offset else 0
            for k in range(self.start[i], self.start[i + 1]):
                result += self.value[k] * self.vector[self.column[k]]
            out[i] = result

    cdef void add_products(self, const double* weights, double* out) noexcept nogil:
        cdef Py_ssize_t i, c, k
        fill(self.vector, self.width, 0)
        for i in range(self.n_rows):
            for k in range(self.start[i], self.start[i + 1]):
                self.vector[self.column[k]] += weights[i] * self.value[k]
        for c in range(self.first, self.width):
            out[c - self.first] += dot(self.whitener + c * self.width, self.vector, c + 1)

    cdef void multiply_and_turn(self, const double* lower) noexcept nogil:
        """Replace ``square`` by the transpose of ``lower`` times it."""
        cdef Py_ssize_t a, b, stride = self.stride
        lower_times(lower, self.square, stride, self.width, padded(self.width), self.other, stride)
        for a in range(self.width):
            for b in range(self.width):
                self.square[a * stride + b] = self.other[b * stride + a]

    cdef void add_information(self, const double* weights, double* out, Py_ssize_t out_stride) noexcept nogil:
        cdef Py_ssize_t i, j, k, stride = self.stride
        cdef double* row
        cdef double scaled
        fill(self.square, self.width * stride, 0)
        for i in range(self.n_rows):
            for j in range(self.start[i], self.start[i + 1]):
                row, scaled = self.square + self.column[j] * stride, weights[i] * self.value[j]
                for k in range(self.start[i], j + 1):
                    row[self.column[k]] += scaled * self.value[k]
        for j in range(self.width):
            for k in range(j):
                self.square[k * stride + j] = self.square[j * stride + k]
        self.multiply_and_turn(self.whitener)
        self.multiply_and_turn(self.whitener)
        for j in range(self.width - self.first):
            add_scaled(1, self.square + (self.first + j) * stride + self.first, j + 1, out + j * out_stride)

    cdef void squared_lengths(self, const double* lower, double* out) noexcept nogil:
        """Of ``lower`` times each row. The design must have every column."""
        cdef Py_ssize_t i, j, k, stride = self.stride
        cdef const double* row
        cdef double result, partial
        for j in range(self.width):
            copy(self.whitener + j * self.width, self.width, self.square + j * stride)
        self.multiply_and_turn(lower)
        fill(self.other, self.width * stride, 0)
        fill(self.vector, self.width, 1)
        add_gram(self.square, stride, self.width, padded(self.width), self.vector, self.other, stride)
        for i in range(self.n_rows):
            result = 0
            for j in range(self.start[i], self.start[i + 1]):
                row = self.other + self.column[j] * stride
                partial = 0.5 * row[self.column[j]] * self.value[j]
                for k in range(self.start[i], j):
                    partial += row[self.column[k]] * self.value[k]
                result += partial * self.value[j]
            out[i] = 2 * result
