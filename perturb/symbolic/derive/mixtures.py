"""Scale mixtures of RBF kernels, whose moments are integrals of the RBF kernel's."""

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.definition import QUANTITIES, Definition, Quantity, Worked
from perturb.symbolic.derive.narration import point_steps
from perturb.symbolic.derive.separable import product_mean
from perturb.symbolic.features import FeatureSum, at_entry, in_coordinates
from perturb.symbolic.printing import as_text
from perturb.symbolic.profile import scale_mixture
from perturb.symbolic.steps import Equation, Step

# The weight, the rate and the generating function, by name. `Function(name)` cannot be pickled.
p, g, M = (type(name, (sp.Function,), {"__module__": __name__}) for name in "pgM")


def derive_mixture(definition: Definition) -> Worked:
    """Derive the moments of ∫ p(w) exp(−g(w) q) dw, where q is r2 or a weighted form of it."""
    kernel = in_coordinates(definition.expr)
    q = min(kernel.atoms(FeatureSum), key=str, default=FeatureSum(1))
    profile, (summand,) = kernel.xreplace({q: s.r2}), q.args
    values = {name: min(sp.flatten([x])) for name, x in definition.parameters.items()}
    if profile.has(*s.XYZ) or not (summand / s.SUMMANDS[s.r2]).subs(values).is_positive:
        raise OutOfReach
    weight, rate, description = scale_mixture(profile, values)

    def generating(quantity: Quantity, sign: int = 1) -> sp.Expr:
        terms = zip((s.t, s.u), quantity.distinct, strict=False)
        exponent = sum(sign * t * at_entry(summand, entry) for t, entry in terms)
        return product_mean(sp.exp(exponent), definition.noise_of(quantity))

    def expect(quantity: Quantity) -> sp.Expr:
        variables = (s.w, s.v)[: len(quantity.entries)]
        rates = {s.t: g(s.w) if quantity.is_joint else sum(map(g, variables)), s.u: g(s.v)}
        integrand = sp.Mul(*map(p, variables), generating(quantity, sign=-1).xreplace(rates))
        return sp.Integral(integrand, *((x, 0, sp.oo) for x in variables))

    shown = definition.each_result(lambda quantity: quantity.centred(expect))
    # As an exponential of a logarithm, the weight of a large order stays within the floats.
    log_weight = sp.expand_log(sp.log(weight), force=True)
    log_weight = log_weight.replace(sp.log(sp.gamma(a := sp.Wild("a"))), sp.loggamma(a))
    spelled = {}
    for x in (s.w, s.v):
        spelled[g(x)], spelled[p(x)] = rate.subs(s.w, x), weight.subs(s.w, x)
        if weight.free_symbols - {s.w}:
            spelled[p(x)] = sp.exp(log_weight.subs(s.w, x), evaluate=False)
    results = {name: result.xreplace(spelled) for name, result in shown.items()}

    calls = {M(s.t): "mean", M(s.t, s.u): "covariance"}
    steps = [
        Step(
            "Write the kernel as a mixture of RBF kernels",
            f"{description} So the kernel is the integral of `p(w) exp(-g(w) q)` over `w > 0`, "
            f"where `q` is the sum of `{as_text(summand)}` over the features.",
            (Equation(p(s.w), weight), Equation(g(s.w), rate)),
        ),
        *point_steps(s.t * summand, definition),
        Step(
            "Multiply the features",
            "The features' noise is independent, so their means multiply. That gives the "
            "generating function `M` of `q`. Two entries that share `x'` have a joint one, in `t` "
            "and `u`, which is found in the same way.",
            tuple(Equation(call, generating(QUANTITIES[name])) for call, name in calls.items()),
        ),
    ]
    last_move = (
        "The mixture's integrand is positive, so the expectation may go inside, where it is `M` at "
        "`t = -g(w)`. The product of two entries is a double integral. Subtract the product of the "
        "means to get a variance or covariance."
    )
    return Worked("quadrature", steps, results, last_move, shown)
