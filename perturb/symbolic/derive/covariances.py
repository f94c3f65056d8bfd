"""The linear and RBF kernels under noise with a full covariance matrix."""

from itertools import permutations, product

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import largest_eigenvalue
from perturb.symbolic.derive.definition import QUANTITIES, Definition, Quantity, Worked
from perturb.symbolic.derive.narration import square_step
from perturb.symbolic.derive.one_feature import generating
from perturb.symbolic.features import in_one_feature
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Equation, Step

VECTORS = {point: sp.MatrixSymbol(point, s.d, 1) for point in "xyz"}
COVARIANCES = {point: sp.MatrixSymbol(f"Sigma_{point}", s.d, s.d) for point in "xyz"}


def derive_with_covariance(definition: Definition) -> Worked:
    """Derive the moments of the linear kernel, or of exp(rate r2)."""
    kernel = definition.expr
    if kernel == s.dot:
        return _linear(definition)
    if isinstance(kernel, sp.exp) and definition.statistic == s.r2:
        rate = sp.cancel(kernel.exp / s.r2)
        if rate.subs(definition.parameters).is_negative:
            return _rbf(definition, rate)
    raise ValueError(
        "noise='full' is derived for the linear and RBF kernels only, with one width: use "
        "noise='diagonal', or gram_moments, which takes any noise"
    )


def _number(product: sp.MatrixExpr) -> sp.Expr:
    """A matrix of one row and one column, as its entry."""
    return sp.matrices.expressions.matexpr.MatrixElement(product, 0, 0)


def _linear(definition: Definition) -> Worked:
    def by_isserlis(quantity: Quantity) -> sp.Expr:
        shared = {(point, point) for point in quantity.noisy}
        if quantity.is_mean:
            a, b = tuple(quantity.entries[0])
            drift = sp.Trace(COVARIANCES[a]) if (a, b) in shared else 0
            return _number(VECTORS[a].T * VECTORS[b]) + drift
        total = sp.S.Zero
        for (a, b), (p, q) in product(*map(permutations, quantity.entries)):
            if (a, p) in shared:
                total += _number(VECTORS[b].T * COVARIANCES[a] * VECTORS[q])
            if (a, p) in shared and (b, q) in shared:  # this pairing comes up twice
                total += sp.Trace(COVARIANCES[min(a, b)] * COVARIANCES[max(a, b)]) / 2
        return total

    step = Step(
        "Pair up the noise",
        "Multiply out a product of inner products. A term with an odd number of noise values "
        "averages to 0. One with two gives their covariance, and one with four gives the sum over "
        "the ways to pair them up (Isserlis's theorem). Subtracting the product of the means "
        "removes each pairing within one entry.",
    )
    last_move = (
        "The noise of different points is independent, so only a point's pairing with itself is "
        "left. In `Cov[k(x', y'), k(x', z')]` that gives `y^T Sigma_x z`. If the other two points "
        "pair up as well, that adds the trace of the product of the two covariances."
    )
    return Worked("exact", [step], definition.each_result(by_isserlis), last_move)


def _stacked(quantity: Quantity) -> tuple[sp.MatrixExpr, sp.MatrixExpr]:
    """The mean and the covariance of the differences of its distinct entries, stacked."""

    def cov(a: str, b: str) -> sp.MatrixExpr:
        return COVARIANCES[a] if a == b and a in quantity.noisy else sp.ZeroMatrix(s.d, s.d)

    entries = list(map(tuple, quantity.distinct))
    means = [[VECTORS[a] - VECTORS[b]] for a, b in entries]
    blocks = [
        [cov(a, p) + cov(b, q) - cov(a, q) - cov(b, p) for p, q in entries] for a, b in entries
    ]
    if len(entries) == 1:
        return means[0][0], blocks[0][0]
    return sp.BlockMatrix(means), sp.BlockMatrix(blocks)


def _in_any_axes(t: sp.Expr, m: sp.MatrixExpr, S: sp.MatrixExpr) -> sp.Expr:
    """E exp(t |g|²) for g ~ N(m, S), from one coordinate's answer along each eigenvector of S."""
    one_axis = generating(s.t * s.POINTS["x"] ** 2, (s.s, 0, 0))
    D = one_axis.minors[-1]
    weight = sp.cancel(in_one_feature(one_axis.peak) * D / s.POINTS["x"] ** 2).subs(s.t, t)
    slope = D.coeff(s.s, 2).subs(s.t, t)
    # Unevaluated, so that SymPy neither multiplies into the blocks nor splits the determinant.
    D = sp.MatAdd(sp.Identity(S.rows), sp.MatMul(slope, S))
    form = _number(sp.MatMul(sp.Transpose(m), sp.Inverse(D), m))
    return sp.exp(weight * form) / sp.sqrt(sp.Determinant(D))


def _rbf(definition: Definition, rate: sp.Expr) -> Worked:
    def expect(quantity: Quantity) -> sp.Expr:
        t = rate if quantity.is_joint else rate * len(quantity.entries)
        return _in_any_axes(t, *_stacked(quantity))

    # With the variances negated, the square can be completed only along axes of small noise.
    minors = {
        name: [1 + 2 * rate * largest_eigenvalue(_stacked(QUANTITIES[mean])[1])]
        for name, mean in (("unbiased", "mean"), ("one_noisy_unbiased", "one_noisy_mean"))
    }
    m, S = sp.MatrixSymbol("m", s.d, 1), sp.MatrixSymbol("S", s.d, s.d)
    steps = [
        square_step(),
        Step(
            "Turn to the axes of the noise",
            "Let `g` be a Gaussian vector with mean `m` and covariance `S`. A rotation keeps its "
            "length. Along the eigenvectors of `S` its coordinates are independent, and each has "
            "an eigenvalue for `s^2`. Along each axis the exponent is `t (m + e)^2`, for which the "
            "rule gives `D = 1 - 2 t s^2` and the new exponent `t m^2 / D`. The means multiply. "
            "The product of the `D` is a determinant, and the sum of the exponents is a quadratic "
            "form. Neither depends on the axes, and `S` may be singular.",
            (Equation("E[exp(t |g|^2)]", _in_any_axes(s.t, m, S)),),
        ),
        Step(
            "Stack two entries",
            "For one entry, `g` is `x' - y'`. The product of two entries has the sum of two "
            "squared distances in its exponent, which is the squared length of `x' - y'` stacked "
            "on `x' - z'`. The noise of `x` is in both halves, so it fills the corners of `S` too.",
            tuple(map(Equation, (m, S), _stacked(QUANTITIES["covariance"]))),
        ),
    ]
    last_move = (
        f"Substitute `t = {as_text(rate)}` for an entry or a stack of two, and twice that for an "
        "entry's square. Subtract the product of the means to get a variance or covariance."
    )
    results = definition.each_result(lambda quantity: quantity.centred(expect))
    return Worked("exact", steps, results, last_move, minors=minors)
