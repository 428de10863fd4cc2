from rarefit._kernels.families.binary cimport Binary
from rarefit._kernels.penalties.jeffreys cimport Jeffreys
from rarefit._kernels.core.likelihood cimport Wrapper
from rarefit._kernels.scan.remainder cimport Remainder


cdef double SECOND_ORDER


cdef struct Variant:
    # The people whose dose is not 0, in order. A missing call is NaN.
    const Py_ssize_t* people
    const double* doses
    Py_ssize_t n


cdef class Expansion(Wrapper):
    cdef Binary family
    cdef object owner
    cdef const double* people
    cdef const double* cohort_moments
    cdef const double* leverage_gram
    cdef const double* hat_gram
    cdef const double* origin
    cdef Py_ssize_t n_people, p
    cdef double max_leverage
    cdef const Py_ssize_t* influential
    cdef Py_ssize_t n_influential
    cdef Py_ssize_t* joined_people
    cdef double* joined_doses
    cdef bint expanded, for_penalty  # Only a penalty needs the curvature and ``hat_moments``.
    cdef bint abandoned
    cdef Remainder remainder
    cdef Variant pending  # Whom the remainder has yet to leave out.
    cdef double* moments
    cdef double* hat_moments
    cdef double* shifted_information
    cdef double* weights
    cdef double* panel
    cdef void put(self, Py_ssize_t row, Py_ssize_t person, double dose) noexcept nogil
    cdef void end_rows(self, Py_ssize_t n_rows, Py_ssize_t least) noexcept nogil
    cdef void gather(self, const Py_ssize_t* people, Py_ssize_t start, Py_ssize_t end) noexcept nogil
    cdef void add_moments(self, const Py_ssize_t* people, Py_ssize_t count, double sign,
                          bint third_order) noexcept nogil
    cdef void load_everyone(self, Variant variant) noexcept nogil
    cdef void load_carriers(self, Variant variant, bint third_order) noexcept nogil
    cdef Variant with_influential(self, Variant variant) noexcept nogil
    cdef double error(self, const double* theta, double rest) noexcept nogil
    cdef double sample(self, const double* theta, const double* covariance) noexcept nogil
    cdef double score_error(self, const double* theta, const double* path) noexcept nogil


cdef class ExpandedJeffreys(Jeffreys):
    cdef Expansion expansion
    cdef double* covariance
    cdef double error(self, const double* theta) noexcept nogil
    cdef double anchor(self, const double* theta) noexcept nogil
    cdef double drift(self, const double* theta) noexcept nogil
