from rarefit._kernels.core.sparse_rows cimport SparseRows
from rarefit._kernels.core.streams cimport Stream
from rarefit._kernels.core.workspace cimport Workspace


cdef struct Leverage:
    # The linear predictors behind a log-determinant penalty, at the last evaluation.
    const double* x
    Py_ssize_t stride, width, count
    const double* eta
    const double* weight
    const double* eta_variance  # By the inverse of the unpenalized information.
    double largest_variance, scale
    const double* score  # The unpenalized gradient.


cdef struct Posterior:
    # Of one unit's random intercept, whose prior has this variance.
    const double* nodes
    const double* weights
    Py_ssize_t count
    double variance


cdef class Likelihood(Workspace):
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t outcome_size
    cdef Py_ssize_t key_size, n_thresholds, n_coefficients, patience
    cdef bint exact, penalized, barrier
    cdef double cancellation, short_decrement
    cdef double* extent
    cdef double* evaluated_at  # Set by those that can use an evaluation again; it starts with infinity if none is held.
    # Results of the last evaluation.
    cdef double* gradient
    cdef double* information
    cdef int allocate(self, Py_ssize_t size) except -1
    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil
    cdef bint score_start(self, const double* start) noexcept nogil
    cdef bint evaluated_near(self, const double* theta) noexcept nogil
    cdef void inform(self, const double* theta) noexcept nogil
    cdef bint adopt(self, const double* outcome) noexcept nogil
    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil
    cdef bint write_key(self, int* key) noexcept nogil
    cdef void leverage(self, Leverage* out) noexcept nogil
    cdef Posterior posterior(self, const double* theta, Py_ssize_t unit) noexcept nogil
    cdef bint vanishes(self, const double* theta) noexcept nogil
    cdef bint lacks_level(self) noexcept nogil
    cdef bint admits(self, const double* theta) noexcept nogil
    cdef bint mend(self, double* theta) noexcept nogil
    cdef bint equality(self, Py_ssize_t i, double* row) noexcept nogil
    cdef Py_ssize_t first_crossed(self, const double* start, const double* end, double* share) noexcept nogil
    cdef void inequality(self, Py_ssize_t i, double* row) noexcept nogil
    cdef bint reliable(self, const double* theta) noexcept nogil
    cdef double least_scale(self, const double* theta) noexcept nogil
    cdef void limit_step(self, const double* theta, double* least, double* most) noexcept nogil


cdef class Wrapper(Likelihood):
    cdef Likelihood inner
    cdef int wrap(self, Likelihood inner, Py_ssize_t extra) except -1


cdef struct Unit:
    # Clusters that share one integral.
    Py_ssize_t first_row
    Py_ssize_t end_row
    double summary
    double copies


cdef struct Cliff:
    # Where a row's outcome becomes impossible as the random intercept grows without limit: at the mean of the
    # thresholds from `first` to `end`, less the row's linear predictor.
    int row, first, end
    int side  # 1 if the intercept must be above it, and -1 if below.


cdef class Family(Likelihood):
    cdef object design
    cdef const double* x
    cdef SparseRows sparse  # The same columns, or None.
    cdef const double* offset
    cdef const double* trials
    cdef const Py_ssize_t* pattern_start
    cdef const Py_ssize_t* pattern_copies
    cdef Py_ssize_t n_columns, n_rows, stride, n_patterns, n_clusters, n_cells
    # Rows with the same values of the nominal columns are a subgroup, with its own thresholds.
    cdef Py_ssize_t n_nominal, n_subgroups
    cdef const double* nominal
    cdef const Py_ssize_t* subgroup  # Of each stored row; NULL if there is only one.
    cdef double* thresholds
    cdef Unit* units
    cdef Py_ssize_t n_units
    cdef readonly double strip
    cdef double steepest
    cdef double* eta
    cdef double* cell_eta
    # Unless NULL, the units are parts of larger clusters, and this has each one's random effect in the next draw.
    cdef const double* effects
    # Unless NULL, the gradient of what ``finish`` adds; a unit's rows and whole summary then decide its integral.
    cdef const double* linear_score
    cdef int bind(self, design, Py_ssize_t n_thresholds) except -1
    cdef void predict(self, const double* slopes) noexcept nogil
    cdef void add_row_scores(self, const double* weights, double* out) noexcept nogil
    cdef void add_row_information(self, const double* weights, double* out, Py_ssize_t out_stride) noexcept nogil
    cdef void place_thresholds(self, const double* theta) noexcept nogil
    cdef void add_threshold(self, Py_ssize_t subgroup, Py_ssize_t k, double factor, double* row) noexcept nogil
    cdef bint looks_extreme(self, const double* theta, double above, double below) noexcept nogil
    cdef void levels_at(self, const double* cuts, const double* passed, Py_ssize_t n, double* logs,
                        double* scores) noexcept nogil
    cdef void draw_predictors(self, const double* beta, double tau, Stream* stream) noexcept nogil
    cdef void draw(self, const double* theta, double tau, Stream* stream, double* outcome) noexcept nogil
    cdef void begin(self, const double* theta) noexcept nogil
    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil
    cdef void settle(self, Py_ssize_t n_nodes, double* out) noexcept nogil
    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil
    cdef double shift_score(self, const Unit* unit, const double* scores, Py_ssize_t stride) noexcept nogil
    cdef Py_ssize_t cliffs(self, Py_ssize_t unit, Cliff* out) noexcept nogil
    cdef double finish(self, const double* theta) noexcept nogil


cdef inline Py_ssize_t subgroup_of(Family family, Py_ssize_t row) noexcept nogil:
    return family.subgroup[row] if family.subgroup else 0


cdef inline const double* thresholds_of(Family family, Py_ssize_t row) noexcept nogil:
    """As ``place_thresholds`` left them."""
    return family.thresholds + subgroup_of(family, row) * family.n_thresholds
