"""Where the outcomes of replicates come from."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t

from rarefit._kernels.core.algebra cimport add_scaled
from rarefit._kernels.core.arrays cimport copy, doubles, fill, indices, new_doubles
from rarefit._kernels.core.likelihood cimport Likelihood
from rarefit._kernels.core.streams cimport Stream, hypergeometric, open_stream
from rarefit._kernels.resampling.replicates cimport Sampler

cnp.import_array()


@cython.final
cdef class Simulated(Sampler):
    """From the model at theta."""

    cdef object owner
    cdef const double* theta

    def __init__(self, cnp.ndarray theta):
        self.owner, self.theta = theta, doubles(theta)

    cdef void draw(self, Likelihood likelihood, Py_ssize_t index, Stream* stream, double* outcome) noexcept nogil:
        likelihood.simulate(self.theta, stream, outcome)


@cython.final
cdef class Given(Sampler):
    """Outcome i is ``counts[i, row, category]``."""

    cdef object owner
    cdef const double* counts
    cdef const Py_ssize_t* cells
    cdef Py_ssize_t n_rows, width

    def __init__(self, cnp.ndarray counts, cnp.ndarray cell_of_row):
        self.owner, self.counts, self.cells = (counts, cell_of_row), doubles(counts), indices(cell_of_row)
        self.n_rows, self.width = counts.shape[1], counts.shape[2]

    cdef void draw(self, Likelihood likelihood, Py_ssize_t index, Stream* stream, double* outcome) noexcept nogil:
        cdef Py_ssize_t row
        fill(outcome, likelihood.outcome_size, 0)
        for row in range(self.n_rows):
            if self.cells[row] >= 0:
                add_scaled(1, self.counts + (index * self.n_rows + row) * self.width, self.width,
                           outcome + self.cells[row] * self.width)


def simulate_rows(Likelihood likelihood, cnp.ndarray theta, seed, Py_ssize_t first, cnp.ndarray cell_of_row,
                  cnp.ndarray row_sizes, cnp.ndarray cell_sizes, cnp.ndarray out):
    """Fill ``out[i, row, :]`` with the counts of replicate ``first + i``, each cell dealt at random to its rows."""
    cdef uint64_t[2] key = seed
    cdef Py_ssize_t i, row, cell, n_rows = cell_of_row.shape[0], n_cells = cell_sizes.shape[0]
    cdef Py_ssize_t k, width = likelihood.outcome_size // n_cells
    cdef double others, left
    work = new_doubles(likelihood.outcome_size + n_cells)
    cdef double* outcome = doubles(work)
    cdef double* remaining = outcome + likelihood.outcome_size
    cdef double* target = doubles(out)
    cdef const double* point = doubles(theta)
    cdef const double* row_size = doubles(row_sizes)
    cdef const double* cell_size = doubles(cell_sizes)
    cdef const Py_ssize_t* cells = indices(cell_of_row)
    cdef Stream stream
    with nogil:
        for i in range(out.shape[0]):
            open_stream(&stream, key, first + i)
            likelihood.simulate(point, &stream, outcome)
            copy(cell_size, n_cells, remaining)
            for row in range(n_rows):
                cell = cells[row]
                if cell >= 0:
                    others, left = remaining[cell], row_size[row]
                    remaining[cell] -= left
                    for k in range(width):
                        others -= outcome[cell * width + k]
                        target[k] = hypergeometric(&stream, outcome[cell * width + k], others, left)
                        outcome[cell * width + k] -= target[k]
                        left -= target[k]
                target += width
