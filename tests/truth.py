"""Least squares in 200-digit arithmetic."""

import mpmath
import numpy as np


def powers(x, exponents):
    with mpmath.workdps(200):
        return np.array([[mpmath.mpmathify(value) ** exponent for exponent in exponents] for value in x.tolist()])


def exact_fit(design, y):
    """The coefficients, their covariance and the noise variance, for exactly these floats."""
    with mpmath.workdps(200):
        A, b = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
        units = mpmath.diag([1 / mpmath.norm(A[:, j]) for j in range(A.cols)])
        inverse = units * (units * (A.H * A) * units) ** -1 * units
        params = inverse * (A.H * b)
        variance = mpmath.norm(b - A * params) ** 2 / (A.rows - A.cols)
        params, cov = (
            np.real_if_close(np.array(part.tolist(), complex), tol=0) for part in (params, inverse * variance)
        )
        return params[:, 0], cov, float(variance)


def exact_ridge(design, y, penalties):
    """The coefficients, and their errors with the noise variance on trace((I - H)^2) degrees of freedom."""
    with mpmath.workdps(200):
        A, b = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
        solver = (A.T * A + mpmath.diag(penalties)) ** -1 * A.T
        leftover = mpmath.eye(A.rows) - A * solver
        noise = mpmath.norm(leftover * b) / mpmath.mnorm(leftover, "F")
        return [float(value) for value in solver * b], [float(noise * mpmath.norm(solver[j, :])) for j in range(A.cols)]
