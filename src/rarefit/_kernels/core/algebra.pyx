"""Dense linear algebra without BLAS, whose locks would serialize our threads.

A tall matrix ``x`` is stored by columns, ``stride`` apart, with ``n`` a multiple of BLOCK.
A square matrix is stored by rows, and a symmetric one in its lower triangle.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, sqrt

from rarefit._kernels.core.arrays cimport BLOCK, copy_of, doubles, fill, new_doubles
from rarefit._kernels.core.lanes cimport LANES, load, load_once, splat, store, total, vec

cnp.import_array()

cdef enum:
    PANEL = 256  # Rows that stay in cache while every pair of columns is visited.


cdef double long_dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, whole = n // LANES
    cdef vec partial = splat(0)
    for i in range(whole):
        partial = partial + load(a + i * LANES) * load(b + i * LANES)
    cdef double result = total(partial)
    for i in range(whole * LANES, n):
        result += a[i] * b[i]
    return result


cdef void long_add_scaled(double scale, const double* source, Py_ssize_t n, double* target) noexcept nogil:
    cdef Py_ssize_t i, whole = n // LANES
    for i in range(whole):
        store(target + i * LANES, load(target + i * LANES) + scale * load(source + i * LANES))
    for i in range(whole * LANES, n):
        target[i] += scale * source[i]


cdef void combine(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* coefficients,
                  const double* offset, double* out) noexcept nogil:
    """out = offset + x coefficients; a null offset is zero."""
    cdef Py_ssize_t i, c = 0, k
    cdef const double* column[4]
    cdef double factor[4]
    cdef vec result
    if p == 0:
        for i in range(n):
            out[i] = offset[i] if offset else 0
    while c < p:  # A few columns at a time stream from memory much faster than all at once.
        for k in range(4):
            column[k] = x + min(c + k, p - 1) * stride
            factor[k] = coefficients[c + k] if c + k < p else 0
        for i in range(n // LANES):
            result = load(offset + i * LANES) if offset else splat(0)
            for k in range(4):
                result = result + factor[k] * load(column[k] + i * LANES)
            store(out + i * LANES, result)
        c, offset = c + 4, out


cdef void add_products(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* weights,
                       double* out) noexcept nogil:
    """out += x' weights."""
    cdef Py_ssize_t i, c = 0, k
    cdef const double* column[4]
    cdef vec sums[4]
    cdef vec weight
    while c < p:
        for k in range(4):
            column[k] = x + min(c + k, p - 1) * stride
            sums[k] = splat(0)
        for i in range(n // LANES):
            weight = load_once(weights + i * LANES)
            for k in range(4):
                sums[k] = sums[k] + weight * load(column[k] + i * LANES)
        for k in range(4):
            if c + k < p:
                out[c + k] += total(sums[k])
        c += 4


cdef inline void add_tile(const double* x, Py_ssize_t stride, Py_ssize_t n, const double* weights, Py_ssize_t a,
                          Py_ssize_t b, double* out, Py_ssize_t out_stride) noexcept nogil:
    """The 3 x 3 block of x' W x at (a, b), as far as column a. It fits the sixteen registers of AVX2."""
    cdef Py_ssize_t i, j, k
    cdef const double* left[3]
    cdef const double* right[3]
    cdef vec sums[9]
    cdef vec scaled[3]
    cdef vec other
    for k in range(3):
        left[k], right[k] = x + (a + k) * stride, x + (b + k) * stride
    for k in range(9):
        sums[k] = splat(0)
    for i in range(n // LANES):
        other = load_once(weights + i * LANES)
        for j in range(3):
            scaled[j] = other * load(left[j] + i * LANES)
        for k in range(3):
            other = load_once(right[k] + i * LANES)
            for j in range(3):
                sums[3 * j + k] = sums[3 * j + k] + scaled[j] * other
    for j in range(3):
        for k in range(3):
            if b + k < a:
                out[(a + j) * out_stride + b + k] += total(sums[3 * j + k])


cdef inline void add_wide_tile(const double* scaled, const double* x, Py_ssize_t stride, Py_ssize_t n, double* out,
                               Py_ssize_t out_stride) noexcept nogil:
    """A 3 x 4 block below the diagonal, from three columns that already carry the weights."""
    cdef Py_ssize_t i, j, k
    cdef vec sums[12]
    cdef vec left[3]
    cdef vec other
    for k in range(12):
        sums[k] = splat(0)
    for i in range(n // LANES):
        for j in range(3):
            left[j] = load_once(scaled + j * (PANEL + BLOCK) + i * LANES)
        for k in range(4):
            other = load_once(x + k * stride + i * LANES)
            for j in range(3):
                sums[4 * j + k] = sums[4 * j + k] + left[j] * other
    for j in range(3):
        for k in range(4):
            out[j * out_stride + k] += total(sums[4 * j + k])


cdef inline void add_triangle(const double* x, Py_ssize_t stride, int p, Py_ssize_t n, const double* weights,
                              double* out, Py_ssize_t out_stride) noexcept nogil:
    """A block on the diagonal. Inlined with a constant p of at most 4, so that the sums stay in registers."""
    cdef Py_ssize_t i
    cdef int j, k
    cdef vec sums[4][4]
    cdef vec entries[4]
    cdef vec scaled, weight
    for j in range(p):
        for k in range(j + 1):
            sums[j][k] = splat(0)
    for i in range(n // LANES):
        weight = load_once(weights + i * LANES)
        for j in range(p):
            entries[j] = load_once(x + j * stride + i * LANES)
            scaled = weight * entries[j]
            for k in range(j + 1):
                sums[j][k] = sums[j][k] + scaled * entries[k]
    for j in range(p):
        for k in range(j + 1):
            out[j * out_stride + k] += total(sums[j][k])


cdef void add_gram(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* weights,
                   double* out, Py_ssize_t out_stride) noexcept nogil:
    """out += x' diag(weights) x."""
    cdef Py_ssize_t a, b, i, j, m, start = 0
    cdef double room[3 * (PANEL + BLOCK) + BLOCK]
    cdef double* scaled = room + (-<size_t>room % 64) // 8
    while start < n:
        # The first block takes the odd columns, so that the rest come in threes.
        a, m = p if p < 5 else 2 + (p - 2) % 3, min(<Py_ssize_t>PANEL, n - start)
        if a == 4:
            add_triangle(x + start, stride, 4, m, weights + start, out, out_stride)
        elif a == 3:
            add_triangle(x + start, stride, 3, m, weights + start, out, out_stride)
        elif a == 2:
            add_triangle(x + start, stride, 2, m, weights + start, out, out_stride)
        elif a == 1:
            add_triangle(x + start, stride, 1, m, weights + start, out, out_stride)
        while a < p:
            b = 0
            if a >= 12:
                for j in range(3):
                    for i in range(m // LANES):
                        store(scaled + j * (PANEL + BLOCK) + i * LANES,
                              load(weights + start + i * LANES) * load(x + (a + j) * stride + start + i * LANES))
                while b + 4 <= a:
                    add_wide_tile(scaled, x + b * stride + start, stride, m, out + a * out_stride + b, out_stride)
                    b += 4
            while b < a:
                add_tile(x + start, stride, m, weights + start, a, b, out, out_stride)
                b += 3
            add_triangle(x + a * stride + start, stride, 3, m, weights + start, out + a * (out_stride + 1), out_stride)
            a += 3
        start += PANEL


cdef inline void cross_tile(const double* x, Py_ssize_t stride, int p, Py_ssize_t n, const double* right, int registers,
                            Py_ssize_t width, double* out, Py_ssize_t out_stride, bint adding) noexcept nogil:
    """Inlined with a constant p and count of registers, so that the sums stay in them."""
    cdef Py_ssize_t i, c, k
    cdef vec sums[6][8]
    cdef vec row[8]
    for c in range(p):
        for k in range(registers):
            sums[c][k] = load(out + c * out_stride + k * LANES) if adding else splat(0)
    for i in range(n):
        for k in range(registers):
            row[k] = load_once(right + i * width + k * LANES)
        for c in range(p):
            for k in range(registers):
                sums[c][k] = sums[c][k] + x[c * stride + i] * row[k]
    for c in range(p):
        for k in range(registers):
            store(out + c * out_stride + k * LANES, sums[c][k])


cdef inline void cross_columns(const double* x, Py_ssize_t stride, int p, Py_ssize_t n, const double* right,
                               Py_ssize_t width, double* out, Py_ssize_t out_stride, bint adding) noexcept nogil:
    """Where a block is one register, a tile of several keeps the multipliers busy."""
    cdef Py_ssize_t done = 0, left
    while done < width:
        left = (width - done) // BLOCK if LANES == BLOCK else 1
        if left == 3 or left > 4:
            cross_tile(x, stride, p, n, right + done, 3, width, out + done, out_stride, adding)
        elif left > 1:
            cross_tile(x, stride, p, n, right + done, 2, width, out + done, out_stride, adding)
        else:
            cross_tile(x, stride, p, n, right + done, BLOCK // LANES, width, out + done, out_stride, adding)
        done += BLOCK * (2 if left == 4 else min(left, 3))


cdef void cross(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* right, Py_ssize_t width,
                double* out, Py_ssize_t out_stride, bint adding) noexcept nogil:
    """Set out to x' right, or add that, for any n. ``right`` has n rows of ``width``, a multiple of BLOCK."""
    cdef Py_ssize_t done
    while p > 0:
        done = p if p <= 6 else 6 if p >= 10 else 4
        if done == 6:
            cross_columns(x, stride, 6, n, right, width, out, out_stride, adding)
        elif done == 5:
            cross_columns(x, stride, 5, n, right, width, out, out_stride, adding)
        elif done == 4:
            cross_columns(x, stride, 4, n, right, width, out, out_stride, adding)
        elif done == 3:
            cross_columns(x, stride, 3, n, right, width, out, out_stride, adding)
        elif done == 2:
            cross_columns(x, stride, 2, n, right, width, out, out_stride, adding)
        else:
            cross_columns(x, stride, 1, n, right, width, out, out_stride, adding)
        x, out, p = x + done * stride, out + done * out_stride, p - done


cdef inline void lower_tile(const double* lower, const double* x, Py_ssize_t stride, Py_ssize_t p, int width,
                            double* out, Py_ssize_t out_stride) noexcept nogil:
    """``width`` registers of rows, three output columns at a time, last first so that out may be x."""
    cdef Py_ssize_t c, j, k, end = p
    cdef const double* row[3]
    cdef vec sums[3][4]
    cdef vec entry
    while end > 0:
        for j in range(3):
            row[j] = lower + max(end - 1 - j, 0) * p
            for k in range(width):
                sums[j][k] = splat(0)
        for c in range(end):
            for k in range(width):
                entry = load_once(x + c * stride + k * LANES)
                for j in range(3):
                    sums[j][k] = sums[j][k] + row[j][c] * entry
        for j in range(3):
            if j < end:
                for k in range(width):
                    store(out + (end - 1 - j) * out_stride + k * LANES, sums[j][k])
        end -= 3


cdef void lower_times(const double* lower, const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n,
                      double* out, Py_ssize_t out_stride) noexcept nogil:
    """Each row of out is ``lower`` (zero above its diagonal) times that row of x. out may be x."""
    cdef Py_ssize_t i = 0
    while i + 4 * LANES <= n:
        lower_tile(lower, x + i, stride, p, 4, out + i, out_stride)
        i += 4 * LANES
    while i < n:
        lower_tile(lower, x + i, stride, p, 1, out + i, out_stride)
        i += LANES


cdef void add_row_forms(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* matrix,
                        Py_ssize_t matrix_stride, double* out) noexcept nogil:
    """Add each row's quadratic form in a symmetric matrix to its entry of out."""
    cdef Py_ssize_t i, a, b
    cdef vec result, partial, entry
    for i in range(n // LANES):
        result = splat(0)
        for a in range(p):
            entry = load(x + a * stride + i * LANES)
            partial = (0.5 * matrix[a * matrix_stride + a]) * entry
            for b in range(a):
                partial = partial + matrix[a * matrix_stride + b] * load(x + b * stride + i * LANES)
            result = result + partial * entry
        store(out + i * LANES, load(out + i * LANES) + 2.0 * result)


cdef void mirror(double* matrix, Py_ssize_t p) noexcept nogil:
    """Copy the lower triangle to the upper."""
    cdef Py_ssize_t i, j
    for i in range(p):
        for j in range(i):
            matrix[j * p + i] = matrix[i * p + j]


cdef double cholesky(double* matrix, Py_ssize_t p, double floor, Py_ssize_t guarded) noexcept nogil:
    """Factor in place and return the smallest pivot met.

    A pivot under ``floor`` is raised as Gill and Murray do, so an indefinite matrix
    gives the factor of a nearby positive one. Rows from ``guarded`` on never alter the pivots before them.
    """
    cdef Py_ssize_t i, j
    cdef double pivot, below, inverse, smallest = INFINITY, bound = floor
    cdef double* row
    for j in range(p):
        bound = max(bound, fabs(matrix[j * p + j]))
    for j in range(p):
        row = matrix + j * p
        pivot = row[j] - dot(row, row, j)
        below = 0
        for i in range(j + 1, p):
            matrix[i * p + j] -= dot(matrix + i * p, row, j)
            if i < guarded:
                below = max(below, fabs(matrix[i * p + j]))
        smallest = min(smallest, pivot)
        pivot = max(fabs(pivot), floor, below * below * (1 / bound))
        row[j] = sqrt(pivot)
        inverse = row[j] * (1 / pivot)  # The root and the quotient then run side by side.
        for i in range(j + 1, p):
            matrix[i * p + j] *= inverse
    return smallest


cdef void solve(const double* factor, Py_ssize_t stride, Py_ssize_t p, double* vector) noexcept nogil:
    """Solve L L' x = vector in place, with the leading p x p block of the factor. Reciprocals need not wait for x."""
    cdef Py_ssize_t i
    for i in range(p):
        vector[i] = (vector[i] - dot(factor + i * stride, vector, i)) * (1 / factor[i * stride + i])
    for i in range(p - 1, -1, -1):
        vector[i] *= 1 / factor[i * stride + i]
        add_scaled(-vector[i], factor + i * stride, i, vector)


cdef void invert_lower(const double* factor, Py_ssize_t p, double* inverse) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double scale
    fill(inverse, p * p, 0)
    for i in range(p):
        scale = 1 / factor[i * p + i]
        inverse[i * p + i] = scale
        for j in range(i):
            add_scaled(-scale * factor[i * p + j], inverse + j * p, j + 1, inverse + i * p)


cdef void invert(double* matrix, Py_ssize_t p, double* inverse) noexcept nogil:
    """The inverse of a symmetric matrix, which is overwritten; all NaN unless it is positive definite."""
    cdef Py_ssize_t i
    if not cholesky(matrix, p, 1e-300, 0) > 0:
        fill(inverse, p * p, NAN)
        return
    fill(inverse, p * p, 0)
    for i in range(p):
        inverse[i * p + i] = 1
        solve(matrix, p, p, inverse + i * p)
    mirror(inverse, p)


def inverse_or_nan(cnp.ndarray matrix):
    cdef Py_ssize_t p = matrix.shape[0]
    factor, result = copy_of(doubles(matrix), p * p), new_doubles(p * p)
    invert(doubles(factor), p, doubles(result))
    return result.reshape(p, p)
