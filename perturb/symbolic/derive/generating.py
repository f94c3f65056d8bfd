"""The steps from completing the square to the generating functions of a noisy statistic."""

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Quantity,
    coefficients,
    complete_square,
    expect_exponential,
    factored,
)
from perturb.symbolic.features import POINTS, Average
from perturb.symbolic.steps import Equation, Step, named


class M(sp.Function):
    """A generating function, by name. Unlike `Function("M")`, a class can be pickled."""


class M_1(sp.Function):
    """The same with one noisy point."""


class M_xz(sp.Function):
    """M for the second of two entries."""


def averaged(determinant: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """exp(Q) / √D, as a completed square leaves it."""
    return sp.exp(factored(exponent * determinant) / determinant) / sp.sqrt(determinant)


def _mean_of(exponent: sp.Expr, value: sp.Expr) -> Equation:
    return named(Average(sp.exp(exponent)), value)


def _abc(exponent: sp.Expr, noise: sp.Symbol) -> Equation:
    parts = map(sp.factor_terms, coefficients(exponent, noise))
    return Equation("(a, b, c)", "(a, b, c)", sp.Tuple(*parts))


def _called(name: str, quantity: Quantity, q: sp.Symbol) -> Equation:
    """A generating function, with the name by which later steps call it."""
    line, call = quantity.generating_equation(q), f"{name}({'t, u' if quantity.is_joint else 't'})"
    return Equation(f"{call} = {line.label}", f"{call} = {line.latex_label}", line.expr)


def square_step() -> Step:
    """The rule itself, for any quadratic."""
    a, b, c, D = sp.symbols("a b c D")
    exponent = a * s.e**2 + b * s.e + c
    determinant, _ = complete_square(exponent, s.e, s.s)
    peak = c + b**2 * s.s**2 / (2 * D)
    return Step(
        "Complete the square",
        "One integral does all the work: the mean of `exp(a e^2 + b e + c)`, for a Gaussian `e` "
        "with mean 0 and standard deviation `s`. The density of `e` adds `-e^2 / (2 s^2)` to the "
        "exponent. Gather the terms in `e` into a square. That square is the exponent of another "
        "Gaussian density, of variance `s^2 / D`, so it integrates to `1 / sqrt(D)` times what the "
        "first density does. The rest is a constant. The mean is finite only if `D` is positive.",
        (
            named(D, determinant),
            named(
                exponent - s.e**2 / (2 * s.s**2),
                peak - D * (s.e - b * s.s**2 / D) ** 2 / (2 * s.s**2),
            ),
            _mean_of(exponent, sp.exp(peak) / sp.sqrt(D)),
        ),
    )


def difference_step() -> Step:
    """The rule, applied to one coordinate of a squared distance."""
    exponent = s.t * (s.delta + s.e) ** 2
    return Step(
        "Average one coordinate",
        "In one coordinate, the noisy points differ by `delta + e`. Here `delta` is the clean "
        "difference, and `e` is the difference of their noises, whose variance `s^2` is the sum of "
        "their variances. For any number `t`, multiply out `t (delta + e)^2`, read off `a`, `b` "
        "and `c`, and apply the rule.",
        (_abc(exponent, s.e), _mean_of(exponent, averaged(*complete_square(exponent, s.e, s.s)))),
    )


def generating_steps(q: sp.Symbol) -> list[Step]:
    """Derive the generating function of each entry's statistic, and of each two together."""
    return [square_step(), *(_distance_steps() if q == s.r2 else _inner_product_steps())]


def _distance_steps() -> list[Step]:
    e, (first, second) = s.NOISE["x"], s.DIFFERENCES
    shared = s.t * (first + e) ** 2 + s.u * (second + e) ** 2
    determinant, exponent = complete_square(shared, e, s.sigma)
    # The clean exponent, and what the shared noise takes from it: that is how the sum is read.
    clean = shared.subs(e, 0)
    numerator = clean + sp.factor(exponent * determinant - clean)
    alone, narrowed = complete_square(s.t * (1 + s.e) ** 2, s.e, s.sigma)
    return [
        difference_step(),
        Step(
            "Multiply the coordinates",
            "The coordinates are independent, so their means multiply. The `d` square roots make a "
            "power, and in the exponent the `delta^2` add up to `r2`. This gives the generating "
            "function `M` of the squared distance. With both points noisy, `s^2` is `2 sigma^2`. "
            "With only `x` noisy it is `sigma^2`, which gives `M_1`.",
            (
                _called("M", QUANTITIES["mean"], s.r2),
                _called("M_1", QUANTITIES["one_noisy_mean"], s.r2),
            ),
        ),
        Step(
            "Two entries that share a noisy point",
            "A covariance needs the joint generating function of the distances from `x'` to `y` "
            "and to `z`. Leave `y` and `z` clean at first. In one coordinate, let `delta_y` and "
            "`delta_z` be the clean differences from them to `x`. Both gain the same noise, so the "
            "exponent is one quadratic in it, and the rule applies once. Over the coordinates, the "
            "squares add up to `r2` and `r2_xz`, and `(delta_y - delta_z)^2` adds up to `r2_yz`.",
            (
                _abc(shared, e),
                _mean_of(shared, sp.exp(numerator / determinant) / sp.sqrt(determinant)),
                _called("M_1", QUANTITIES["one_noisy_covariance"], s.r2),
            ),
        ),
        Step(
            "Add the noise of the other two points",
            "Hold `x'` fixed, and average over the noise of `y`. By the formula for `M_1(t)`, that "
            "leaves the same exponential with a new `t`, and a factor in front. The noise of `z` "
            "does the same to `u`. What remains is the average over `x'`, which is `M_1(t, u)` at "
            "the new values. Then clear the fractions.",
            (
                Equation(
                    "M(t, u)",
                    "M(t, u)",
                    (alone * alone.subs(s.t, s.u)) ** (-s.d / 2)
                    * M_1(*(factored(narrowed).subs(s.t, x) for x in (s.t, s.u))),
                ),
                _called("M", QUANTITIES["covariance"], s.r2),
            ),
        ),
    ]


def _inner_product_steps() -> list[Step]:
    exponent = s.t * s.NOISY["x"] * (POINTS["y"] + s.NOISE["y"])
    given = sp.expand(complete_square(exponent, s.NOISE["y"], s.sigma)[1])
    steps = [
        Step(
            "Average over the second point",
            "Take one coordinate, and hold `x'` fixed. For any number `t`, the exponent `t q_k` is "
            "then linear in the noise of `y`, so `a` is 0 and `D` is 1.",
            (_abc(exponent, s.NOISE["y"]), _mean_of(exponent, sp.exp(given))),
        )
    ]
    stories = {
        "Average over the first point": (
            "What is left is quadratic in the noise of `x`, so apply the rule again. The "
            "coordinates are independent, so their means multiply: the `d` square roots make a "
            "power, and products of coordinates add up to inner products. This gives the "
            "generating function of the noisy inner product.",
            "mean",
        ),
        "Two entries that share a noisy point": (
            "A covariance needs a joint generating function. With `x'` fixed, the entries with `y` "
            "and with `z` are independent, so each gives the exponent found for the second point, "
            "one in `t` and one in `u`. Their sum is again quadratic in the noise of `x`.",
            "covariance",
        ),
        "The diagonal": (
            "The term `t x'^2` of an entry on the diagonal is quadratic in the noise already. "
            "For its covariance with an entry in its row, add that entry's exponent, in `u`. At "
            "`u = 0` this is the generating function of the diagonal entry by itself.",
            "diagonal_covariance",
        ),
        "One noisy point": (
            "With `y` and `z` clean, the exponent is linear in the noise of `x`. At `u = 0` this "
            "is the generating function of one entry.",
            "one_noisy_covariance",
        ),
    }
    for title, (text, name) in stories.items():
        quantity = QUANTITIES[name]
        others = {point: s.sigma for point in quantity.noisy if point != "x"}
        left = expect_exponential(quantity.exponent(s.dot), others)[1]
        steps.append(
            Step(title, text, (_abc(left, s.NOISE["x"]), quantity.generating_equation(s.dot)))
        )
    return steps
