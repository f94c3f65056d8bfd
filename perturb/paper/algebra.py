"""The paper's two printed expansions, checked with SymPy in any number of dimensions.

An inner product is a sum over coordinates. So one coordinate's term is expanded, and each product
of two coordinates in it then stands for the inner product of their vectors. Both forms are then
polynomials in lengths and inner products, which vary freely, so their difference decides.
"""

import sympy as sp

from perturb.paper.records import Algebra, Expansion

x, y, e, e_, u, v = sp.symbols("x y e e_ u v")
_NAMES = {x: "x", y: "y", e: "ε", e_: "ε′", u: "x−y", v: "ε−ε′"}
_EXAMPLE = {x: (1, 2), y: (3, 1), e: (1, 0), e_: (0, 1)}


def check_algebra() -> Algebra:
    """Return both expansions beside the right ones, and the facts behind the paper's reasoning."""
    linear = _summed((x + e) * (y + e_))
    printed_linear = _inner(x, y) + _inner(e, y) + _inner(x, e_) + _length(e) ** 2

    squared_difference = sp.expand(((x + e) - (y + e_)).subs({x: u + y, e: v + e_}) ** 2)
    distance = _summed(squared_difference)
    printed_distance = _length(u) ** 2 + 2 * _length(u) * _length(v) + _length(v) ** 2

    # With an angle of 2φ between the two vectors, the excess shows its sign.
    half_angle = sp.Symbol("phi", real=True)
    inner_by_angle = _length(u) * _length(v) * (1 - 2 * sp.sin(half_angle) ** 2)
    excess = sp.expand((printed_distance - distance).subs(_inner(u, v), inner_by_angle))
    return Algebra(
        linear=_compare(printed_linear, linear),
        distance=_compare(printed_distance, distance),
        example=", ".join(f"{_NAMES[vector]} = {value}" for vector, value in _EXAMPLE.items()),
        linear_holds_if_equal=_summed((x + e) * (y + e))
        == printed_linear.subs(_inner(x, e_), _inner(x, e)),
        distance_is_upper_bound=bool(excess.is_nonnegative),
        only_difference_enters=squared_difference.free_symbols == {u, v},
        difference_variance=float(sum(weight**2 for weight in sp.Poly(e - e_).coeffs())),
    )


def _length(a: sp.Symbol) -> sp.Symbol:
    return sp.Symbol(f"|{_NAMES[a]}|", nonnegative=True)


def _inner(a: sp.Symbol, b: sp.Symbol) -> sp.Expr:
    first, second = sorted((a, b), key=list(_NAMES).index)
    return _length(a) ** 2 if a == b else sp.Symbol(f"⟨{_NAMES[first]},{_NAMES[second]}⟩")


def _summed(term: sp.Expr) -> sp.Expr:
    """Sum a quadratic form in one coordinate over all coordinates."""
    total = sp.Integer(0)
    for powers, weight in sp.Poly(term, *_NAMES).terms():
        a, b = (vector for vector, power in zip(_NAMES, powers, strict=True) for _ in range(power))
        total += weight * _inner(a, b)
    return total


def _compare(printed: sp.Expr, right: sp.Expr) -> Expansion:
    vectors = {name: sp.Matrix(value) for name, value in _EXAMPLE.items()}
    vectors |= {u: vectors[x] - vectors[y], v: vectors[e] - vectors[e_]}
    values = {_length(a): vector.norm() for a, vector in vectors.items()}
    values |= {_inner(a, b): vectors[a].dot(vectors[b]) for a in vectors for b in vectors if a != b}
    return Expansion(
        printed=_text(printed),
        right=_text(right),
        difference=_text(sp.expand(printed - right)),
        is_identity=sp.expand(printed - right) == 0,
        printed_value=float(printed.xreplace(values)),
        right_value=float(right.xreplace(values)),
    )


def _text(expr: sp.Expr) -> str:
    return str(expr).replace("**2", "²").replace("*", "·").replace("-", "−")
