"""The one replicate loop: simulate from the null fit, refit both models, keep the statistic."""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport NAN, isnan
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from rarefit._kernels.arrays cimport checked, copy, doubles, fill, indices, new_doubles
from rarefit._kernels.likelihood cimport Likelihood, Workspace
from rarefit._kernels.newton cimport Newton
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

SEPARATED, BOUNDARY, EVENT_FREE, DIVERGED = IS_SEPARATED, IS_BOUNDARY, IS_EVENT_FREE, IS_DIVERGED
EMPTY_LEVEL = LACKS_LEVEL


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

    cdef Likelihood likelihood
    cdef Newton null, full, plain
    cdef Cache cache
    cdef Py_ssize_t size
    cdef bint always_check
    cdef uint64_t seed[2]
    cdef int* key
    cdef double* outcome
    cdef double* start
    cdef double* plain_start
    cdef double* theta
    cdef double* result  # The statistic, the flags, and the null fit.

    def __init__(self, Newton null, Newton full, Newton plain, cnp.ndarray start, cnp.ndarray plain_start,
                 bint always_check, Cache cache, seed):
        cdef Py_ssize_t n = full.size
        self.likelihood, self.null, self.full, self.plain = full.likelihood, null, full, plain
        self.size, self.always_check, self.cache, self.seed = n, always_check, cache, seed
        null.signal = plain.signal = full.signal
        null.scouting = True
        self.key = <int*>self.take(self.likelihood.key_size, sizeof(int))
        self.outcome = self.zeros(self.likelihood.outcome_size)
        self.start = self.zeros(4 * n + 2)
        self.plain_start, self.theta, self.result = self.start + n, self.start + 2 * n, self.start + 3 * n
        copy(doubles(start), n, self.start)
        copy(doubles(plain_start), plain.size, self.plain_start)

    cdef void refit(self) noexcept nogil:
        cdef Py_ssize_t n = self.size
        cdef int flags = 0 if self.likelihood.adopt(self.outcome) else IS_EVENT_FREE
        cdef double* null_fit = self.result + 2
        cdef double restricted, gain = NAN
        if self.likelihood.lacks_level():
            flags |= LACKS_LEVEL
        if self.cache.key_size:
            self.likelihood.write_key(self.key)
            if self.cache.exchange(self.key, self.result, False):
                return
        copy(self.start, n, null_fit)
        restricted = self.null.maximize(null_fit)
        if not isnan(restricted):
            copy(null_fit, n, self.theta)
            gain = self.full.extend(self.null, self.theta) - restricted
            if not gain > -1e-5:  # The shortcut led to a lesser maximum.
                copy(null_fit, n, self.theta)
                gain = self.full.maximize(self.theta) - restricted
        if gain < -1e-3:
            gain = NAN
        if not isnan(gain):
            # A likelihood of 1 says nothing of tau.
            if self.full.bounded and self.theta[n - 1] == 0 and restricted + gain < -1e-4:
                flags |= IS_BOUNDARY
            if self.full.bounded and self.theta[n - 1] == self.full.ceiling:
                flags |= IS_DIVERGED
            # Newton's decrement falls only linearly under separation, but also along a flat tau.
            if self.always_check or self.null.drifted or self.full.drifted:
                if self.likelihood.concave:  # A penalized fit is itself a good start.
                    copy(self.plain_start, self.plain.size, self.theta)
                self.plain.maximize(self.theta)
                # Thresholds that run off alone mean only an empty level.
                fill(self.plain.step, self.likelihood.n_thresholds, 0)
                if self.plain.drifted and (not flags & LACKS_LEVEL or self.plain.reach(self.plain.step) > 0.02):
                    flags |= IS_SEPARATED
        self.result[0] = 0 if gain < 0 else 2 * gain
        self.result[1] = flags
        if self.cache.key_size and not self.full.signal.stop:
            self.cache.exchange(self.key, self.result, True)

    def run(self, Py_ssize_t first, Py_ssize_t count, bint twice):
        """Statistics, second-level statistics (if ``twice``) and flags of consecutive replicates."""
        cdef cnp.npy_intp n = count
        statistics_array, second_array = new_doubles(count), new_doubles(count if twice else 0)
        flags_array = cnp.PyArray_ZEROS(1, &n, cnp.NPY_UINT8, 0)
        self.replicate(first, count, doubles(statistics_array), doubles(second_array) if twice else NULL,
                       <uint8_t*>checked(flags_array, cnp.NPY_UINT8))
        return statistics_array, second_array, flags_array

    cdef void replicate(self, Py_ssize_t first, Py_ssize_t count, double* statistics, double* second,
                        uint8_t* flags) noexcept:
        cdef Py_ssize_t i
        cdef Stream stream
        with nogil:
            for i in range(count):
                if self.full.signal.stop:
                    break
                open_stream(&stream, self.seed, first + i)
                self.likelihood.simulate(self.start, &stream, self.outcome)
                self.refit()
                statistics[i], flags[i] = self.result[0], <uint8_t>self.result[1]
                if second:
                    if not isnan(statistics[i]):
                        self.likelihood.simulate(self.result + 2, &stream, self.outcome)
                        self.refit()
                    second[i] = self.result[0]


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
