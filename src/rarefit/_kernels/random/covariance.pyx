"""The covariance of up to three random effects, in independent blocks.

Its parameters are each block's lower triangle by rows, with the entries off the diagonal times the root of 2. Turning
the effects then turns the parameters, without stretching them.
"""

cimport cython
from libc.math cimport M_SQRT1_2, copysign, fabs, hypot, sqrt

cdef int MOST_SWEEPS = 12  # Jacobi's method converges quadratically, and mostly needs four.


@cython.final
cdef class Covariance(Workspace):
    """``place`` is the parameter of a pair of effects, or -1; ``row`` and ``column`` are each parameter's pair."""

    def __init__(self, sizes):
        blocks = [index for index, size in enumerate(sizes) for _ in range(size)]
        if not 0 < len(blocks) <= MOST_EFFECTS:
            raise ValueError("A covariance has one to three effects.")
        self.n_effects = len(blocks)
        for a in range(self.n_effects):
            self.block[a] = blocks[a]
            for b in range(a + 1):
                self.place[a][b] = self.place[b][a] = self.size if blocks[a] == blocks[b] else -1
                if blocks[a] == blocks[b]:
                    self.row[self.size], self.column[self.size] = a, b
                    self.size += 1

    cdef Matrix unpack(self, const double* entries) noexcept nogil:
        cdef Matrix matrix
        cdef int a, b
        for a in range(self.n_effects):
            for b in range(self.n_effects):
                matrix.at[a][b] = entries[self.place[a][b]] * (1 if a == b else M_SQRT1_2) if (
                    self.place[a][b] >= 0) else 0
        return matrix

    cdef Spectrum spectrum(self, const double* entries) noexcept nogil:
        """By Jacobi's rotations, which never mix blocks."""
        cdef Matrix m = self.unpack(entries)
        cdef Spectrum result
        cdef int a, b, c, k
        cdef double ratio, t, cosine, sine
        cdef bint turned
        for a in range(MOST_EFFECTS):
            for b in range(MOST_EFFECTS):
                result.axes[a][b] = a == b
        for _ in range(MOST_SWEEPS):
            turned = False
            for k in range(self.size):
                a, b = self.row[k], self.column[k]
                if a == b or not fabs(m.at[a][b]) > 1e-18 * (fabs(m.at[a][a]) + fabs(m.at[b][b])):
                    continue
                ratio, turned = (m.at[b][b] - m.at[a][a]) / (2 * m.at[a][b]), True
                t = copysign(1, ratio) / (fabs(ratio) + hypot(1, ratio))
                cosine = 1 / sqrt(1 + t * t)
                sine = t * cosine
                m.at[a][a], m.at[b][b] = m.at[a][a] - t * m.at[a][b], m.at[b][b] + t * m.at[a][b]
                m.at[a][b] = m.at[b][a] = 0
                for c in range(self.n_effects):
                    result.axes[a][c], result.axes[b][c] = (cosine * result.axes[a][c] - sine * result.axes[b][c],
                                                            sine * result.axes[a][c] + cosine * result.axes[b][c])
                    if c != a and c != b:
                        m.at[a][c], m.at[b][c] = (cosine * m.at[a][c] - sine * m.at[b][c],
                                                  sine * m.at[a][c] + cosine * m.at[b][c])
                        m.at[c][a], m.at[c][b] = m.at[a][c], m.at[b][c]
            if not turned:
                break
        for a in range(self.n_effects):
            result.values[a] = m.at[a][a]
        return result

    cdef void direction(self, const Spectrum* spectrum, int entry, double* out) noexcept nogil:
        """The unit change of the parameters that moves just one entry of the matrix on the spectrum's axes."""
        cdef const double* u = spectrum.axes[self.row[entry]]
        cdef const double* v = spectrum.axes[self.column[entry]]
        cdef int k
        for k in range(self.size):
            out[k] = (u[self.row[k]] * v[self.column[k]] + v[self.row[k]] * u[self.column[k]]) * (
                (0.5 if u == v else M_SQRT1_2) if self.row[k] == self.column[k] else M_SQRT1_2 if u == v else 1)

    cdef void compose(self, const Spectrum* spectrum, double* entries) noexcept nogil:
        """The inverse of ``spectrum``."""
        cdef double part[MOST_ENTRIES]
        cdef int a, k
        for a in range(self.n_effects):
            self.direction(spectrum, self.place[a][a], part)
            for k in range(self.size):
                entries[k] = (entries[k] if a else 0) + spectrum.values[a] * part[k]

    cdef double largest(self, const double* entries) noexcept nogil:
        """The variance on the widest axis."""
        cdef Spectrum spectrum = self.spectrum(entries)
        cdef int a
        for a in range(1, self.n_effects):
            spectrum.values[0] = max(spectrum.values[0], spectrum.values[a])
        return spectrum.values[0]
