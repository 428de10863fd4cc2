from rarefit._kernels.core.likelihood cimport Family, Unit


cdef class Binary(Family):
    cdef double* events
    cdef double* totals
    cdef double* linear_events  # Those that `finish` accounts for.
    cdef double* sufficient
    cdef double* variance
    cdef double* odds
    cdef double* shift
    cdef unsigned char* run  # How many rows from each on have its trials.
    cdef unsigned char* heavy  # For the first row of each pattern.
    cdef double* held  # A product whose logarithm, of at most `pending`, is yet to be taken.
    cdef double highest_eta, pending
    cdef bint single_trials, factored
    cdef double own_events(self, const Unit* unit, Py_ssize_t row) noexcept nogil
    cdef void add_unit(self, Py_ssize_t first_unit, Py_ssize_t pattern, double count) noexcept nogil
    cdef bint write_sparse_key(self, int* key) noexcept nogil


cdef double sum_log_coefficients(const double* y, const double* n, const double* w, Py_ssize_t n_rows) noexcept nogil
