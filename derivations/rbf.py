"""The RBF kernel is the exponential of a quadratic, and so is the noise's density.

Their product integrates by completing the square. This page does that once, applies it to each
noisy point in one feature, and multiplies the features. The mean is an RBF kernel again, so the
whole expected matrix is a wider kernel, rescaled, plus a ridge.
"""

import sympy as sp
from narration import formula, page, publish

from perturb import RBF, derive

kernel = RBF(gamma=0.5)
derivation = derive(kernel)

# The first term of the drift changes sign at one distance.
leading = derivation.results["drift_expansion"].coeff(sp.Symbol("sigma"), 2)
(crossing,) = sp.solve(leading, "r2")

markdown = page(
    __doc__,
    kernel,
    derivation,
    "Small noise lowers the entries of near rows and raises those of far rows. They divide at",
    formula("r^2", crossing),
    "An SVM on a rescaled matrix is the same SVM with C rescaled. So a search over gamma and C "
    "already covers the expected matrix, but for its ridge.",
)

if __name__ == "__main__":
    publish(__file__, markdown)
