from rarefit._kernels.core.workspace cimport Workspace

cdef enum:
    MOST_EFFECTS = 3
    MOST_ENTRIES = 6

cdef struct Matrix:
    double at[MOST_EFFECTS][MOST_EFFECTS]

cdef struct Spectrum:
    # Axis a lies within the block of effect a.
    double values[MOST_EFFECTS]
    double axes[MOST_EFFECTS][MOST_EFFECTS]


cdef class Covariance(Workspace):
    cdef readonly int n_effects, size
    cdef int block[MOST_EFFECTS]
    cdef int place[MOST_EFFECTS][MOST_EFFECTS]
    cdef int row[MOST_ENTRIES]
    cdef int column[MOST_ENTRIES]
    cdef Matrix unpack(self, const double* entries) noexcept nogil
    cdef Spectrum spectrum(self, const double* entries) noexcept nogil
    cdef void direction(self, const Spectrum* spectrum, int entry, double* out) noexcept nogil
    cdef void compose(self, const Spectrum* spectrum, double* entries) noexcept nogil
    cdef double largest(self, const double* entries) noexcept nogil
