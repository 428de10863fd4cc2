from rarefit._kernels.core.likelihood cimport Cliff, Family

cdef enum:
    DIAGONAL = 0  # A threshold's tally: these three, then its information with each slope.
    BELOW = 1
    SLOPE = 2
    CROSS = 3
    ROW_TERMS = 12  # The registers for each threshold that ``row_information`` may leave in ``terms``.


cdef class Ordinal(Family):
    cdef Py_ssize_t n_levels, n_seen
    cdef double sharpness  # Log odds for each unit of the linear predictor, in the tails.
    cdef double* level_totals
    cdef double* subgroup_totals  # The same for each subgroup.
    cdef double* row_totals
    cdef double* variance
    cdef double* tallies
    cdef double* chances
    cdef double* cuts
    cdef int* only_level  # Each cell's, or -1 if it has several.
    cdef Py_ssize_t* first_cell  # Of each unit.
    cdef int* cell_subgroup
    cdef int bind_levels(self, design, Py_ssize_t n_levels) except -1
    cdef void set_thresholds(self, const double* theta) noexcept nogil
    cdef void fill_chances(self, Py_ssize_t cell) noexcept nogil
    cdef void row_information(self, const double* eta, double* terms, double* out) noexcept nogil
    cdef void trace_gradient(self, const double* terms, const double* covariance, double* out) noexcept nogil
    cdef Py_ssize_t level_cliffs(self, int row, int level, Cliff* out) noexcept nogil
    cdef void clear_scores(self, Py_ssize_t n_nodes, double* out, Py_ssize_t stride) noexcept nogil
    cdef void add_pair(self, Py_ssize_t subgroup, Py_ssize_t k, Py_ssize_t j, double information) noexcept nogil
    cdef void assemble(self) noexcept nogil


cdef inline double* tally_of(Ordinal family, Py_ssize_t subgroup, Py_ssize_t threshold) noexcept nogil:
    """Thresholds -1 and n_thresholds are the open ends, whose tallies are ignored."""
    return family.tallies + (subgroup * (family.n_levels + 1) + threshold + 1) * (CROSS + family.n_columns)
