"""Print the coefficients of Mills' ratio that the probit link uses, as in _kernels/families/links.pxd."""

import mpmath

TERMS = 24
CENTRE = 4  # Where x is mapped to 0.


def scaled_ratio(t):
    """(x + 4) Phi(-x) / phi(x), where t = (x - 4) / (x + 4)."""
    x = CENTRE * (1 + t) / (1 - t)
    return (x + CENTRE) * mpmath.ncdf(-x) / mpmath.npdf(x)


def coefficients():
    """Of the polynomial through the Chebyshev nodes, lowest power first."""
    with mpmath.workdps(50):
        nodes = [mpmath.cospi(mpmath.mpf(2 * k + 1) / (2 * TERMS)) for k in range(TERMS)]
        powers = mpmath.matrix([[t**k for k in range(TERMS)] for t in nodes])
        return [float(c) for c in mpmath.lu_solve(powers, [scaled_ratio(t) for t in nodes])]


if __name__ == "__main__":
    print(*coefficients(), sep=",\n")
