cimport cython

from rarefit._kernels.core.singles cimport fvec
from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.scan.expansion cimport Variant

cdef enum:
    ORDER = 8  # Of the last cumulant kept.


cdef struct Hats:
    # Sums over people of w r^2 times these, where k is the covariates' part of x'I^-1 x and r^2 the dose's.
    double own, shared  # r^2 and k.
    double hat, squared_hat  # The hat value w (k + r^2), and its square.


cdef struct Moments:
    double cumulants[ORDER + 1]  # From the second on.
    double tilts[2]  # For whoever sums them: how far down and up the series was taken.
    double largest_weight, expected_case_carriers
    double observed, mean, variance  # Of the sum of doses among events, were the risks known.
    double cases, log_every, log_none  # Of people with a dose: the events, and the chances that all or none are.
    double damping  # Minus the log of the characteristic function at 2 pi: how far that sum is from whole.


@cython.final
cdef class Panels(Workspace):
    cdef object table
    cdef Py_ssize_t p, width, n_panels
    cdef const fvec* first
    cdef const fvec** x
    cdef fvec* doses
    cdef fvec* called
    cdef fvec* plain_risks
    cdef fvec* variances
    cdef fvec* slopes
    cdef fvec* risks
    cdef fvec* work
    cdef fvec* partial
    cdef float* coefficients
    cdef double* sums
    cdef void load(self, Variant variant, Py_ssize_t n_people) noexcept nogil
    cdef const fvec* turn_to(self, Py_ssize_t panel) noexcept nogil
    cdef double outcome(self, Py_ssize_t person) noexcept nogil
    cdef void collect(self, Py_ssize_t panel, Py_ssize_t n_rows) noexcept nogil
    cdef void round(self, const double* values, Py_ssize_t n, Py_ssize_t at) noexcept nogil
    cdef double likelihood(self, const double* theta, double* gradient, double* information) noexcept nogil
    cdef Hats penalty(self, const double* whitener, double scale, double* shared, double* own) noexcept nogil
    cdef Moments score(self, const double* shift, const double* path, double* gradient,
                       double* products) noexcept nogil
