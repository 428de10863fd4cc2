"""Turn rows as the user gave them into the compact, orthonormal layout that likelihoods read."""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, floor, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from rarefit._kernels.core.algebra cimport add_gram, cholesky, invert_lower, lower_times
from rarefit._kernels.core.arrays cimport BLOCK, doubles, fill, indices, new_doubles, new_indices, padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, prefetch, splat, total, vec, vmax

cnp.import_array()

cdef struct Rows:
    const double* x
    const double* offset
    Py_ssize_t k


cdef inline bint same_row(Rows* rows, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(rows.k - 1, -1, -1):
        if rows.x[i * rows.k + c] != rows.x[j * rows.k + c]:
            return False
    return rows.offset == NULL or rows.offset[i] == rows.offset[j]


cdef inline uint64_t mix(uint64_t state, double value) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, &value, 8)
    state = (state ^ word ^ (word >> 32)) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 29)


cdef void add_projection(const double* x, Py_ssize_t n, Py_ssize_t k, double share, double* work,
                         double* keys) noexcept nogil:
    """Add a number in [0, share) that is equal for equal rows, and the same in any units."""
    cdef Py_ssize_t i, c
    cdef double* low = work
    cdef double* scale = work + k
    cdef double key, irrational
    fill(low, k, INFINITY)
    fill(scale, k, -INFINITY)
    for i in range(n):
        for c in range(k):
            low[c] = min(low[c], x[i * k + c])
            scale[c] = max(scale[c], x[i * k + c])
    for c in range(k):
        irrational = sqrt(<double>(c + 2) + 0.6180339887498949) * 97
        # Halves cannot overflow. A NaN key would split a cluster, and merge_rows has room for each only once.
        low[c], scale[c] = low[c] / 2, scale[c] / 2
        scale[c] = share * (1 + irrational - floor(irrational)) / (2 * k) / max(scale[c] - low[c], 1e-300)
    for i in range(n):
        key = 0
        for c in range(k):
            key += (x[i * k + c] / 2 - low[c]) * scale[c]
        keys[i] += key


def sort_keys(cnp.ndarray X, cnp.ndarray offset, cnp.ndarray groups):
    """Keys that order rows by cluster and bring equal rows together, whatever order they came in."""
    cdef Py_ssize_t i, n = X.shape[0], k = X.shape[1]
    result, work = new_doubles(n), new_doubles(2 * k + 2)
    cdef double* keys = doubles(result)
    cdef const Py_ssize_t* codes = indices(groups)
    add_projection(doubles(X), n, k, 0.7, doubles(work), keys)
    if offset is not None:
        add_projection(doubles(offset), n, 1, 0.2718281828, doubles(work), keys)
    if codes:
        for i in range(n):
            keys[i] += codes[i]
    return result


def merge_rows(cnp.ndarray X, cnp.ndarray offset, cnp.ndarray groups, cnp.ndarray sizes, cnp.ndarray order_array):
    """Merge equal rows of a cluster into cells, and store equal clusters as one pattern.

    Only neighbours in the given order merge. ``sizes`` holds each row's trials, or is None for one each; empty
    rows get cell -1. Returns each row's cell; for each stored row a source row and its trials; for each pattern its
    first stored row (and one past the end) and its number of clusters. Cells run through the clusters by pattern.
    """
    cdef Py_ssize_t n = X.shape[0], i, j, row, cluster, pattern, slot, length, n_cells = 0, n_clusters = 0
    cdef Rows rows = Rows(doubles(X), doubles(offset), X.shape[1])
    cdef const Py_ssize_t* codes = indices(groups)
    cdef const double* size = doubles(sizes)
    cdef Py_ssize_t most = 1 if groups is None else count_codes(groups), slots = 4
    while slots < 2 * most:
        slots *= 2

    cell_array, source_array, trials_array = new_indices(n), new_indices(n), new_doubles(n)
    start_array, copies_array, work = new_indices(most + 1), new_indices(most), new_indices(3 * most + 1 + slots)
    cdef const Py_ssize_t* order = indices(order_array)
    cdef Py_ssize_t* cell = indices(cell_array)
    cdef Py_ssize_t* source = indices(source_array)
    cdef double* trials = doubles(trials_array)
    cdef Py_ssize_t* start = indices(start_array)
    cdef Py_ssize_t* copies = indices(copies_array)
    cdef Py_ssize_t* first_cell = indices(work)
    cdef Py_ssize_t* pattern_of = first_cell + most + 1
    cdef Py_ssize_t* next_cell = pattern_of + most
    cdef Py_ssize_t* table = next_cell + most
    cdef Py_ssize_t n_patterns = 0, last = -1
    cdef uint64_t state

    for i in range(n):
        row = order[i]
        if size and size[row] == 0:
            cell[row] = -1
            continue
        if last < 0 or (codes and codes[row] != codes[last]):
            first_cell[n_clusters] = n_cells
            n_clusters += 1
            last = -1
        if last < 0 or not same_row(&rows, row, last):
            source[n_cells] = last = row
            n_cells += 1
        cell[row] = n_cells - 1
        trials[n_cells - 1] += size[row] if size else 1
    first_cell[n_clusters] = n_cells

    # Stored rows are compacted to the front of the same arrays, which they never overtake.
    for cluster in range(n_clusters):
        i, length = first_cell[cluster], first_cell[cluster + 1] - first_cell[cluster]
        state = 0
        for j in range(i, i + length if n_clusters > 1 else i):
            state = mix(state, trials[j] + (rows.offset[source[j]] * 0.7071 if rows.offset else 0))
            for slot in range(rows.k):
                state = mix(state, rows.x[source[j] * rows.k + slot] + 0.0)
        slot = state & (slots - 1)
        while table[slot]:
            pattern = table[slot] - 1
            if start[pattern + 1] - start[pattern] == length:
                for j in range(length):
                    row = start[pattern] + j
                    if trials[row] != trials[i + j] or not same_row(&rows, source[row], source[i + j]):
                        break
                else:
                    break
            slot = (slot + 1) & (slots - 1)
        else:
            pattern = n_patterns
            table[slot] = n_patterns = n_patterns + 1
            start[n_patterns] = start[pattern] + length
            for j in range(length):
                source[start[pattern] + j], trials[start[pattern] + j] = source[i + j], trials[i + j]
        pattern_of[cluster] = pattern
        copies[pattern] += 1

    if n_patterns < n_clusters:
        for pattern in range(1, n_patterns):
            next_cell[pattern] = next_cell[pattern - 1] + copies[pattern - 1] * (start[pattern] - start[pattern - 1])
        cluster = 0
        j = next_cell[0]
        for i in range(n):
            row = order[i]
            if cell[row] >= first_cell[cluster + 1]:
                next_cell[pattern_of[cluster]] += first_cell[cluster + 1] - first_cell[cluster]
                cluster += 1
            if cell[row] >= 0:
                cell[row] += next_cell[pattern_of[cluster]] - first_cell[cluster]
    length = start[n_patterns]
    return (cell_array, source_array[:length], gathered(trials_array, None, length),
            start_array[:n_patterns + 1].copy(), copies_array[:n_patterns].copy())


cdef Py_ssize_t count_codes(cnp.ndarray codes) except -1:
    """One more than the largest."""
    cdef const Py_ssize_t* code = indices(codes)
    cdef Py_ssize_t i, highest = -1
    for i in range(codes.shape[0]):
        highest = max(highest, code[i])
    return highest + 1


def cell_totals(cnp.ndarray cell_of_row, values):
    cdef cnp.ndarray given = cnp.PyArray_FROM_OTF(values, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)
    if cnp.PyArray_SIZE(given) != cell_of_row.shape[0]:
        raise ValueError("The values do not match the design.")
    result = new_doubles(count_codes(cell_of_row))
    cdef const Py_ssize_t* cell = indices(cell_of_row)
    cdef const double* value = doubles(given)
    cdef double* out = doubles(result)
    cdef Py_ssize_t i
    for i in range(cell_of_row.shape[0]):
        if cell[i] >= 0:
            out[cell[i]] += value[i]
    return result


cdef cnp.ndarray aligned(Py_ssize_t n):
    """Zeros that begin on a cache line, where wide loads are twice as fast."""
    cdef cnp.ndarray room = new_doubles(n + BLOCK)
    cdef Py_ssize_t skip = (-<size_t>cnp.PyArray_DATA(room) % 64) // 8
    return room[skip:skip + n]


cpdef cnp.ndarray gathered(cnp.ndarray values, cnp.ndarray source, Py_ssize_t n):
    """``values[source]``, or the first n values, padded with zeros."""
    cdef cnp.ndarray result = aligned(padded(n) + BLOCK)
    cdef double* out = doubles(result)
    cdef const double* value = doubles(values)
    cdef const Py_ssize_t* row = indices(source)
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = value[row[i] if row else i]
    return result


def standardized_columns(cnp.ndarray X, cnp.ndarray source, bint intercept):
    """The stored rows by columns, and the lower-triangular map from ``[1, X]`` to them.

    With an intercept they are centred. They are divided by their largest size, so no units overflow.
    """
    cdef Py_ssize_t i, c, block, n = source.shape[0], k = X.shape[1], p = k + intercept
    # An odd number of cache lines keeps columns from evicting one another.
    cdef Py_ssize_t stride = (padded(n) + BLOCK) | BLOCK
    columns, basis_array = aligned(p * stride), new_doubles((k + 1) * (k + 1))
    cdef double* out = doubles(columns)
    cdef double* basis = doubles(basis_array)
    cdef vec mean, size, entry
    cdef const double* x = doubles(X)
    cdef const Py_ssize_t* row = indices(source)
    cdef double share = 1.0 / n, middle, factor
    if intercept:
        fill(out, n, 1)
        out += stride
    for block in range(0, n, 8):
        for i in range(block + 24, min(block + 32, n)):
            for c in range(0, k + 7, 8):
                prefetch(x + row[i] * k + c)
        for c in range(k):
            for i in range(block, min(block + 8, n)):
                out[c * stride + i] = x[row[i] * k + c]
    basis[0] = 1
    for c in range(k):
        mean = size = splat(0)
        for i in range(padded(n) // LANES):
            entry = load(out + c * stride + i * LANES)
            mean, size = mean + entry * share, vmax(size, vmax(entry, -entry))
        middle = total(mean) if intercept else 0
        factor = 1 / largest(size) if largest(size) > 1e-300 else 1
        for i in range(n):
            out[c * stride + i] = (out[c * stride + i] - middle) * factor
        basis[(c + 1) * (k + 1)] = -middle * factor
        basis[(c + 1) * (k + 2)] = factor
    return columns.reshape(p, stride), basis_array.reshape(k + 1, k + 1)


def gram_whitener(cnp.ndarray columns, Py_ssize_t n):
    """The lower-triangular matrix that makes the columns orthonormal in the mean over n rows.

    None if they are too nearly dependent for their cross-products to tell.
    """
    cdef Py_ssize_t i, j, p = columns.shape[0], stride = columns.shape[1], start
    work, result = new_doubles(p * p + p + 256), new_doubles(p * p)
    cdef double* gram = doubles(work)
    cdef double* norm = gram + p * p
    cdef double* weights = norm + p
    cdef double* inverse = doubles(result)
    cdef const double* x = doubles(columns)
    fill(weights, 256, 1.0 / n)
    for start in range(0, stride, 256):
        add_gram(x + start, stride, p, min(256, stride - start), weights, gram, p)
    for i in range(p):
        norm[i] = sqrt(gram[i * p + i])
        if norm[i] < 1e-7:
            return None
        for j in range(i + 1):
            gram[i * p + j] /= norm[i] * norm[j]
    if cholesky(gram, p, 1e-300, 0) < 1e-7:
        return None
    invert_lower(gram, p, inverse)
    for i in range(p):
        for j in range(i + 1):
            if fabs(inverse[i * p + j]) > 1e4:
                return None
            inverse[i * p + j] /= norm[j]
    return result.reshape(p, p)


def whiten(cnp.ndarray columns, cnp.ndarray whitener):
    """Apply the whitener in place, and return each new column's largest size and how much rounding grew."""
    cdef Py_ssize_t i, c, p = columns.shape[0], stride = columns.shape[1]
    cdef double* x = doubles(columns)
    result = new_doubles(p)
    cdef double* extent = doubles(result)
    cdef vec high
    cdef const double* lower = doubles(whitener)
    lower_times(lower, x, stride, p, stride, x, stride)
    for c in range(p):
        high = splat(0)
        for i in range(stride // LANES):
            high = vmax(high, load(x + c * stride + i * LANES) * load(x + c * stride + i * LANES))
        extent[c] = sqrt(largest(high))
    cdef double amplification = 1
    for i in range(p * p):
        amplification = max(amplification, fabs(lower[i]))
    return result, amplification
