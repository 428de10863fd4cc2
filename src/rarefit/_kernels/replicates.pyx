"""The one replicate loop: simulate from the null fit, refit both models, keep the statistic."""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from rarefit._kernels.algebra cimport add_scaled, invert
from rarefit._kernels.arrays cimport checked, copy, copy_of, doubles, fill, indices, new_doubles
from rarefit._kernels.likelihood cimport Likelihood, Workspace
from rarefit._kernels.newton cimport Accuracy, Climb, Signal, goal_of
from rarefit._kernels.search cimport Lead, Maximum, Search
from rarefit._kernels.streams cimport Stream, hypergeometric, open_stream

cnp.import_array()

cdef enum:
    WAYS = 4
    LOCKS = 128
    CACHE_BYTES = 1 << 24

cdef enum:
    IS_SEPARATED = 1
    IS_BOUNDARY = 2
    IS_EVENT_FREE = 4
    IS_DIVERGED = 8
    LACKS_LEVEL = 16
    IS_DOUBTFUL = 32

SEPARATED, BOUNDARY, EVENT_FREE, DIVERGED = IS_SEPARATED, IS_BOUNDARY, IS_EVENT_FREE, IS_DIVERGED
EMPTY_LEVEL, DOUBTFUL = LACKS_LEVEL, IS_DOUBTFUL


@cython.final
cdef class Cache(Workspace):
    """Refits by the outcome's summary, shared by the threads of one run.

    A refit is a pure function of its key, so a miss, a busy lock or an eviction changes only the time.
    """

    cdef Py_ssize_t key_size, value_size, width, n_sets
    cdef double* slots
    cdef PyThread_type_lock locks[LOCKS]

    def __init__(self, Likelihood likelihood, Py_ssize_t expected):
        cdef int i
        self.key_size, self.value_size = likelihood.key_size, likelihood.size + 2
        if self.key_size == 0:
            return
        self.width = 1 + self.value_size + (self.key_size + 1) // 2  # Uses, then the value, then the key.
        self.n_sets = max(1, min(expected // 2, CACHE_BYTES // (8 * WAYS * self.width)))
        self.slots = self.zeros(self.n_sets * WAYS * self.width)
        for i in range(LOCKS):
            self.locks[i] = PyThread_allocate_lock()
            if self.locks[i] == NULL:
                raise MemoryError

    def __dealloc__(self):
        cdef int i
        for i in range(LOCKS):
            if self.locks[i]:
                PyThread_free_lock(self.locks[i])

    cdef bint exchange(self, const int* key, double* value, bint storing) noexcept nogil:
        """Fetch the key's value if it is there; otherwise, if storing, replace the set's least used entry."""
        cdef uint64_t state = 0
        cdef Py_ssize_t i, index
        cdef bint found = False
        for i in range(self.key_size):
            state = (state + key[i] + 1) * 0x9E3779B97F4A7C15ULL
            state ^= state >> 31
        index = state % self.n_sets
        cdef double* slot = self.slots + index * WAYS * self.width
        cdef double* weakest = slot
        if not PyThread_acquire_lock(self.locks[index % LOCKS], NOWAIT_LOCK):
            return False
        for _ in range(WAYS):
            if slot[0] > 0 and memcmp(slot + 1 + self.value_size, key, self.key_size * sizeof(int)) == 0:
                slot[0] += 1
                copy(slot + 1, self.value_size, value)
                found = True
                break
            if slot[0] < weakest[0]:
                weakest = slot
            slot += self.width
        if storing and not found:
            weakest[0] = 1
            copy(value, self.value_size, weakest + 1)
            memcpy(weakest + 1 + self.value_size, key, self.key_size * sizeof(int))
        PyThread_release_lock(self.locks[index % LOCKS])
        return found


@cython.final
cdef class Replicator(Workspace):
    """One thread's share of a bootstrap.

    ``null`` and ``full`` search one likelihood. ``plain`` searches its family alone, from
    ``plain_start``, to tell separation. Every refit starts from ``start``, so that its
    result depends on its outcome and on nothing that ran before it.
    """

    cdef readonly Likelihood likelihood
    cdef Search null, full, plain
    cdef Lead lead
    cdef readonly Signal signal
    cdef Cache cache
    cdef Py_ssize_t size
    cdef bint always_check
    cdef uint64_t seed[2]
    cdef int* key
    cdef double* outcome
    cdef double* start
    cdef double* plain_start
    cdef double* theta
    cdef double* plain_theta
    cdef double* result  # The statistic, the flags, and the null fit.

    def __init__(self, Search null, Search full, Search plain, cnp.ndarray start, cnp.ndarray plain_start,
                 bint always_check, Cache cache, seed):
        cdef Py_ssize_t n = full.size
        self.likelihood, self.null, self.full, self.plain = full.solver.likelihood, null, full, plain
        self.size, self.always_check, self.cache, self.seed = n, always_check, cache, seed
        self.signal = null.solver.signal = plain.solver.signal = full.solver.signal
        self.lead.theta = self.zeros(n)
        self.key = <int*>self.take(self.likelihood.key_size, sizeof(int))
        self.outcome = self.zeros(self.likelihood.outcome_size)
        self.start = self.zeros(5 * n + 2)
        self.plain_start, self.theta, self.result = self.start + n, self.start + 2 * n, self.start + 4 * n
        self.plain_theta = self.start + 3 * n
        copy(doubles(start), n, self.start)
        copy(doubles(plain_start), plain.size, self.plain_start)

    cdef void refit(self, bint cached) noexcept nogil:
        cdef Py_ssize_t n = self.size
        cdef int flags = 0 if self.likelihood.adopt(self.outcome) else IS_EVENT_FREE
        cdef double* null_fit = self.result + 2
        cdef double gain
        cdef Maximum null, full
        if self.likelihood.lacks_level():
            flags |= LACKS_LEVEL
        cached = cached and self.cache.key_size > 0
        if cached:
            self.likelihood.write_key(self.key)
            if self.cache.exchange(self.key, self.result, False):
                return
        copy(self.start, n, null_fit)
        self.lead.decrement = INFINITY
        null = full = self.null.maximize(null_fit, NULL, &self.lead)
        if not isnan(null.value):
            copy(null_fit, n, self.theta)
            full = self.full.maximize(self.theta, &self.lead, NULL)
            if not full.value - null.value > -1e-5:  # The lead went to a lesser maximum.
                copy(null_fit, n, self.theta)
                full = self.full.maximize(self.theta, NULL, NULL)
        gain = full.value - null.value
        if gain < -1e-3:
            gain = NAN
        if not isnan(gain):
            # A likelihood of 1 says nothing of tau.
            if self.full.solver.on_bound(self.theta, self.full.solver.lower) and full.value < -1e-4:
                flags |= IS_BOUNDARY
            if self.full.solver.on_bound(self.theta, self.full.solver.upper):
                flags |= IS_DIVERGED
            # Newton's decrement falls only linearly under separation, but also along a flat tau.
            if self.always_check or null.linear or full.linear:
                # A penalized fit is itself a good start.
                copy(self.theta if self.likelihood.penalized else self.plain_start, self.plain.size, self.plain_theta)
                if self.plain.maximize(self.plain_theta, NULL, NULL).linear:
                    # Thresholds that run off alone mean only an empty level.
                    fill(self.plain.solver.step, self.likelihood.n_thresholds, 0)
                    if not flags & LACKS_LEVEL or self.plain.solver.reach(self.plain.solver.step) > 0.02:
                        flags |= IS_SEPARATED
        self.result[0] = 0 if gain < 0 else 2 * gain
        self.result[1] = flags
        if cached and not self.signal.stop:
            self.cache.exchange(self.key, self.result, True)

    def null_fit(self):
        """That of the last refit."""
        return copy_of(self.result + 2, self.size)

    def run(self, cnp.ndarray source, Py_ssize_t first, Py_ssize_t count, bint twice):
        """Statistics, second-level statistics (if ``twice``) and flags of consecutive draws at ``source``."""
        cdef cnp.npy_intp n = count
        statistics_array, second_array = new_doubles(count), new_doubles(count if twice else 0)
        flags_array = cnp.PyArray_ZEROS(1, &n, cnp.NPY_UINT8, 0)
        self.replicate(doubles(source), first, count, doubles(statistics_array),
                       doubles(second_array) if twice else NULL, <uint8_t*>checked(flags_array, cnp.NPY_UINT8))
        return statistics_array, second_array, flags_array

    cdef void replicate(self, const double* source, Py_ssize_t first, Py_ssize_t count, double* statistics,
                        double* second, uint8_t* flags) noexcept:
        cdef Py_ssize_t i
        cdef Stream stream
        with nogil:
            for i in range(count):
                if self.signal.stop:
                    break
                open_stream(&stream, self.seed, first + i)
                self.likelihood.simulate(source, &stream, self.outcome)
                self.refit(True)
                statistics[i], flags[i] = self.result[0], <uint8_t>self.result[1]
                if second:
                    if not isnan(statistics[i]):
                        self.likelihood.simulate(self.result + 2, &stream, self.outcome)
                        self.refit(True)
                    second[i] = self.result[0]

    def fit_rows(self, cnp.ndarray counts, cnp.ndarray cell_of_row):
        """Refit ``counts[i, row, :]``. Row i of the result has the statistic, flags, maximum, theta and covariance."""
        cdef Py_ssize_t i, row, n = self.size, n_rows = cell_of_row.shape[0], width = counts.shape[2]
        cdef const double* given = doubles(counts)
        cdef const Py_ssize_t* cells = indices(cell_of_row)
        result = new_doubles(counts.shape[0] * (3 + n + n * n))
        cdef double* out = doubles(result)
        with nogil:
            for i in range(counts.shape[0]):
                fill(self.outcome, self.likelihood.outcome_size, 0)
                for row in range(n_rows):
                    if cells[row] >= 0:
                        add_scaled(1, given + (i * n_rows + row) * width, width, self.outcome + cells[row] * width)
                self.refit(False)
                self.describe(out + i * (3 + n + n * n))
        return result.reshape(-1, 3 + n + n * n)

    cdef void describe(self, double* out) noexcept nogil:
        """Finish the last full fit to the accuracy of a reported one. It is doubtful if it may be a limit."""
        cdef Py_ssize_t n = self.size
        cdef int flags = <int>self.result[1]
        cdef int limits = IS_DIVERGED | (IS_SEPARATED | IS_EVENT_FREE) * (not self.likelihood.penalized)
        cdef double* information = self.likelihood.information
        out[0], out[1] = self.result[0], flags | IS_DOUBTFUL
        if isnan(out[0]) or flags & (limits | LACKS_LEVEL):
            return
        cdef Climb climb = self.full.solver.climb(self.theta, goal_of(Accuracy(1e-9, 1e-11, 1e-7)))
        out[2] = climb.value
        if isnan(climb.value) or (climb.linear and not self.likelihood.penalized):
            return
        out[1] = flags
        copy(self.theta, n, out + 3)
        self.likelihood.inform(self.theta)
        if self.full.solver.on_bound(self.theta, self.full.solver.lower):  # A tau of 0 counts as known.
            fill(information + n * (n - 1), n, 0)
            information[n * n - 1] = 1
        invert(information, n, out + 3 + n)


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
