"""The one replicate loop: a sampler gives each outcome, and a statistic is kept of it."""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport isnan
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from rarefit._kernels.core.algebra cimport dot, mirror
from rarefit._kernels.core.arrays cimport copy, copy_of, doubles, new_doubles
from rarefit._kernels.core.streams cimport open_stream
from rarefit._kernels.core.workspace cimport Signal

cnp.import_array()

cdef enum:
    WAYS = 4  # Entries that a key may take; more gave no more hits.
    LOCKS = 128
    CACHE_BYTES = 1 << 24

cdef double CONTROL_TOLERANCE = 1e-3  # Of the integrals; it moves a control's mean far less than simulation does.


cdef class Sampler:
    """A source of outcomes, which threads can share."""

    cdef void draw(self, Likelihood likelihood, Py_ssize_t index, Stream* stream, double* outcome) noexcept nogil:
        pass


cdef class Statistic(Workspace):
    """``width`` numbers that depend on an outcome and on nothing that ran before it. For one thread."""

    cdef void compute(self, const double* outcome, bint varies, double* out) noexcept nogil:
        """``likelihood`` has adopted the outcome. Write the numbers, the first NaN on failure, then the null fit."""
        pass


@cython.final
cdef class Cache(Workspace):
    """Statistics by the outcome's summary, shared by the threads of one run.

    A statistic is a pure function of its key, so a miss, a busy lock or an eviction changes only the time.
    """

    cdef Py_ssize_t key_size, value_size, width, n_sets
    cdef double* slots
    cdef PyThread_type_lock locks[LOCKS]

    def __init__(self, Statistic statistic, Py_ssize_t expected):
        cdef int i
        self.key_size = statistic.likelihood.key_size
        self.value_size = statistic.width + statistic.likelihood.size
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
cdef class Controls(Workspace):
    """Two control variates: the sums of a'U and of (a'U)^2 - a'Ja over the rows a of ``directions``.

    U and J are the ``unpenalized`` score and information where the outcome was drawn, so both have mean 0. A first
    outcome is drawn at ``theta``. The likelihood is not the statistic's, whose state depends on what was cached.
    """

    cdef Likelihood unpenalized
    cdef object owner
    cdef const double* directions
    cdef const double* theta
    cdef Py_ssize_t count

    def __init__(self, Likelihood unpenalized, cnp.ndarray directions, cnp.ndarray theta):
        self.unpenalized, self.owner, self.count = unpenalized, (directions, theta), directions.shape[0]
        self.directions, self.theta = doubles(directions), doubles(theta)

    cdef void compute(self, const double* outcome, const double* theta, double* out) noexcept nogil:
        cdef Py_ssize_t j, k, n = self.unpenalized.size
        cdef const double* a
        cdef double score
        self.unpenalized.adopt(outcome)
        out[0] = out[1] = 0 * self.unpenalized.evaluate(theta, CONTROL_TOLERANCE, True)  # NaN on failure.
        mirror(self.unpenalized.information, n)
        for k in range(self.count):
            a = self.directions + k * n
            score = dot(a, self.unpenalized.gradient, n)
            out[0] += score
            out[1] += score * score
            for j in range(n):
                out[1] -= a[j] * dot(a, self.unpenalized.information + j * n, n)


@cython.final
cdef class Replicator(Workspace):
    """One thread's share of a run. Replicate i uses stream i of the seed. The cache may be None."""

    cdef Statistic statistic
    cdef Likelihood likelihood
    cdef readonly Signal signal
    cdef Cache cache
    cdef uint64_t seed[2]
    cdef int* key
    cdef double* outcome
    cdef double* result
    cdef double* source

    def __init__(self, Statistic statistic, Cache cache, seed, Signal signal):
        self.statistic, self.likelihood, self.seed, self.signal = statistic, statistic.likelihood, seed, signal
        self.cache = cache if self.likelihood.key_size else None
        self.likelihood.enable_simulation()
        self.key = <int*>self.take(self.likelihood.key_size, sizeof(int))
        self.outcome = self.zeros(self.likelihood.outcome_size)
        self.result = self.zeros(statistic.width + self.likelihood.size)
        self.source = self.zeros(self.likelihood.size)

    cdef void compute(self) noexcept nogil:
        cdef bint varies = self.likelihood.adopt(self.outcome)
        cdef bint keyed = self.cache is not None and self.likelihood.write_key(self.key)
        if keyed and self.cache.exchange(self.key, self.result, False):
            return
        self.statistic.compute(self.outcome, varies, self.result)
        if keyed and not self.signal.stop:
            self.cache.exchange(self.key, self.result, True)

    def run(self, Sampler sampler, Py_ssize_t first, Py_ssize_t count, bint twice=False, Controls controls=None):
        """The numbers, then any controls, by replicate and level.

        If ``twice``, a second outcome is drawn from each one's null fit.
        """
        cdef Py_ssize_t i, level, width = self.statistic.width, stride = width + 2 * (controls is not None)
        result = new_doubles(count * (1 + twice) * stride)
        cdef double* out = doubles(result)
        cdef const double* drawn_at
        cdef Stream stream
        with nogil:
            for i in range(count):
                if self.signal.stop:
                    break
                open_stream(&stream, self.seed, first + i)
                sampler.draw(self.likelihood, first + i, &stream, self.outcome)
                self.compute()
                for level in range(1 + twice):
                    if level and not isnan(self.result[0]):
                        copy(self.result + width, self.likelihood.size, self.source)
                        self.likelihood.simulate(self.source, &stream, self.outcome)
                        self.compute()
                    copy(self.result, width, out)
                    if controls is not None:
                        drawn_at = controls.theta
                        if level and not isnan(out[0]):
                            drawn_at = self.source
                        controls.compute(self.outcome, drawn_at, out + width)
                    out += stride
        return result.reshape(count, 1 + twice, stride)

    def null_fit(self):
        """That of the last outcome."""
        return copy_of(self.result + self.statistic.width, self.likelihood.size)
