"""Which rules reach a kernel, and what follows from any of them."""

from contextlib import suppress
from dataclasses import replace

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.closed_forms import (
    derive_exponentials,
    derive_mixture,
    derive_polynomial,
)
from perturb.symbolic.derive.coordinates import derive_in_coordinates
from perturb.symbolic.derive.covariances import COVARIANCES, derive_with_covariance
from perturb.symbolic.derive.definition import Definition, f
from perturb.symbolic.derive.expansion import (
    GENERAL_SLOPES,
    derive_series,
    expansions,
    small_noise_step,
)
from perturb.symbolic.derive.rules import QUANTITIES, UNBIASED, Stds, Worked, with_condition
from perturb.symbolic.features import POINTS, SUMMANDS, FeatureSum, in_coordinates
from perturb.symbolic.patterns import derivatives, exponential_terms, power_of_line, scale_mixture
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import Equation, Step, is_short, named

# A product of two entries has the square of the number of terms. Past these, nobody could read it.
MAX_TERMS, MAX_POWER, MAX_DEGREE = 5, 2, 8
_MAX_PRINTED, _MAX_PRINTED_UNBIASED = 1500, 600  # parts of a result
_NEGATED = {std: sp.I * std for std in s.STDS}
_NEGATED |= {covariance: -covariance for covariance in COVARIANCES.values()}
_SECTIONS = {
    "": ("both points noisy", "The covariance is of two entries that share the point `x'`."),
    "diagonal_": ("the diagonal", "An entry on the diagonal holds one draw twice."),
    "one_noisy_": ("one point noisy", "Only `x` is noisy, as a new row is at test time."),
}


def work_through(definition: Definition, noise: str) -> Worked:
    """Every result for a kernel under this shape of noise, with the steps to it."""
    q = definition.statistic if noise == "isotropic" else None
    if noise == "full":
        worked = derive_with_covariance(definition)
    elif q is None:
        worked = _by_feature(definition, noise)
    else:
        slopes = _slopes(definition, q)
        worked = _by_statistic(definition, q) or derive_series(
            q, slopes, definition.at_zero, definition.roughness
        )
    results = {
        name: with_condition(result, worked.minors.get(name, []), definition.positive)
        for name, result in worked.results.items()
    }
    steps = [*worked.steps, *_result_steps(worked, results | worked.shown)]
    if q is not None:
        results |= expansions(q, slopes)
        if worked.method != "series" and slopes[2] != 0:  # a line is its own expansion
            steps.append(small_noise_step(q, results, definition.roughness))
    for found in (_wider_kernel(definition, results), _unbiased_kernel(worked, definition)):
        if found:
            steps.append(found[0])
            results |= found[1]
    return replace(worked, steps=steps, results=results)


def _slopes(definition: Definition, q: sp.Symbol) -> tuple[sp.Expr, ...]:
    slopes = GENERAL_SLOPES if definition.expr.func is f else derivatives(definition.expr, q)
    if slopes is None:
        raise ValueError("kernel's derivatives are too long to work with: simplify its formula")
    return slopes


def _by_statistic(definition: Definition, q: sp.Symbol) -> Worked | None:
    """The results for a function of r2 alone or dot alone, unless it has only a series."""
    profile, stds = definition.expr, (s.sigma,) * 3
    if line := power_of_line(profile, q):
        return derive_polynomial(profile, q, degree=line[2])
    terms = exponential_terms(profile, q)
    if terms is None:
        return _as_mixture(definition, None)
    degree = max((power for power, _ in terms), default=0)
    if any(rate.has(sp.I) for _, rate in terms):  # sines and cosines
        with suppress(OutOfReach):
            if len(terms) <= MAX_TERMS and degree == 0:
                return derive_in_coordinates(profile, stds, is_geometric=True)
        return None
    if any(rate != 0 for _, rate in terms):
        short = len(terms) <= MAX_TERMS and degree <= MAX_POWER
        return derive_exponentials(profile, q, terms) if short else None
    expanded = sp.Add(*(c * q**power for (power, _), c in terms.items()))
    if degree <= 1:
        return derive_in_coordinates(expanded, stds, is_geometric=True)
    short = len(terms) <= MAX_TERMS or degree <= MAX_DEGREE
    return derive_polynomial(expanded, q, degree) if short else None


def _by_feature(definition: Definition, noise: str) -> Worked:
    stds = (s.sigma,) * 3 if noise == "isotropic" else tuple(s.STD.values())
    with suppress(OutOfReach):
        is_geometric = noise == "isotropic" and definition.is_geometric
        return derive_in_coordinates(definition.expr, stds, is_geometric, widths=definition.widths)
    if mixture := _as_mixture(definition, stds):
        return mixture
    advice = ": use noise='isotropic'" if definition.statistic else ""
    raise ValueError(
        f"the rules do not reach {as_text(definition.expr)}, which is no short sum of products "
        f"over the features{advice}. gram_moments gives its moments in numbers"
    )


def _as_mixture(definition: Definition, stds: Stds | None) -> Worked | None:
    """A mixture of RBF kernels: in r2, or with `stds` in a weighted sum of squared differences."""
    kernel = in_coordinates(definition.expr)
    total = min(kernel.atoms(FeatureSum), key=str, default=FeatureSum(1))
    profile, scale = kernel.xreplace({total: s.r2}), total.args[0] / SUMMANDS[s.r2]
    values = {
        name: min(x) if isinstance(x, list) else x for name, x in definition.parameters.items()
    }
    if profile.has(*POINTS.values()) or not scale.subs(values).is_positive:
        return None
    if (mixture := scale_mixture(profile, values)) is None:
        return None
    return derive_mixture(*mixture, definition.at_zero, total.args[0], stds)


def _result_steps(worked: Worked, shown: dict[str, sp.Expr]) -> list[Step]:
    """State a route's results. A diagonal that the noise cannot move takes only a sentence."""
    sections = dict(_SECTIONS)
    title, text = sections[""]
    if shown["diagonal_variance"] == 0:
        del sections["diagonal_"]
        text += (
            " The noise cancels between a point and itself, so the diagonal stays at "
            f"`{as_text(shown['diagonal_mean'])}`."
        )
    sections[""] = title, f"{worked.last_move} {text}".strip()
    heading = "Approximate results" if worked.method == "series" else "Results"
    steps = []
    for prefix, (title, text) in sections.items():
        names = [prefix + moment for moment in ("mean", "variance", "covariance")]
        short, long = sp.sift(names, lambda x: is_short(shown[x], _MAX_PRINTED), binary=True)
        if long:
            text += f" Too long to print, but among the results: `{'`, `'.join(long)}`."
        lines = tuple(QUANTITIES[name].equation(shown[name]) for name in short)
        steps.append(Step(f"{heading}: {title}", text, lines))
    return steps


def _wider_kernel(
    definition: Definition, results: dict[str, sp.Expr]
) -> tuple[Step, dict[str, sp.Expr]] | None:
    """If the mean is again an RBF kernel, read off its width and scale, and the diagonal's rest."""
    is_radial = definition.statistic == s.r2 and results["mean"].has(s.r2)
    if definition.expr.func != sp.exp or not is_radial:
        return None
    terms = exponential_terms(results["mean"], s.r2)
    if terms is None or [power for power, _ in terms] != [0]:
        return None
    (((_, rate), scale),) = terms.items()
    parts = {"wider_gamma": -rate, "scale": scale, "ridge": results["diagonal_mean"] - scale}
    step = Step(
        "The expected matrix is a wider kernel plus a ridge",
        "Off the diagonal the mean is `scale * exp(-wider_gamma * r2)`. That formula gives `scale` "
        "on the diagonal, where the true mean is larger by `ridge`. So, when all rows share one "
        "`sigma`, the expected Gram matrix is `scale` times the clean RBF matrix at `wider_gamma`, "
        "plus `ridge` times the identity.",
        tuple(named(sp.Symbol(name), value) for name, value in parts.items()),
    )
    return step, parts


def _unbiased_kernel(
    worked: Worked, definition: Definition
) -> tuple[Step, dict[str, sp.Expr]] | None:
    """The closed form of each mean with its noise variances negated, and where that exists."""
    if worked.method != "exact":
        return None
    results, lines = {}, []
    for name, mean in UNBIASED.items():
        negated = [minor.xreplace(_NEGATED) for minor in worked.minors.get(mean, [])]
        results[name] = with_condition(
            worked.results[mean].xreplace(_NEGATED),
            worked.minors.get(name, negated),
            definition.positive,
        )
        (call,) = QUANTITIES[mean].calls("h")
        if is_short(results[name], _MAX_PRINTED_UNBIASED):
            lines.append(Equation(call, call, results[name]))
    step = Step(
        "The unbiased kernel",
        "Averaging over noise twice is averaging once, with the two variances added. So averaging "
        "is undone by its own closed form, with each variance negated. That gives the kernel `h` "
        "whose mean over noisy points is `k(x, y)`. In its formula, the points and their geometry "
        "are the noisy ones, as recorded. The diagonal holds one draw, and has its own form.",
        tuple(lines),
    )
    return step, results
