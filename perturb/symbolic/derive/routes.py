"""From a kernel's definition in symbols to the moments of its noisy Gram entries."""

from contextlib import suppress
from dataclasses import dataclass
from math import ceil, isclose, isinf

import sympy as sp
from sklearn.base import clone

from perturb.expectations.rescaled import RescaledExpectations
from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.conversion import as_kernel
from perturb.kernels.linear import Linear
from perturb.kernels.matern import Matern
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rational_quadratic import RationalQuadratic
from perturb.kernels.rbf import RBF
from perturb.symbolic import symbols as s
from perturb.symbolic.by_point import PointDerivation
from perturb.symbolic.derivation import Derivation
from perturb.symbolic.derive.closed_forms import (
    derive_exponentials,
    derive_linear,
    derive_mixture,
    derive_polynomial,
)
from perturb.symbolic.derive.covariances import MEANINGS, derive_with_covariance
from perturb.symbolic.derive.expansion import (
    GENERAL_MEANINGS,
    GENERAL_SLOPES,
    derive_series,
    expansions,
    small_noise_step,
)
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Equation,
    Step,
    Worked,
    coordinate_term,
    result_steps,
)
from perturb.symbolic.evaluation import symbols_of
from perturb.symbolic.expression import general_statistic
from perturb.symbolic.kernel import SymbolicKernel, expression_of, parameters_of, profile_of
from perturb.symbolic.patterns import derivatives, exponential_terms, power_of_line, scale_mixture

# A product of two entries has the square of the number of terms. Past these, nobody could read it.
_MOST_TERMS, _MOST_POWER, _MOST_DEGREE = 5, 2, 8

# The n-th derivative in r2 carries sigma^2n at r2 = 0, so the remainder there needs three.
_SMOOTH = 3


class f(sp.Function):
    """A general profile, by name."""


f_at_0 = sp.Symbol("f_at_0")


@dataclass(frozen=True)
class Definition:
    """k(x, y) = profile, a function of one statistic. A derivation is told nothing else."""

    profile: sp.Expr
    statistic: sp.Symbol
    parameters: dict[str, float]
    at_zero: sp.Expr  # the profile's value at 0, or its limit
    roughness: str

    @property
    def positive(self) -> list[sp.Symbol]:
        """The parameters that a derivation takes to be positive, as their own values are."""
        return [sp.Symbol(name) for name, value in self.parameters.items() if value > 0]

    @property
    def meanings(self) -> dict[str, str]:
        return {name: f"the kernel's parameter, here {x:g}" for name, x in self.parameters.items()}


def definition_of(kernel: Kernel) -> Definition:
    """Return the definition of a kernel whose parameters have been checked."""
    if isinstance(kernel, SymbolicKernel):
        return _users_definition(kernel)
    if isinstance(expectations_of(kernel), RescaledExpectations):
        raise TypeError(
            f"kernel {kernel!r} has a width for each feature, and derivations take one: give it "
            "one, which is the same kernel on rescaled features and noise"
        )
    profile, roughness = _built_in_profile(kernel), ""
    if isinstance(kernel, Matern) and not isinf(kernel.nu):
        # Near 0 the profile is a power series in r2, plus a term in r2^nu.
        roughness = _roughness(s.r2, ceil(kernel.nu) - 1)
    q = s.r2 if profile.has(s.r2) else s.dot
    names = sorted(symbol.name for symbol in profile.free_symbols - {q})
    parameters = {name: float(getattr(kernel, name)) for name in names}
    at_zero = sp.S.One if profile.has(sp.besselk) else profile.subs(q, 0)
    return Definition(profile, q, parameters, at_zero, roughness)


def _built_in_profile(kernel: Kernel) -> sp.Expr:
    scaled = s.r2 / (2 * s.length_scale**2)
    match kernel:
        case Linear():
            return s.dot
        case Polynomial():
            return (s.gamma * s.dot + s.coef0) ** int(kernel.degree)
        case RBF():
            return sp.exp(-s.gamma * s.r2)
        case RationalQuadratic():
            return (1 + scaled / s.alpha) ** -s.alpha
        case Matern() if isinf(kernel.nu):
            return sp.exp(-scaled)
        case Matern():
            z = sp.sqrt(2 * s.nu) * sp.sqrt(s.r2) / s.length_scale
            return 2 ** (1 - s.nu) / sp.gamma(s.nu) * z**s.nu * sp.besselk(s.nu, z)
    raise TypeError(
        f"kernel {kernel!r} has no definition in symbols: if it is a function of r2 alone or of "
        "dot alone, write it as SymbolicKernel(expr). gram_moments takes it as it is"
    )


def _users_definition(kernel: SymbolicKernel) -> Definition:
    profile = profile_of(kernel)
    q, parameters = profile.statistic, parameters_of(kernel)
    expr = expression_of(kernel.expr, parameters)
    notes = [_roughness(q, profile.finite_derivatives(_SMOOTH))]
    if profile.has_kinks:
        notes.append(
            "The kernel may have kinks or jumps, and the expansions fail within the noise's reach "
            "of one."
        )
    at_zero = _at_zero(expr, q, parameters, profile.at_zero)
    return Definition(expr, q, parameters, at_zero, " ".join(filter(None, notes)))


def _at_zero(expr: sp.Expr, q: sp.Symbol, parameters: dict[str, float], value: float) -> sp.Expr:
    """A profile at 0, or its limit there, in its parameters. At their own values it is `value`."""
    signed = {sp.Symbol(name): sp.Dummy(positive=True) for name, x in parameters.items() if x > 0}
    found = expr.xreplace(signed).subs(q, 0)
    if not parameters:
        return found if found.is_real else sp.Float(value)
    if found.has(sp.nan, sp.zoo, sp.oo):
        with suppress(NotImplementedError, ValueError):
            found = sp.limit(expr.xreplace(signed), q, 0)
    found = found.xreplace({dummy: symbol for symbol, dummy in signed.items()})
    number = found.subs(parameters).evalf()
    if not (
        number.is_Number and number.is_real and isclose(number, value, abs_tol=1e-9, rel_tol=1e-6)
    ):
        raise ValueError(
            f"kernel's limit at {q} = 0 was not found in its parameters: put numbers in their place"
        )
    return found


def _roughness(q: sp.Symbol, finite_derivatives: int) -> str:
    if finite_derivatives >= _SMOOTH:
        return ""
    ordinal = ("first", "second", "third")[finite_derivatives]
    note = (
        f"The kernel is too rough at `{q} = 0`, where its {ordinal} derivative is infinite. The "
        f"expansions need `{q}` to be well clear of 0 on the scale of the noise."
    )
    if q == s.r2:
        kept = ("no term holds", "only the `sigma^2` term holds", "the remainder is larger")
        note += f" For duplicate rows, {kept[finite_derivatives]}."
    return note


def derive(kernel: Kernel, *, noise: str = "isotropic") -> Derivation:
    """Derive the mean, variance and covariance of noisy Gram entries with SymPy.

    The kernel's definition is worked through general rules: Gaussian moments, and completing the
    square. A `SymbolicKernel` beyond their reach gets its small-noise expansions, and so does the
    general profile ``SymbolicKernel("f(r2)")``.

    Parameters
    ----------
    kernel : kernel
        `Linear`, `Polynomial`, `RBF`, `Matern` or `RationalQuadratic`, with one width for all
        features, or a `SymbolicKernel`.
    noise : {"isotropic", "diagonal", "full"}
        One standard deviation throughout; one for each feature of each point; or a covariance
        matrix for each point. The last two are for the linear and RBF kernels.

    Returns
    -------
    Derivation
    """
    if not (isinstance(noise, str) and noise in ("isotropic", *MEANINGS)):
        raise ValueError(
            f"noise must be 'isotropic', 'diagonal' or 'full', not {noise!r}: its size stays a "
            "symbol"
        )
    if general_statistic(kernel) is not None:
        kernel = SymbolicKernel(kernel)
    kernel = as_kernel(kernel)
    if isinstance(kernel, SymbolicKernel) and (q := general_statistic(kernel.expr)) is not None:
        if kernel.parameters:
            raise ValueError(f"the general profile {kernel.expr} takes no parameters")
        smooth = "The profile is taken to be smooth wherever the noise reaches."
        definition = Definition(f(q), q, {}, f_at_0, smooth)
    else:
        expectations_of(kernel)
        definition = definition_of(kernel)
    if noise == "isotropic":
        return _derive_isotropic(kernel, definition)
    return _derive_by_point(kernel, definition, noise)


def _derive_isotropic(kernel: Kernel, definition: Definition) -> Derivation:
    profile, q = definition.profile, definition.statistic
    is_general = isinstance(profile, f)
    slopes = GENERAL_SLOPES if is_general else derivatives(profile, q)
    if slopes is None:
        raise ValueError("kernel's derivatives are too long to work with: simplify its expression")
    worked = _exact_route(definition) or derive_series(
        q, slopes, definition.at_zero, definition.roughness
    )
    results = worked.results | expansions(q, slopes)
    steps = [*worked.steps, *result_steps(worked, q)]
    if worked.method != "series" and slopes[2] != 0:  # a line's results are their own expansions
        steps.append(small_noise_step(q, results, definition.roughness))
    if identity := _wider_kernel(definition, results):
        steps.append(identity)
        results |= {equation.label: equation.expr for equation in identity.equations}

    used = set().union(*(result.free_symbols for result in results.values()))
    if worked.method == "series":  # the true moments need symbols that a kink's series may lack
        used |= set().union(*(symbols_of(quantity, q) for quantity in QUANTITIES.values()))
    known = s.MEANINGS | GENERAL_MEANINGS | {f_at_0: "the profile at 0"}
    meanings = {symbol.name: text for symbol, text in known.items() if symbol in used}
    meanings |= definition.meanings
    noise = "Gaussian with mean 0, and independent between points and coordinates"
    return Derivation(
        kernel=" ".join(repr(kernel).split()),
        method=worked.method,
        results=results,
        symbols=meanings,
        parameters=definition.parameters,
        roughness=definition.roughness.replace("`", ""),
        steps=(_opening(definition, meanings, noise), *steps),
        _kernel=None if is_general else clone(kernel),
        _profile=None if is_general else profile,
    )


def _derive_by_point(kernel: Kernel, definition: Definition, noise: str) -> Derivation:
    profile, q = definition.profile, definition.statistic
    rate = sp.cancel(profile.args[0] / s.r2) if isinstance(profile, sp.exp) else None
    if profile != s.dot and (rate is None or not rate.subs(definition.parameters).is_negative):
        raise ValueError(
            f"noise={noise!r} is derived for the linear and RBF kernels only, not for {kernel!r}: "
            "use noise='isotropic', or gram_moments, which takes any noise"
        )
    worked = derive_with_covariance(noise, rate)
    used = {symbol.name for result in worked.results.values() for symbol in result.free_symbols}
    meanings = {name: text for name, text in MEANINGS[noise].items() if name in used}
    meanings |= definition.meanings
    kind = "Gaussian with mean 0, and independent between points"
    kind += " and coordinates" if noise == "diagonal" else ""
    return PointDerivation(
        kernel=" ".join(repr(kernel).split()),
        method=worked.method,
        results=worked.results,
        symbols=meanings,
        parameters=definition.parameters,
        roughness="",
        steps=(_opening(definition, meanings, kind), *worked.steps, *result_steps(worked, q)),
        _kernel=clone(kernel),
        noise=noise,
    )


def _exact_route(definition: Definition) -> Worked | None:
    profile, q = definition.profile, definition.statistic
    if line := power_of_line(profile, q):
        return derive_polynomial(profile, q, degree=line[2])
    terms = exponential_terms(profile, q)
    if terms is None:
        mixture = scale_mixture(profile, definition.parameters) if q == s.r2 else None
        return derive_mixture(*mixture, definition.at_zero) if mixture else None
    degree = max((power for power, _ in terms), default=0)
    if any(rate != 0 for _, rate in terms):
        short = len(terms) <= _MOST_TERMS and degree <= _MOST_POWER
        return derive_exponentials(profile, q, terms, definition.positive) if short else None
    expanded = sp.Add(*(c * q**power for (power, _), c in terms.items()))
    if degree <= 1:
        return derive_linear(expanded, q)
    short = len(terms) <= _MOST_TERMS or degree <= _MOST_DEGREE
    return derive_polynomial(expanded, q, degree) if short else None


def _opening(definition: Definition, meanings: dict[str, str], noise: str) -> Step:
    q = definition.statistic
    # A general profile's derivatives are explained where they arise.
    listed = [name for name in meanings if sp.Symbol(name) not in GENERAL_MEANINGS]
    glossary = "\n".join(f"- `{name}`: {meanings[name]}" for name in listed)
    statistic = "squared distance" if q == s.r2 else "inner product"
    return Step(
        "The kernel and the noise",
        f"The kernel is a function of one statistic `q` of two points, here their {statistic} "
        f"`{q}`. That is a sum of terms `q_k` over the coordinates. A prime marks a noisy point: "
        f"`x' = x + e_x`, where `e_x` is {noise}.\n\n{glossary}",
        (
            Equation("k(x, y)", "k(x, y)", definition.profile),
            Equation("q_k(x', y')", "q_k(x', y')", coordinate_term(q, "xy", "xy")),
        ),
    )


def _wider_kernel(definition: Definition, results: dict[str, sp.Expr]) -> Step | None:
    """If the mean is again an RBF kernel, read off its width and scale, and the diagonal's rest."""
    if definition.profile.func != sp.exp or definition.statistic != s.r2:
        return None
    terms = exponential_terms(results["mean"], s.r2)
    if terms is None or [power for power, _ in terms] != [0]:
        return None
    (((_, rate), scale),) = terms.items()
    parts = {"wider_gamma": -rate, "scale": scale, "ridge": results["diagonal_mean"] - scale}
    return Step(
        "The expected matrix is a wider kernel plus a ridge",
        "Off the diagonal the mean is `scale * exp(-wider_gamma * r2)`. That formula gives `scale` "
        "on the diagonal, where the true mean is larger by `ridge`. So, when all rows share one "
        "`sigma`, the expected Gram matrix is `scale` times the clean RBF matrix at `wider_gamma`, "
        "plus `ridge` times the identity.",
        tuple(
            Equation(name, rf"\mathrm{{{name}}}".replace("_", r"\_"), value)
            for name, value in parts.items()
        ),
    )
