"""Closed forms for exponentials of the statistic, their mixtures, and polynomials.

Each applies the general rules to one pattern of profile, and narrates its steps.
"""

from collections import defaultdict
from functools import cache, partial
from itertools import product
from math import factorial

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive.generating import M_1, M, M_xz, generating_steps, square_step
from perturb.symbolic.derive.one_feature import average
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Order,
    Quantity,
    Stds,
    Worked,
    centred,
    each_result,
    is_constant,
    moments_from,
)
from perturb.symbolic.features import POINTS, FeatureProduct
from perturb.symbolic.patterns import ProfileTerms, power_of_line
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Step, is_short, named

# Written out, a moment has a term for each partition of its order. These degrees keep it in hand.
MAX_WRITTEN_DEGREE = {"mean": 20, "variance": 10, "covariance": 5}
MAX_SHOWN_DEGREE = 3


# Sums and mixtures of exponentials


def _place(quantity: Quantity, values: tuple[sp.Expr, ...]) -> tuple[sp.Expr, sp.Expr]:
    """Share rates or powers between t and u: an entry times itself has them added."""
    return (values[0], values[1]) if quantity.is_joint else (sum(values), 0)


def derive_exponentials(profile: sp.Expr, q: sp.Symbol, terms: ProfileTerms) -> Worked:
    """Derive the moments of Σ c q^p exp(a q) from values and derivatives of M."""

    @cache
    def tilted(quantity: Quantity, rates: tuple[sp.Expr, sp.Expr]) -> sp.Expr:
        return quantity.generating(q).at(*rates)

    @cache
    def slope(quantity: Quantity, i: int, j: int) -> sp.Expr:
        return quantity.generating(q).log_derivative(i, j)

    def term(quantity: Quantity, powers: tuple[int, int], rates: tuple[sp.Expr, ...]) -> sp.Expr:
        point = {s.t: rates[0], s.u: rates[1]}
        moment = moments_from(lambda order: slope(quantity, *order).subs(point))
        return moment(powers) * tilted(quantity, rates)

    def expect(quantity: Quantity) -> sp.Expr:
        parts = []
        for chosen in product(terms, repeat=len(quantity.entries)):
            powers, rates = (_place(quantity, values) for values in zip(*chosen, strict=True))
            parts.append(sp.Mul(*(terms[key] for key in chosen), term(quantity, powers, rates)))
        return sp.Add(*parts)

    results = each_result(partial(centred, cache(expect)), profile.subs(q, 0), q)
    rates = [rate for _, rate in terms]
    minors = {name: _determinants(quantity, q, rates) for name, quantity in QUANTITIES.items()}
    steps = [*generating_steps(q), _substitution_step(q, terms)]
    return Worked("exact", steps, results, minors=minors)


def _substitution_step(q: sp.Symbol, terms: ProfileTerms) -> Step:
    """Say how the moments come from M, and show it where that takes no derivatives."""
    text = (
        "A term `exp(a q)` of the kernel averages to the generating function at `t = a`, and each "
        "factor `q` in front of it is one derivative in `t`. The product of two entries is a sum "
        "of such terms too. Subtract the product of the means to get a variance or covariance."
    )
    if len(terms) > 1 or q != s.r2 or any(power for power, _ in terms):
        return Step("Substitute the kernel's rates", text)
    (((_, rate), weight),) = terms.items()
    mean, other = weight * M(rate), weight * M_xz(rate)
    forms = {
        "mean": mean,
        "variance": weight**2 * M(2 * rate) - mean**2,
        "covariance": weight**2 * M(rate, rate) - mean * other,
    }
    return Step(
        f"Substitute `t = {as_text(rate)}`",
        f"At `t = {as_text(rate)}`, `exp(t q)` is the kernel's exponential, so `M` there gives the "
        "mean of an entry. Squaring an entry doubles `t`, and the product of two entries takes the "
        "joint function. Subtract the product of the means to get a variance or covariance. Here "
        "`M_xz` is `M` with `r2_xz` for `r2`. With one noisy point, read `M_1` for `M`.",
        tuple(QUANTITIES[name].equation(form) for name, form in forms.items()),
    )


def _determinants(quantity: Quantity, q: sp.Symbol, rates: list[sp.Expr]) -> list[sp.Expr]:
    """The D of every square on the way to a quantity."""
    if is_constant(quantity, q):
        return []
    return [
        sp.expand(
            quantity.generating(q).determinant.subs(
                zip((s.t, s.u), _place(quantity, chosen), strict=True)
            )
        )
        for chosen in product({sp.S.Zero, *rates}, repeat=len(quantity.entries))
    ]


class p(sp.Function):
    """A mixture's weight, by name. Unlike `Function("p")`, a class can be pickled."""


class g(sp.Function):
    """A mixture's rate, by name."""


def derive_mixture(
    weight: sp.Expr,
    rate: sp.Expr,
    description: str,
    at_zero: sp.Expr,
    summand: sp.Expr,
    stds: Stds | None,
) -> Worked:
    """Derive the moments of ∫ weight(w) exp(−rate(w) q) dw as integrals of the RBF's moments.

    q is r2, or with `stds` the sum of `summand` over features that have that noise.
    """

    def generating(quantity: Quantity) -> sp.Expr:
        if stds is None:
            return quantity.generating(s.r2).at()
        others = (POINTS[entry[1]] for entry in dict.fromkeys(quantity.entries))
        terms = (summand.xreplace({POINTS["y"]: other}) for other in others)
        exponent = sum(x * term for x, term in zip((s.t, s.u), terms, strict=False))
        return FeatureProduct(average(sp.exp(exponent), quantity.noise(stds))[0])

    def mixed(inner: sp.Expr, *variables: sp.Symbol) -> sp.Expr:
        return sp.Integral(sp.Mul(*map(p, variables), inner), *((x, 0, sp.oo) for x in variables))

    def expect(quantity: Quantity) -> sp.Expr:
        variables = (s.w, s.v)[: len(quantity.entries)]
        rates = _place(quantity, tuple(-g(x) for x in variables))
        return mixed(generating(quantity).xreplace({s.t: rates[0], s.u: rates[1]}), *variables)

    shown = each_result(partial(centred, cache(expect)), at_zero, s.r2)
    # As an exponential of a logarithm, the weight of a large order stays within the floats.
    log_weight = sp.expand_log(sp.log(weight), force=True).replace(
        lambda e: isinstance(e, sp.log) and isinstance(e.args[0], sp.gamma),
        lambda e: sp.loggamma(*e.args[0].args),
    )
    spelled = {}
    for x in (s.w, s.v):
        spelled[g(x)] = rate.subs(s.w, x)
        spelled[p(x)] = weight.subs(s.w, x)
        if not weight.free_symbols <= {s.w}:
            spelled[p(x)] = sp.exp(log_weight.subs(s.w, x), evaluate=False)
    steps = [
        Step(
            "Write the kernel as a mixture of RBF kernels",
            f"{description} So the kernel is the integral of `p(w) exp(-g(w) q)` over `w > 0`.",
            (named(p(s.w), weight), named(g(s.w), rate)),
        ),
        *(generating_steps(s.r2) if stds is None else [square_step()]),
    ]
    if stds is not None:
        calls = {M(s.t): "mean", M(s.t, s.u): "covariance", M_1(s.t, s.u): "one_noisy_covariance"}
        steps.append(
            Step(
                "Multiply the features",
                f"Here `q` is the sum of `{as_text(summand)}` over the features. Apply the rule to "
                "each noisy point's value in one feature, and multiply the features. That gives "
                "the generating function `M` of `q`, and the joint one of two entries that share "
                "`x'`. With only `x` noisy it is `M_1`.",
                tuple(named(call, generating(QUANTITIES[name])) for call, name in calls.items()),
            )
        )
    results = {name: result.xreplace(spelled) for name, result in shown.items()}
    means = mixed(M(-g(s.w)), s.w) * mixed(M_xz(-g(s.w)), s.w)
    shown["covariance"] = mixed(M(-g(s.w), -g(s.v)), s.w, s.v) - means
    shown["one_noisy_covariance"] = shown["covariance"].replace(M, M_1)
    last_move = (
        "The mixture's integrand is positive, so the expectation may go inside, where it is `M` at "
        "`t = -g(w)`. The product of two entries is a double integral. Subtract the product of the "
        "means to get a variance or covariance. Here `M_xz` is the generating function of the "
        "second entry, which has `z` for `y`."
    )
    return Worked("quadrature", steps, results, shown, last_move)


# Polynomials


def derive_polynomial(profile: sp.Expr, q: sp.Symbol, degree: int) -> Worked:
    """Derive the moments of a polynomial from the cumulants of its statistic."""
    as_derivative = partial(centred, partial(_as_derivative, profile, q, degree))

    def in_cumulants(quantity: Quantity) -> sp.Expr:
        return _in_cumulants(profile, q, degree, quantity.kind)

    def cumulants(quantity: Quantity) -> dict[sp.Symbol, sp.Expr]:
        used, generating = in_cumulants(quantity).free_symbols, quantity.generating(q)
        names = _cumulant_names(degree, quantity.kind)
        return {name: generating.cumulant(*order) for order, name in names.items() if name in used}

    def written_out(quantity: Quantity) -> sp.Expr:
        if degree > MAX_WRITTEN_DEGREE[quantity.kind]:
            return as_derivative(quantity)
        return in_cumulants(quantity).xreplace(cumulants(quantity))

    results, steps = each_result(written_out, profile.subs(q, 0), q), generating_steps(q)
    if degree <= MAX_SHOWN_DEGREE:
        long = {name: x for name, x in QUANTITIES.items() if not is_short(results[name])}
        steps.append(_cumulant_step(in_cumulants(QUANTITIES["mean"])))
        for name, quantity in QUANTITIES.items():
            is_needed = name in long or name.replace("variance", "mean") in long
            if name == "variance" or (is_needed and not quantity.is_mean):
                lines = tuple(named(k, x) for k, x in cumulants(quantity).items() if x != 0)
                steps.append(Step(f"Cumulants of {' and '.join(quantity.calls('q'))}", "", lines))
        return Worked("exact", steps, results, {name: in_cumulants(x) for name, x in long.items()})
    shown = each_result(as_derivative, profile.subs(q, 0), q)
    last_move = (
        "Each derivative of a generating function at 0 brings down one factor of the statistic. "
        "Written out in cumulants the results are long, so they are printed as derivatives."
    )
    return Worked("exact", steps, results, shown, last_move)


def _cumulant_names(degree: int, kind: str) -> dict[Order, sp.Symbol]:
    """The symbol of each cumulant that this kind of moment can hold, by its order."""
    limits = {"mean": (degree, 0), "variance": (2 * degree, 0), "covariance": (degree, degree)}
    return {
        (i, j): sp.Symbol(f"kappa_{i}{j}" if kind == "covariance" else f"kappa_{i}")
        for i, j in product(*(range(limit + 1) for limit in limits[kind]))
    }


@cache
def _in_cumulants(profile: sp.Expr, q: sp.Symbol, degree: int, kind: str) -> sp.Expr:
    """Expand the profile about the statistic's mean, and average the powers of the deviation."""
    joint, names = kind == "covariance", _cumulant_names(degree, kind)
    ring = sp.ring(list(names.values()), sp.ZZ)[0]
    kappa = dict(zip(names, ring.gens, strict=True))
    moment = moments_from(lambda order: kappa[order] if sum(order) > 1 else ring.zero)
    central = {order: ring(moment(order)) for order in names}
    taylor = [profile.diff(q, n) / factorial(n) for n in range(degree + 1)]
    first = [c.subs(q, names[1, 0]) for c in taylor]
    if kind == "mean":
        return sp.Add(*(c * central[n, 0].as_expr() for n, c in enumerate(first)))
    second = [c.subs(q, names[0, 1]) for c in taylor] if joint else first
    groups: dict[sp.Expr, sp.Expr] = defaultdict(lambda: ring.zero)
    for i, j in product(range(1, degree + 1), repeat=2):
        both, other = ((i, j), (0, j)) if joint else ((i + j, 0), (j, 0))
        number, weight = (first[i] * second[j]).as_coeff_Mul()
        whole = int(number) if number.is_Integer else 1
        groups[number / whole * weight] += whole * (central[both] - central[i, 0] * central[other])
    return sp.Add(*(weight * moments.as_expr() for weight, moments in groups.items()))


def _cumulant_step(mean: sp.Expr) -> Step:
    return Step(
        "Expand about the mean",
        "The cumulant `kappa_n` of a statistic is the n-th derivative at 0 of the logarithm of "
        "its generating function, and `kappa_ij` is the mixed derivative for two statistics. "
        "Expand the kernel about `kappa_1`. Each power of the deviation then averages to a sum "
        "of products of cumulants. A long result is left in the cumulants of its own "
        "entries, which follow. Those not listed are 0.",
        (QUANTITIES["mean"].equation(mean),),
    )


def _as_derivative(profile: sp.Expr, q: sp.Symbol, degree: int, quantity: Quantity) -> sp.Expr:
    """The mean of its entries' product as unevaluated derivatives, short at any degree."""
    if line := power_of_line(profile, q):
        offset, slope, _ = line
        shift, terms = offset / slope, [(degree, slope**degree)]
    else:
        shift, terms = sp.S.Zero, [(n, c) for (n,), c in sp.Poly(profile, q).terms()]
    variables = (s.t, s.u) if quantity.is_joint else (s.t,)
    shifted = sp.powsimp(
        quantity.generating(q).at() * sp.exp(shift * sum(variables)), combine="exp"
    )
    weights: dict[sp.Expr, sp.Expr] = defaultdict(int)
    for chosen in product(terms, repeat=len(quantity.entries)):
        powers, coefficients = zip(*chosen, strict=True)
        orders = zip(variables, _place(quantity, powers), strict=False)
        weights[sp.Derivative(shifted, *orders)] += sp.Mul(*coefficients)
    return sp.Add(*(c * sp.Subs(x, variables, [0] * len(variables)) for x, c in weights.items()))
