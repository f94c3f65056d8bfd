"""The linear and RBF kernels under noise with a full covariance matrix."""

from collections.abc import Callable
from functools import partial

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import largest_eigenvalue
from perturb.symbolic.derive.definition import Definition
from perturb.symbolic.derive.generating import difference_step, square_step
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Quantity,
    Worked,
    centred,
    complete_square,
    each_result,
)
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Equation, Step, named

VECTORS = {point: sp.MatrixSymbol(point, s.d, 1) for point in "xyz"}
COVARIANCES = {point: sp.MatrixSymbol(f"Sigma_{point}", s.d, s.d) for point in "xyz"}


def derive_with_covariance(definition: Definition) -> Worked:
    """Derive the moments of the linear kernel, or of exp(rate r2)."""
    kernel = definition.expr
    if kernel == s.dot:
        return _linear()
    if isinstance(kernel, sp.exp) and definition.statistic == s.r2:
        rate = sp.cancel(kernel.exp / s.r2)
        if rate.subs(definition.parameters).is_negative:
            return _rbf(rate)
    raise ValueError(
        "noise='full' is derived for the linear and RBF kernels only, with one width: use "
        "noise='diagonal', or gram_moments, which takes any noise"
    )


def _between(a: str, b: str, noisy: str) -> sp.MatrixExpr:
    """Cov(a', b'): the noise of different points is independent."""
    return COVARIANCES[a] if a == b and a in noisy else sp.ZeroMatrix(s.d, s.d)


def _number(product: sp.MatrixExpr) -> sp.Expr:
    """A matrix of one row and one column, as its entry."""
    is_zero = isinstance(product, sp.ZeroMatrix)
    return sp.S.Zero if is_zero else sp.matrices.expressions.matexpr.MatrixElement(product, 0, 0)


def _trace(matrix: sp.MatrixExpr) -> sp.Expr:
    return sp.S.Zero if isinstance(matrix, sp.ZeroMatrix) else sp.Trace(matrix)


def _isserlis(
    quantity: Quantity,
    vectors: dict[str, sp.MatrixExpr],
    between: Callable[[str, str], sp.MatrixExpr],
) -> sp.Expr:
    """The mean of an inner product of Gaussian vectors, or the covariance of two."""
    a, b, c, e = tuple(quantity.entries[0] + quantity.entries[-1])
    if quantity.is_mean:
        return _number(vectors[a].T * vectors[b]) + _trace(between(a, b))
    total = sp.S.Zero
    for p, q in ((c, e), (e, c)):
        total += _number(vectors[b].T * between(a, p) * vectors[q])
        total += _number(vectors[a].T * between(b, q) * vectors[p])
        total += _trace(between(a, p) * between(q, b))
    return total


def _linear() -> Worked:
    results = {
        name: _isserlis(quantity, VECTORS, partial(_between, noisy=quantity.noisy))
        for name, quantity in QUANTITIES.items()
    }
    vectors = {name: sp.MatrixSymbol(name, s.d, 1) for name in "abpq"}

    def between(first: str, second: str) -> sp.MatrixExpr:
        return sp.MatrixSymbol(f"C_{first}{second}", s.d, s.d)

    def rule(*entries: str) -> Equation:
        quantity = Quantity(entries, "abpq")
        return quantity.equation(_isserlis(quantity, vectors, between))

    step = Step(
        "Pair up the noise",
        "Multiply out a product of inner products. A term with an odd number of noise values "
        "averages to 0. One with two gives their covariance, and one with four gives the sum over "
        "the ways to pair them up (Isserlis's theorem). Subtracting the product of the means "
        "removes each pairing within one entry. Here `a`, `b`, `p` and `q` are any points, and "
        "`C_ab` is the covariance of the noise of `a` with that of `b`.",
        (rule("ab"), rule("ab", "pq")),
    )
    last_move = (
        "The noise of different points is independent. So `C_ab` is the point's own covariance if "
        "`a` and `b` are one noisy point, and otherwise 0."
    )
    return Worked("exact", [step], results, last_move=last_move)


def _stacked(quantity: Quantity) -> tuple[sp.MatrixExpr, sp.MatrixExpr]:
    """The mean and the covariance of the differences of its distinct entries, stacked."""
    entries, noisy = [tuple(entry) for entry in dict.fromkeys(quantity.entries)], quantity.noisy
    means = [[VECTORS[a] - VECTORS[b]] for a, b in entries]
    cov = partial(_between, noisy=noisy)
    blocks = [
        [cov(a, p) + cov(b, q) - cov(a, q) - cov(b, p) for p, q in entries] for a, b in entries
    ]
    if len(entries) == 1:
        return means[0][0], blocks[0][0]
    return sp.BlockMatrix(means), sp.BlockMatrix(blocks)


def _in_any_axes(t: sp.Expr, m: sp.MatrixExpr, S: sp.MatrixExpr) -> sp.Expr:
    """E exp(t |g|²) for g ~ N(m, S), from one coordinate's answer along each eigenvector of S."""
    determinant, exponent = complete_square(s.t * (s.delta + s.e) ** 2, s.e, s.s)
    weight = sp.cancel(exponent * determinant / s.delta**2).subs(s.t, t)
    slope = determinant.coeff(s.s, 2).subs(s.t, t)
    # Unevaluated, so that SymPy neither multiplies into the blocks nor splits the determinant.
    D = sp.MatAdd(sp.Identity(S.rows), sp.MatMul(slope, S))
    form = _number(sp.MatMul(sp.Transpose(m), sp.Inverse(D), m))
    return sp.exp(weight * form) / sp.sqrt(sp.Determinant(D))


def _rbf(rate: sp.Expr) -> Worked:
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
        difference_step(),
        Step(
            "Turn to the axes of the noise",
            "Let `g` be a Gaussian vector with mean `m` and covariance `S`. A rotation keeps its "
            "length. Along the eigenvectors of `S` its coordinates are independent, and each has "
            "an eigenvalue for `s^2`. So the last formula holds along each axis, and the means "
            "multiply. The product of the `1 - 2 t s^2` is a determinant, and the sum in the "
            "exponent is a quadratic form. Neither depends on the axes, and `S` may be singular.",
            (
                Equation(
                    "E[exp(t |g|^2)]",
                    r"\mathrm{E}\left[\exp\left(t \lVert g \rVert^{2}\right)\right]",
                    _in_any_axes(s.t, m, S),
                ),
            ),
        ),
        Step(
            "Stack two entries",
            "For one entry, `g` is `x' - y'`. The product of two entries has the sum of two "
            "squared distances in its exponent, which is the squared length of `x' - y'` stacked "
            "on `x' - z'`. The noise of `x` is in both halves, so it fills the corners of `S` too.",
            tuple(map(named, (m, S), _stacked(QUANTITIES["covariance"]))),
        ),
    ]
    last_move = (
        f"Substitute `t = {as_text(rate)}` for an entry or a stack of two, and twice that for an "
        "entry's square. Subtract the product of the means to get a variance or covariance."
    )
    results = each_result(partial(centred, expect), sp.S.One, s.r2)
    return Worked("exact", steps, results, {}, last_move, minors)
