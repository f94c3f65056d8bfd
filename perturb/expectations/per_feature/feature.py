"""One feature's noisy values in up to three rows, and the means of functions of them.

An exponential of a quadratic, real or complex, tilts Gaussian noise into other Gaussian noise,
under which a polynomial's mean follows from Stein's lemma. That covers polynomials, exponentials,
sines and cosines, and exp(−g |x − y|) has a closed form of its own. The rest is integrated.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import cache, reduce
from operator import add, mul
from typing import Any

import numpy as np
from scipy.special import log1p  # NumPy's loses a small complex number's real part

from perturb._checks import Array
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.per_feature.algebra import (
    ONE,
    Expansion,
    Factor,
    Form,
    Monomial,
    X,
    evaluate,
    factor,
)
from perturb.expectations.per_feature.quadrature import integrate


@dataclass(slots=True)
class Estimate:
    """A random value's clean value, its mean, their difference, and a bound on the mean's error.

    The drift is carried apart, since under small noise the mean has lost it to rounding, and under
    large noise it has lost the mean.
    """

    clean: Any
    mean: Any
    drift: Any
    error: Any = 0.0

    @staticmethod
    def constant(value: Any) -> "Estimate":
        return Estimate(value, value, 0.0)

    @staticmethod
    def centred(mean: Any, error: Any = 0.0) -> "Estimate":
        """Of a value that is 0 without noise."""
        return Estimate(0.0, mean, mean, error)

    def mapped(self, function: Any) -> "Estimate":
        """Of its real part or its conjugate."""
        return Estimate(function(self.clean), function(self.mean), function(self.drift), self.error)

    def __add__(self, other: "Estimate") -> "Estimate":
        clean, mean = self.clean + other.clean, self.mean + other.mean
        return Estimate(clean, mean, self.drift + other.drift, self.error + other.error)

    def __mul__(self, other: "Estimate") -> "Estimate":
        """Of the product of two independent values."""
        mean, error = self.mean * other.mean, 0.0
        if np.ndim(self.error) or np.ndim(other.error):
            error = self.error * (abs(other.mean) + other.error) + abs(self.mean) * other.error
        if self.drift is self.mean or other.drift is other.mean:
            return Estimate.centred(mean, error)
        drift = self.drift * other.mean + self.clean * other.drift
        return Estimate(self.clean * other.clean, mean, drift, error)


def is_exponential_polynomial(factors: list[tuple[Factor, Any]]) -> bool:
    """Whether every product of these factors has a closed form, at any rows."""
    return all(base.kind in ("power", "exp", "exp_square") for base, _ in factors)


def is_laplacian(factors: list[tuple[Factor, Any]]) -> bool:
    """Whether every product of these factors is exp(−g |ℓ|) for one form ℓ."""
    is_decaying = all(b.kind == "exp_abs" and not n.imag and n.real < 0 for b, n in factors)
    return is_decaying and len({base for base, _ in factors}) == 1


class Feature:
    """The rows' noises are independent. Their `centres` lie along separate axes, and broadcast."""

    def __init__(self, centres: list[Array], variances: list[Array]) -> None:
        self.centres, self.variances = centres, variances
        # A form's clean value.
        self.at: Any = cache(lambda form: 0.0 if form.is_centred else form.at(centres))
        self._estimates: dict[Monomial, Estimate] = {}

    def estimate(self, function: Expansion) -> Estimate:
        terms = []
        for monomial, coefficient in function.items():
            parts = list(map(self._part, _independent_parts(monomial)))
            if np.ndim(coefficient) or coefficient != 1:
                parts.insert(0, Estimate.constant(coefficient))
            terms.append(reduce(mul, parts))
        return reduce(add, terms or [Estimate.constant(0.0)])

    def change(self, polynomial: Expansion) -> Expansion:
        """It less its clean value, as in x'y' − xy = (x' − x) y' + x (y' − y): nothing cancels."""
        total = Expansion()
        for monomial, coefficient in polynomial.items():
            rest = Expansion({monomial: coefficient})
            for form in (base.form for base, power in monomial.items() for _ in range(power)):
                rest *= factor("power", form, -1)
                total += rest * factor("power", form._replace(is_centred=True))
                rest *= self.at(form)
        return total

    def _part(self, monomial: Monomial) -> Estimate:
        if monomial not in self._estimates:
            mirror = Monomial({base: number.conjugate() for base, number in monomial.items()})
            if not monomial.rows:
                found = Estimate.constant(evaluate(monomial, self.at))
            elif mirror in self._estimates and not any(base.function for base in monomial):
                found = self._estimates[mirror].mapped(np.conj)  # the other half of a cosine
            else:
                found = self._connected(monomial)
            self._estimates[monomial] = found
        return self._estimates[monomial]

    def _connected(self, monomial: Monomial) -> Estimate:
        """Of a product of factors that cannot be split into independent parts."""
        factors = list(monomial.items())
        if is_exponential_polynomial(factors):
            return self._closed_form(monomial)
        if is_laplacian(factors):
            ((base, rate),) = factors
            variance = self._covariance(base.form, base.form)
            found = AbsoluteDifferences(self.at(base.form), variance, -rate.real)
            return _exponential(found.log_clean, found.log_clean + found.log_shift, found.log_shift)
        if len(monomial.rows) == 3:
            return self._given_shared_row(monomial)
        clean, drift, error = integrate(monomial, self.centres, self.variances)
        return Estimate(clean, clean + drift, drift, error)

    def _covariance(self, first: Form, second: Form) -> Any:
        return Form(tuple(np.multiply(first.weights, second.weights).tolist())).at(self.variances)

    def _closed_form(self, monomial: Monomial) -> Estimate:
        forms = list({base.form: None for base in monomial})
        cov = {(f, g): self._covariance(f, g) for f in forms for g in forms}
        shift: dict[Form, Any] = dict.fromkeys(forms, 0.0)
        logs = []  # of each tilt's clean value, its mean, and their ratio

        squares = [(b.form, n) for b, n in monomial.items() if b.kind == "exp_square"]
        # With decay first and oscillation last, a step diverges only if the whole does.
        steps = sorted(((f, n.real) for f, n in squares), key=lambda step: step[1])
        for f, rate in [*steps, *((f, 1j * n.imag) for f, n in squares if n.imag)]:
            centre, mean, t = self.at(f), self.at(f) + shift[f], -2 * rate * cov[f, f]
            if rate.real > 0 and np.any(t <= -1):
                raise ValueError(
                    "a moment of the kernel is infinite under this noise, because the kernel grows "
                    "faster than the noise's tail falls: lower the noise, or scale the kernel down"
                )
            tilted, spread = mean * mean / (1 + t), log1p(t) / 2
            ratio = rate * (shift[f] * (centre + mean) - t * tilted) - spread
            logs.append((rate * centre * centre, rate * tilted - spread, ratio))
            pull = {g: 2 * rate * cov[f, g] / (1 + t) for g in forms}
            shift = {g: shift[g] + pull[g] * mean for g in forms}
            cov = {
                (g, h): value / (1 + t) if f in (g, h) else value + pull[g] * cov[f, h]
                for (g, h), value in cov.items()
            }
        for f, rate in ((b.form, n) for b, n in monomial.items() if b.kind == "exp"):
            clean, ratio = rate * self.at(f), rate * (shift[f] + rate * cov[f, f] / 2)
            logs.append((clean, clean + ratio, ratio))
            shift = {g: shift[g] + rate * cov[f, g] for g in forms}

        @cache
        def moment(powers: tuple[Form, ...]) -> Estimate:
            """By Stein's lemma, E ℓ R = E ℓ E R + Σ Cov(ℓ, ℓ') E ∂R/∂ℓ'."""
            f, rest = powers[0], powers[1:]
            total = Estimate(self.at(f), self.at(f) + shift[f], shift[f])
            if rest:
                total *= moment(rest)
            for g in dict.fromkeys(rest):
                others = rest[: rest.index(g)] + rest[rest.index(g) + 1 :]
                slope = rest.count(g) * (moment(others).mean if others else 1.0)
                total += Estimate.centred(cov[f, g] * slope)
            return total

        powers = tuple(b.form for b, n in monomial.items() if b.kind == "power" for _ in range(n))
        if not logs:
            return moment(powers)
        weight = _exponential(*(reduce(add, part) for part in zip(*logs, strict=True)))
        return weight * moment(powers) if powers else weight

    def _given_shared_row(self, monomial: Monomial) -> Estimate:
        """For single rows. Given x, the factors in y and those in z are independent."""
        _, *others = (centre.item() for centre in self.centres)
        variances = [np.zeros(()), *(variance.reshape(()) for variance in self.variances[1:])]

        def given(x: Array) -> Estimate:
            feature, parts = Feature([x, *others], variances), _independent_parts(monomial, {0})
            return reduce(mul, map(feature._part, parts))

        forms = (
            form for base in monomial if base.kind != "power" for form in base.forms + base.kinks
        )
        kinks = tuple(Form((f.weights[0], 0.0, 0.0), f.at([0.0, *others])) for f in forms)
        both = Monomial({Factor("other", (X,), lambda x: given(x).mean, kinks): 1})
        outer, inner = self._connected(both), given(self.centres[0])
        return Estimate(
            inner.clean, outer.mean, inner.drift + outer.drift, inner.error + outer.error
        )


def _independent_parts(monomial: Monomial, fixed: Container[int] = ()) -> list[Monomial]:
    """Group the factors so that no two groups share a row, unless it is `fixed`."""
    groups: list[Monomial] = []
    for base, number in monomial.items():
        part = Monomial({base: number})
        linked = [g for g in groups if any(r in part.rows and r not in fixed for r in g.rows)]
        groups = [group for group in groups if group not in linked] + [reduce(mul, linked, part)]
    return groups or [ONE]


def _exponential(log_clean: Array, log_mean: Array, log_ratio: Array) -> Estimate:
    clean, is_close = np.exp(log_clean), np.abs(log_ratio) < 1
    drift = clean * np.expm1(np.where(is_close, log_ratio, 0))
    if is_close.all():
        return Estimate(clean, clean + drift, drift)
    mean = np.exp(log_mean)
    return Estimate(clean, mean, np.where(is_close, drift, mean - clean))
