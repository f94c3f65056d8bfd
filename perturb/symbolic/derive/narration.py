"""The steps that lead from the Gaussian rules to a kernel's moments, in words."""

from functools import partial

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive import separable
from perturb.symbolic.derive.definition import QUANTITIES, Definition, Noise, Quantity
from perturb.symbolic.derive.one_feature import Generating, factored, generating, multiplicity
from perturb.symbolic.derive.separable import Terms, cumulant, is_gaussian
from perturb.symbolic.features import (
    Average,
    Covariance,
    FeatureSum,
    Variance,
    at_entry,
    in_one_feature,
)
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Equation, Step, is_short
from perturb.symbolic.terms import Line, in_geometry, powers_of

MAX_SHOWN_DEGREE = 4  # of a polynomial that is printed in its cumulants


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


def feature_steps(terms: Terms, definition: Definition, is_exact: bool) -> list[Step]:
    """One exponent worked as an example, and then the other averages in one feature."""
    exponents = (x.exponent for x in terms if is_gaussian(x) and multiplicity(x.exponent))
    example = next((x for x in exponents if x.has(s.POINTS["y"])), None)
    steps = point_steps(example, definition) if example else []
    text = (
        "Multiply out each function of one feature's values. A power `e^n` of a noise value "
        "averages to its Gaussian moment: 0 for odd `n`, and `(n - 1)!! sigma^n` for even `n`."
    )
    if example:
        text = "In a product of two entries the exponents add, so the same rule serves."
    elif not is_exact:
        text += " What no rule reaches is left as a mean `E[...]`, to be found by quadrature."
    elif definition.expr.has(sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh):
        steps, text = [square_step()], f"{text} For an exponential, complete the square."
    if is_exact and definition.expr.has(sp.sin, sp.cos):
        text += " A cosine is the real part of `exp(i a)`."
    lines = tuple(
        Equation(left.xreplace(s.NOISY), in_one_feature(total))
        for left, total in _averages(terms, definition).items()
        if left.has(s.POINTS["y"]) or not left.has(s.POINTS["z"])  # z alone would repeat y
        if total != 0 and is_short(total) and not total.has(Average)
        if not (example and left == Average(sp.exp(example)))
    )
    return [*steps, Step("Other averages" if example else "Average one feature", text, lines)]


def _averages(terms: Terms, definition: Definition) -> dict[sp.Expr, sp.Expr]:
    """With all points noisy, the mean of each factor and the first cumulants of each summand."""
    table = {}
    for quantity in (x for x in QUANTITIES.values() if x.noisy == "xyz"):
        noise = definition.noise_of(quantity)._replace(is_geometric=False)
        for term in () if definition.is_fixed(quantity) else separable.averaged(terms, quantity):
            if term.factor != 1 and multiplicity(term.exponent):
                table[Average(term.factor)] = separable.product_mean(term.factor, noise)
            elif term.factor == 1 and term.degree in (1, 2):
                kind = Average if term.degree == 1 else (Variance, Covariance)[len(term.powers) - 1]
                sums = term.monomial.replace(Line, lambda summand, _: Line(summand, 0))
                table[kind(*term.summands)] = cumulant(term.factor, noise, sums)
    return table


def polynomial_steps(
    terms: Terms, line: Line, definition: Definition, results: dict[str, sp.Expr]
) -> tuple[list[Step], dict[str, sp.Expr]]:
    """For a polynomial in one sum: its cumulants, and shorter forms of the long results."""
    known: dict[str, dict[sp.Symbol, Equation]] = {}
    is_low = max(term.degree for term in terms) <= MAX_SHOWN_DEGREE

    def named(quantity: Quantity, factor: sp.Expr, noise: Noise, monomial: sp.Expr) -> sp.Expr:
        if (value := cumulant(factor, noise, monomial)) == 0:
            return value
        order = (powers_of(monomial).get(at_entry(line, x), 0) for x in quantity.distinct)
        name = sp.Symbol(f"kappa_{''.join(map(str, order))}")
        known.setdefault(" and ".join(quantity.calls("q")), {})[name] = Equation(name, value)
        return name

    def shortened(quantity: Quantity) -> sp.Expr:
        names = partial(named, quantity) if is_low else None
        return separable.moment_of(terms, quantity, definition.noise_of(quantity), names)

    # The variance's cumulants are listed even if it is short.
    mean, _ = shortened(QUANTITIES["mean"]), shortened(QUANTITIES["variance"])
    shown = {name: shortened(x) for name, x in QUANTITIES.items() if not is_short(results[name])}
    q = line.args[1] + FeatureSum(line.args[0])
    q = in_geometry(q) if definition.expr.has(*s.GEOMETRY) else q
    text = (
        f"The kernel is a polynomial in `q = {as_text(q)}`. The last mean, multiplied over the "
        "features, is the generating function of `q` less any constant. Two entries have a joint "
        "one, in `t` and `u`, which is found in the same way. Each derivative at 0 brings down one "
        "factor of `q`."
    )
    if is_low:
        text += (
            " The n-th derivative of the logarithm is the cumulant `kappa_n`, and the mixed one is "
            "`kappa_ij`. Each power of `q` averages to a sum of products of cumulants. A long "
            "result is left in those of its own entries, which follow. Any not listed are 0."
        )
    step = Step("Differentiate the generating function", text, (QUANTITIES["mean"].equation(mean),))
    tables = (Step(f"Cumulants of {of}", "", (*lines.values(),)) for of, lines in known.items())
    return [*point_steps(s.t * line.args[0], definition), step, *tables], shown


def last_move_for(terms: Terms, is_geometric: bool) -> str:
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
