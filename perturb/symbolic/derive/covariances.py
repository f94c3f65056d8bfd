"""The linear and RBF kernels under noise with a covariance matrix: diagonal, or full."""

from collections.abc import Callable
from functools import partial

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive.closed_forms import coordinate_moment, coordinate_moments_step
from perturb.symbolic.derive.generating import gap_step, square_step
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Equation,
    Quantity,
    Step,
    Worked,
    complete_square,
    expect_exponential,
    is_constant,
    named,
)
from perturb.symbolic.features import POINTS, FeatureProduct, FeatureSum
from perturb.symbolic.printing import as_text

VECTORS = {point: sp.MatrixSymbol(point, s.d, 1) for point in "xyz"}
COVARIANCES = {point: sp.MatrixSymbol(f"Sigma_{point}", s.d, s.d) for point in "xyz"}

MEANINGS = {
    noise: {point: f"the clean point {point}, as d values" for point in "xyz"}
    | {symbol.name: meaning.format(point) for point, symbol in symbols.items()}
    for noise, symbols, meaning in (
        ("diagonal", s.STD, "the d standard deviations of the noise on {}"),
        ("full", COVARIANCES, "the d by d covariance of the noise on {}"),
    )
}
_BY_NAME = {s.COORDINATE[point]: symbol for point, symbol in POINTS.items()}


def derive_with_covariance(noise: str, rate: sp.Expr | None) -> Worked:
    """Derive the moments of exp(rate r2), or of the linear kernel if there is no `rate`."""
    if rate is None:
        return _diagonal_linear() if noise == "diagonal" else _full_linear()
    return _diagonal_rbf(rate) if noise == "diagonal" else _full_rbf(rate)


def _diagonal_linear() -> Worked:
    results = {
        name: FeatureSum(coordinate_moment(quantity, s.dot).xreplace(_BY_NAME))
        for name, quantity in QUANTITIES.items()
    }
    last_move = "The coordinates are independent, so their means, variances and covariances add."
    return Worked("exact", [coordinate_moments_step(s.dot)], results, last_move=last_move)


def _rbf_results(expect: dict[Quantity, sp.Expr]) -> dict[str, sp.Expr]:
    """Every result, from the mean of each entry and of each product of two."""
    results = {}
    for name, quantity in QUANTITIES.items():
        if is_constant(quantity, s.r2):
            results[name] = sp.Integer(quantity.is_mean)
        else:
            means = 0 if quantity.is_mean else sp.Mul(*(expect[x] for x in quantity.factors))
            results[name] = expect[quantity] - means
    return results


_PRODUCTS = [
    part
    for quantity in QUANTITIES.values()
    if not (quantity.is_mean or is_constant(quantity, s.r2))
    for part in (quantity, *quantity.factors)
]


def _diagonal_rbf(rate: sp.Expr) -> Worked:
    x, y, z = s.COORDINATE.values()
    expect = {}
    for quantity in _PRODUCTS:
        exponent = quantity.exponent(s.r2).xreplace({s.t: rate, s.u: rate})
        determinant, exponent = expect_exponential(exponent, {p: s.STD[p] for p in quantity.noisy})
        # Write the quadratic by the squared differences of the points, as the law of cosines can.
        top = sp.expand(sp.cancel(exponent * determinant))
        pairs = ((x, y), (x, z), (y, z))
        top = sp.Add(*(sp.factor(-top.diff(a, b) / 2) * (a - b) ** 2 for a, b in pairs))
        factor = sp.exp(sp.factor_terms(top) / determinant) / sp.sqrt(determinant)
        expect[quantity] = FeatureProduct(factor.xreplace(_BY_NAME))
    last_move = (
        f"Substitute `t = {as_text(rate)}` for an entry, and twice that for its square. The "
        "coordinates are independent, so their means multiply. For the product of two entries, "
        "apply the rule to the noise of `x`, of `y` and of `z` in turn. Subtract the product of "
        "the means to get a variance or covariance."
    )
    return Worked("exact", [square_step(), gap_step()], _rbf_results(expect), last_move=last_move)


# Full covariances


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


def _full_linear() -> Worked:
    results = {
        name: _isserlis(quantity, VECTORS, partial(_between, noisy=quantity.noisy))
        for name, quantity in QUANTITIES.items()
    }
    vectors = {name: sp.MatrixSymbol(name, s.d, 1) for name in "abpq"}

    def between(first: str, second: str) -> sp.MatrixExpr:
        return sp.MatrixSymbol(f"C_{first}{second}", s.d, s.d)

    rule = [Quantity(entries, "abpq") for entries in (("ab",), ("ab", "pq"))]
    labels = ("E[k(a', b')]", "Cov[k(a', b'), k(p', q')]")
    step = Step(
        "Pair up the noise",
        "Multiply out a product of inner products. A term with an odd number of noise values "
        "averages to 0. One with two gives their covariance, and one with four gives the sum over "
        "the ways to pair them up (Isserlis's theorem). Subtracting the product of the means "
        "removes each pairing within one entry. Here `a`, `b`, `p` and `q` are any points, and "
        "`C_ab` is the covariance of the noise of `a` with that of `b`.",
        tuple(
            Equation(
                label, rf"\mathrm{{{label.replace('[', '}[', 1)}", _isserlis(x, vectors, between)
            )
            for label, x in zip(labels, rule, strict=True)
        ),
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


def _full_rbf(rate: sp.Expr) -> Worked:
    expect = {
        quantity: _in_any_axes(
            rate if quantity.is_joint else rate * len(quantity.entries), *_stacked(quantity)
        )
        for quantity in _PRODUCTS
    }
    m, S = sp.MatrixSymbol("m", s.d, 1), sp.MatrixSymbol("S", s.d, s.d)
    steps = [
        square_step(),
        gap_step(),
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
    return Worked("exact", steps, _rbf_results(expect), last_move=last_move)
