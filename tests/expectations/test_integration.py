"""General quadrature under noise that is far wider than the kernel."""

import numpy as np
import pytest
from scipy import integrate, stats

from perturb import SymbolicKernel, gram_moments


@pytest.mark.parametrize(
    ("text", "profile", "d", "std"),
    [
        ("exp(-r2^0.75)", lambda r: np.exp(-(r**1.5)), 1, 1500),
        ("2*exp(-sqrt(r2))", lambda r: 2 * np.exp(-r), 1, 100),
        ("1/(1 + r2^2)", lambda r: 1 / (1 + r**4), 3, 450),
        ("exp(-r2^2)", lambda r: np.exp(-(r**4)), 2, 4100),
        ("exp(-r2^2)", lambda r: np.exp(-(r**4)), 6, 15),
    ],
)
def test_the_stated_error_covers_the_true_one(text, profile, d, std):
    density, breaks = stats.chi(d, scale=std).pdf, [1, 3, 10, 30, 100]
    mean, square = (
        integrate.quad(
            lambda r, p=p: profile(r) ** p * density(r), 0, 12 * std, points=breaks, epsabs=0
        )[0]
        for p in (1, 2)
    )
    moments = gram_moments(SymbolicKernel(text), np.zeros((1, d)), std, Y=np.zeros((1, d)))
    assert abs(moments.mean - mean) < moments.mean_error < 1e-4
    assert abs(moments.variance - square + mean**2) < moments.variance_error < 1e-4
