"""The steps that lead from the Gaussian rules to a kernel's moments, in words."""

from collections.abc import Collection

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive.definition import Definition
from perturb.symbolic.derive.one_feature import Generating, factored, generating
from perturb.symbolic.derive.quantities import QUANTITIES
from perturb.symbolic.features import Average, FeatureSum, in_one_feature
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Equation, Step, is_short
from perturb.symbolic.terms import Line, Term, in_geometry


def square_step() -> Step:
    """The rule itself, for any quadratic."""
    a, b, c, D = sp.symbols("a b c D")
    exponent, peak = a * s.e**2 + b * s.e + c, c + b**2 * s.s**2 / (2 * D)
    square = D * (s.e - b * s.s**2 / D) ** 2 / (2 * s.s**2)
    return Step(
        "Complete the square",
        "One integral does all the work: the mean of `exp(a e^2 + b e + c)`, for a Gaussian `e` "
        "with mean 0 and standard deviation `s`. The density of `e` adds `-e^2 / (2 s^2)` to the "
        "exponent. Gather the terms in `e` into a square. That square is the exponent of another "
        "Gaussian density, of variance `s^2 / D`, so it integrates to `1 / sqrt(D)` times what the "
        "first density does. The rest is a constant. The mean is finite only if `D` is positive.",
        (
            Equation(D, 1 - 2 * a * s.s**2),
            Equation(exponent - s.e**2 / (2 * s.s**2), peak - square),
            Equation(Average(sp.exp(exponent)), sp.exp(peak) / sp.sqrt(D)),
        ),
    )


def point_steps(exponent: sp.Expr, definition: Definition) -> list[Step]:
    """The rule, applied to one feature of one entry: to the noise of y, and then to that of x."""
    (x, y, _), stds = s.XYZ, definition.noise_of(QUANTITIES["mean"]).stds
    over_y, over_both = generating(exponent, (0, stds[1], 0)), generating(exponent, stds)

    def lines(before: sp.Expr, point: sp.Symbol, after: Generating) -> tuple[Equation, ...]:
        abc = sp.Tuple(factored(before.diff(point, 2) / 2), factored(before.diff(point)), before)
        mean = in_one_feature(after.polar[0] * sp.exp(sp.I * after.polar[1]))
        fixed = {x: s.NOISY[x]} if point == y else {}
        left = Average(sp.exp(exponent.xreplace(s.NOISY)))
        return Equation("(a, b, c)", abc.xreplace(fixed)), Equation(left, mean.xreplace(fixed))

    return [
        square_step(),
        Step(
            "Average over the second point",
            "Take one feature, and hold `x'` fixed. Put `y + e_y` for `y'` in the exponent, read "
            "off `a`, `b` and `c`, and apply the rule.",
            lines(exponent, y, over_y),
        ),
        Step(
            "Average over the first point",
            "The new exponent is quadratic in the noise of `x`, so apply the rule again.",
            lines(in_one_feature(over_y.peak), x, over_both),
        ),
    ]


def feature_steps(
    definition: Definition, example: sp.Expr | None, table: dict[sp.Expr, sp.Expr], is_exact: bool
) -> list[Step]:
    """A `table` of averages in one feature, after one exponent that is worked as an `example`."""
    steps, text = (
        [],
        (
            "Multiply out each function of one feature's values. A power `e^n` of a noise value "
            "averages to its Gaussian moment: 0 for odd `n`, and `(n - 1)!! sigma^n` for even `n`."
        ),
    )
    if example:
        steps, text = (
            point_steps(example, definition),
            ("In a product of two entries the exponents add, so the same rule serves."),
        )
    elif not is_exact:
        text += " What no rule reaches is left as a mean `E[...]`, to be found by quadrature."
    elif definition.expr.has(sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh):
        steps, text = [square_step()], f"{text} For an exponential, complete the square."
    if is_exact and definition.expr.has(sp.sin, sp.cos):
        text += " A cosine is the real part of `exp(i a)`."
    lines = (
        Equation(left.xreplace(s.NOISY), in_one_feature(total))
        for left, total in table.items()
        if left.has(s.POINTS["y"]) or not left.has(s.POINTS["z"])  # z alone would repeat y
        if total != 0 and is_short(total) and not total.has(Average)
        if not (example and left == Average(sp.exp(example)))
    )
    return [
        *steps,
        Step("Other averages" if example else "Average one feature", text, tuple(lines)),
    ]


def polynomial_steps(
    definition: Definition, line: Line, mean: sp.Expr, cumulants: dict[str, dict[sp.Expr, sp.Expr]]
) -> list[Step]:
    """For a polynomial in `line`. `cumulants` are by the entries that they are of, and by name."""
    q = line.args[1] + FeatureSum(line.args[0])
    q = in_geometry(q) if definition.expr.has(*s.GEOMETRY) else q
    text = (
        f"The kernel is a polynomial in `q = {as_text(q)}`. The last mean, multiplied over the "
        "features, is the generating function of `q` less any constant. Two entries have a joint "
        "one, in `t` and `u`, which is found in the same way. Each derivative at 0 brings down one "
        "factor of `q`."
    )
    if cumulants:
        text += (
            " The n-th derivative of the logarithm is the cumulant `kappa_n`, and the mixed one is "
            "`kappa_ij`. Each power of `q` averages to a sum of products of cumulants. A long "
            "result is left in those of its own entries, which follow. Any not listed are 0."
        )
    return [
        *point_steps(s.t * line.args[0], definition),
        Step("Differentiate the generating function", text, (QUANTITIES["mean"].equation(mean),)),
        *(
            Step(f"Cumulants of {entries}", "", tuple(map(Equation, values, values.values())))
            for entries, values in cumulants.items()
        ),
    ]


def last_move_for(terms: Collection[Term], is_geometric: bool) -> str:
    """How the averages in one feature become the results."""
    has_products, has_sums = any(x.factor != 1 for x in terms), any(x.powers for x in terms)
    text = "The features' noise is independent."
    if has_products:
        text += (
            " So the mean of a product over the features is the product of their means. Subtract "
            "the product of two entries' means to get a variance or covariance."
        )
    if has_sums:
        text += " The cumulants of a sum over the features, such as its mean and variance, add."
    if has_products and has_sums:
        text += " Beside a product, a sum `q` is the derivative of `exp(t q)` at `t = 0`."
    if is_geometric:
        text += (
            " With one `sigma` throughout, each constant comes `d` times, and products of two "
            "values add up to inner products or squared distances."
        )
    return text
