"""Which rules reach a kernel, and what follows from any of them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.covariances import COVARIANCES, derive_with_covariance
from perturb.symbolic.derive.definition import QUANTITIES, UNBIASED, Definition, Quantity, Worked
from perturb.symbolic.derive.expansion import derive_series, expansions
from perturb.symbolic.derive.mixtures import derive_mixture
from perturb.symbolic.derive.narration import feature_steps, last_move_for, polynomial_steps
from perturb.symbolic.derive.separable import averaged, is_gaussian, minors_of, moment_of, terms_of
from perturb.symbolic.features import Average, in_inner_products
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Equation, Step, is_short

_MAX_PRINTED, _MAX_PRINTED_UNBIASED = 1500, 600  # parts of a result
_NEGATED = {std: sp.I * std for std in s.STDS}
_NEGATED |= {covariance: -covariance for covariance in COVARIANCES.values()}


def work_through(definition: Definition) -> Worked:
    """Every result for a kernel, with the steps to it."""
    worked = _by_first_route(definition)
    results = {
        name: _with_condition(result, worked.minors.get(name, []), definition)
        for name, result in worked.results.items()
    }
    steps = [*worked.steps, *_result_steps(worked, results | worked.shown)]
    sequels = [expansions(definition)] if definition.has_series else []
    if worked.method == "exact":
        sequels += [_wider_kernel(definition, results), _unbiased_kernel(worked, definition)]
    for step, more in sequels:
        steps += [step] if step and worked.method != "series" else []
        results |= more
    return replace(worked, steps=steps, results=results)


def _by_first_route(definition: Definition) -> Worked:
    if definition.noise == "full":
        return derive_with_covariance(definition)
    for route in (_by_feature, derive_mixture):
        with suppress(OutOfReach):
            return route(definition)
    if definition.has_series:
        return derive_series(definition)
    advice = ": use noise='isotropic'" if definition.statistic else ""
    raise ValueError(
        f"the rules do not reach {as_text(definition.expr)}, which is no short sum of products "
        f"over the features{advice}. gram_moments gives its moments in numbers"
    )


def _by_feature(definition: Definition) -> Worked:
    terms, minors = terms_of(definition), {}

    def find(quantity: Quantity) -> sp.Expr:
        noise = definition.noise_of(quantity)
        minors[quantity] = [x for term in averaged(terms, quantity) for x in minors_of(term, noise)]
        result = moment_of(terms, quantity, noise)
        return result if definition.expr.has(s.r2) else in_inner_products(result)

    results = definition.each_result(find)
    is_exact = not any(result.has(Average) for result in results.values())
    lines = {line for term in terms for line in term.powers}
    is_polynomial = len(lines) == 1 and all(x.factor == 1 and is_gaussian(x) for x in terms)
    if is_polynomial and max(term.degree for term in terms) > 1:
        steps, shown = polynomial_steps(terms, lines.pop(), definition, results)
    else:
        steps, shown = feature_steps(terms, definition, is_exact), {}
    if not is_short(shown.get("mean", results["mean"]), _MAX_PRINTED):
        with suppress(OutOfReach):  # as a derivative, it is short at any degree
            mean = QUANTITIES["mean"]
            shown["mean"] = moment_of(terms, mean, definition.noise_of(mean), None)
    last_move = last_move_for(terms, definition.is_geometric)
    by_name = {name: minors.get(quantity, []) for name, quantity in QUANTITIES.items()}
    return Worked("exact" if is_exact else "quadrature", steps, results, last_move, shown, by_name)


def _with_condition(result: sp.Expr, minors: Iterable[sp.Expr], definition: Definition) -> sp.Expr:
    """A result that is NaN unless all `minors` are positive. Only the binding ones are stated."""
    signs = {x: sp.Dummy(positive=True) for x in (*s.STDS, *definition.positive)}
    open_minors = {minor for minor in minors if not minor.xreplace(signs).is_positive}
    binding = [
        minor > 0
        for minor in open_minors
        if not any((minor - other).xreplace(signs).is_positive for other in open_minors)
    ]
    return sp.Piecewise((result, sp.And(*binding)), (sp.nan, True)) if binding else result


def _result_steps(worked: Worked, shown: dict[str, sp.Expr]) -> Iterable[Step]:
    """State a route's results. A diagonal that the noise cannot move takes only a sentence."""
    both = f"{worked.last_move} The covariance is of two entries that share the point `x'`."
    diagonal = [("diagonal_", "the diagonal", "An entry on the diagonal holds one draw twice.")]
    if shown["diagonal_variance"] == 0:
        diagonal = []
        both += (
            " The noise cancels between a point and itself, so the diagonal stays at "
            f"`{as_text(shown['diagonal_mean'])}`."
        )
    one = ("one_noisy_", "one point noisy", "Only `x` is noisy, as a new row is at test time.")
    heading = "Approximate results" if worked.method == "series" else "Results"
    for prefix, title, text in [("", "both points noisy", both), *diagonal, one]:
        names = [prefix + moment for moment in ("mean", "variance", "covariance")]
        short, long = sp.sift(names, lambda x: is_short(shown[x], _MAX_PRINTED), binary=True)
        if long:
            text += f" Too long to print, but among the results: `{'`, `'.join(long)}`."
        lines = tuple(QUANTITIES[name].equation(shown[name]) for name in short)
        yield Step(f"{heading}: {title}", text, lines)


def _wider_kernel(
    definition: Definition, results: dict[str, sp.Expr]
) -> tuple[Step | None, dict[str, sp.Expr]]:
    """If the mean is again an RBF kernel, read off its width and scale, and the diagonal's rest."""
    scale, wider = results["mean"].as_independent(s.r2, as_Add=False)
    if not (definition.statistic == s.r2 and definition.expr.func is wider.func is sp.exp):
        return None, {}
    ridge = results["diagonal_mean"] - scale
    parts = {"wider_gamma": -wider.exp.diff(s.r2), "scale": scale, "ridge": ridge}
    step = Step(
        "The expected matrix is a wider kernel plus a ridge",
        "Off the diagonal the mean is `scale * exp(-wider_gamma * r2)`. That formula gives `scale` "
        "on the diagonal, where the true mean is larger by `ridge`. So, when all rows share one "
        "`sigma`, the expected Gram matrix is `scale` times the clean RBF matrix at `wider_gamma`, "
        "plus `ridge` times the identity.",
        tuple(Equation(*line) for line in parts.items()),
    )
    return step, parts


def _unbiased_kernel(worked: Worked, definition: Definition) -> tuple[Step, dict[str, sp.Expr]]:
    """The closed form of each mean with its noise variances negated, and where that exists."""
    results, lines = {}, []
    for name, mean in UNBIASED.items():
        negated = [minor.xreplace(_NEGATED) for minor in worked.minors.get(mean, [])]
        results[name] = _with_condition(
            worked.results[mean].xreplace(_NEGATED), worked.minors.get(name, negated), definition
        )
        if is_short(results[name], _MAX_PRINTED_UNBIASED):
            lines.append(Equation(QUANTITIES[mean].calls("h")[0], results[name]))
    step = Step(
        "The unbiased kernel",
        "Averaging over noise twice is averaging once, with the two variances added. So averaging "
        "is undone by its own closed form, with each variance negated. That gives the kernel `h` "
        "whose mean over noisy points is `k(x, y)`. In its formula, the points and their geometry "
        "are the noisy ones, as recorded. The diagonal holds one draw, and has its own form.",
        tuple(lines),
    )
    return step, results
