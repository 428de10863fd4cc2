from rarefit._kernels.core.likelihood cimport Cliff, Family

cdef enum:
    # A threshold's tally has its information with each column, and then these. A wider band follows on.
    SLOPE = 0
    DIAGONAL = 1
    BELOW = 2
    ROW_TERMS = 12  # The registers for each threshold that ``row_information`` may leave in ``terms``.


cdef class Ordinal(Family):
    cdef Py_ssize_t n_levels, n_seen
    cdef double sharpness  # Log odds for each unit of the linear predictor, in the tails.
    cdef double* level_totals
    cdef double* subgroup_totals  # The same for each subgroup.
    cdef double* row_totals
    cdef double* variance
    cdef double* tallies
    cdef Py_ssize_t band  # How many thresholds each has information with, from itself down.
    cdef Py_ssize_t width  # Of a subgroup's tallies.
    cdef double* factors  # Columns of subgroups: 1, and minus each nominal column.
    cdef double* products
    cdef double* summed
    cdef double* chances
    cdef double* cuts
    cdef int* only_level  # Each cell's, or -1 if it has several.
    cdef Py_ssize_t* first_cell  # Of each unit.
    cdef int* cell_subgroup
    cdef int bind_levels(self, design, Py_ssize_t n_levels, Py_ssize_t band) except -1
    cdef void set_thresholds(self, const double* theta) noexcept nogil
    cdef void fill_chances(self, Py_ssize_t cell) noexcept nogil
    cdef void row_information(self, const double* eta, double* terms, double* out) noexcept nogil
    cdef void trace_gradient(self, const double* terms, const double* covariance, double* out) noexcept nogil
    cdef Py_ssize_t level_cliffs(self, int row, int level, Cliff* out) noexcept nogil
    cdef void clear_scores(self, Py_ssize_t n_nodes, double* out, Py_ssize_t stride) noexcept nogil
    cdef const double* sum_tallies(self, Py_ssize_t a) noexcept nogil
    cdef void assemble(self) noexcept nogil


cdef inline double* tally_of(Ordinal family, Py_ssize_t subgroup, Py_ssize_t threshold) noexcept nogil:
    cdef Py_ssize_t p = family.n_columns
    return family.tallies + subgroup * family.width + threshold * (p + 1 + family.band) + p
