"""Calls as compressed sparse columns: listed from dense rows, and restricted to some people's rarer allele."""

cimport numpy as cnp
from libc.math cimport NAN, isnan
from libc.stdint cimport int8_t, uint64_t
from libc.string cimport memcpy

from rarefit._kernels.core.arrays cimport checked, doubles, fill, indices, new_doubles, new_indices

import numpy as np

cnp.import_array()

cdef double LARGEST_FLAG = 1.005  # Imputed dosages are rounded.
cdef Py_ssize_t CROWDED = 3  # The commoner allele is in at least one person in this many: on X, the females.


def list_calls(cnp.ndarray block):
    """The starts, people and doses of the nonzero calls in int8 rows. Anything but 0, 1 or 2 is missing."""
    cdef Py_ssize_t j, i, first, at = 0, n_variants = block.shape[0], n = block.shape[1]
    cdef const int8_t* row = <const int8_t*>checked(block, cnp.NPY_INT8)
    cdef Py_ssize_t size = np.count_nonzero(block)
    starts, people, doses = new_indices(n_variants + 1), np.empty(size + 1, np.intp), np.empty(size + 1)
    cdef Py_ssize_t* start = indices(starts)
    cdef Py_ssize_t* person = indices(people)
    cdef double* dose = doubles(doses)
    cdef uint64_t words[4]
    cdef double meaning[256]
    fill(meaning, 256, NAN)
    meaning[1], meaning[2] = 1, 2
    with nogil:
        for j in range(n_variants):
            for first in range(0, n - 31, 32):
                memcpy(words, row + first, 32)
                if words[0] | words[1] | words[2] | words[3]:
                    for i in range(4):
                        if words[i]:
                            at = note(row, first + 8 * i, 8, person, at)
            at = note(row, n - n % 32, n % 32, person, at)
            for i in range(start[j], at):
                dose[i] = meaning[<unsigned char>row[person[i]]]
            start[j + 1] = at
            row += n
    return starts, people[:size], doses[:size]


cdef inline Py_ssize_t note(const int8_t* row, Py_ssize_t first, Py_ssize_t n, Py_ssize_t* person,
                            Py_ssize_t at) noexcept nogil:
    """Without a branch, which a common variant would defeat; so it may write one entry past the last."""
    cdef Py_ssize_t i
    for i in range(n):
        person[at] = first + i
        at += row[first + i] != 0
    return at


def select(calls, cnp.ndarray places, cnp.ndarray shares, double total_share, Py_ssize_t n, bint flip, bint haploid):
    """The calls of ``n`` people, as doses of the allele that is rarer among them.

    ``places`` gives everyone's new position, in order, or -1. A share is half the copies that one of the ``n`` has of
    this chromosome. None leaves everyone in place, or diploid. If ``haploid``, a variant with no dose above 1 has one
    copy in each person. Also returns each variant's copies of that allele, and of both.
    """
    cdef Py_ssize_t j, i, k, at = 0, n_variants = len(calls.flipped), size = len(calls.doses)
    cdef const Py_ssize_t* old_start = indices(calls.starts)
    cdef const Py_ssize_t* old_person = indices(calls.people)
    cdef const double* old_dose = doubles(calls.doses)
    cdef const Py_ssize_t* place = indices(places)
    cdef const double* share = doubles(shares)
    for j in range(n_variants):  # Once flipped, a variant may list everyone.
        if flip and CROWDED * (old_start[j + 1] - old_start[j]) >= n:
            size += max(n - (old_start[j + 1] - old_start[j]), 0)
    starts, people, doses = new_indices(n_variants + 1), np.empty(size + 1, np.intp), np.empty(size + 1)
    flipped, counts, others = calls.flipped.copy(), new_doubles(2 * n_variants), np.empty(n)
    cdef Py_ssize_t* start = indices(starts)
    cdef Py_ssize_t* person = indices(people)
    cdef double* dose = doubles(doses)
    cdef double* count = doubles(counts)
    cdef double* other = doubles(others)
    cdef cnp.npy_bool* is_flipped = <cnp.npy_bool*>checked(flipped, cnp.NPY_BOOL)
    cdef double value, weight, copies, called, most
    with nogil:
        for j in range(n_variants):
            copies, called = 0, total_share
            for i in range(old_start[j], old_start[j + 1]):
                k, value = place[old_person[i]] if place != NULL else old_person[i], old_dose[i]
                if k < 0:
                    continue
                person[at], dose[at], weight = k, value, share[k] if share != NULL else 1
                at += 1
                if isnan(value):
                    called -= weight
                else:
                    copies += weight * value
            most = 2
            if flip and 2 * copies >= called > 0 and CROWDED * (old_start[j + 1] - old_start[j]) >= n:
                most = 1 + is_flipped[j]
                for i in range(start[j], at):
                    if dose[i] > LARGEST_FLAG:
                        most = 2
                        break
                # At a tie the allele that was given is the one counted.
                if (haploid or most == 2) and (2 * copies > most * called or is_flipped[j] and copies == called):
                    fill(other, n, most)
                    for i in range(start[j], at):
                        other[person[i]] = 0 if dose[i] > most else most - dose[i]
                    at, copies = start[j], 0
                    for k in range(n):
                        person[at], dose[at] = k, other[k]
                        at += other[k] != 0
                    for i in range(start[j], at):
                        if not isnan(dose[i]):
                            copies += dose[i] * (share[person[i]] if share != NULL else 1)
                    is_flipped[j] = not is_flipped[j]
            start[j + 1], count[2 * j], count[2 * j + 1] = at, copies, 2 * called
    return (starts, people[:at], doses[:at], flipped), counts.reshape(n_variants, 2)
