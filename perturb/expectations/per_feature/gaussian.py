"""The mean of a function of one feature under Gaussian noise.

An exponential of a quadratic, real or complex, tilts the noise into other Gaussian noise. Under
that, a polynomial's mean follows from Stein's lemma. Those two cover polynomials, exponentials,
sines and cosines, and exp(−g |x − y|) has a closed form of its own. The rest is integrated.
"""

from functools import cache, partial, reduce
from operator import add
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
)
from perturb.expectations.per_feature.feature import Estimate, Feature
from perturb.expectations.per_feature.quadrature import integrate, integrate_on_lattice


def is_exponential_polynomial(factors: list[tuple[Factor, Any]]) -> bool:
    """Whether every product of these factors has a closed form, at any rows."""
    return all(base.kind in ("power", "exp", "exp_square") for base, _ in factors)


def is_laplacian(factors: list[tuple[Factor, Any]]) -> bool:
    """Whether every product of these factors is exp(−g |ℓ|) for one form ℓ."""
    is_decaying = all(b.kind == "exp_abs" and not n.imag and n.real < 0 for b, n in factors)
    return is_decaying and len({base for base, _ in factors}) == 1


class GaussianFeature(Feature):
    def __init__(self, centres: list[Array], variances: list[Array]) -> None:
        super().__init__(centres)
        self.variances = variances

    def _covariance(self, first: Form, second: Form) -> Any:
        return Form(tuple(np.multiply(first.weights, second.weights).tolist())).at(self.variances)

    def _connected(self, monomial: Monomial) -> Estimate:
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
        shared = integrate_on_lattice(monomial, self.at, self.centres, self.variances)
        return shared or integrate(monomial, self.at, self.variances)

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
        centres = [centre.item() for centre in self.centres]
        variances = [np.zeros(()), *(variance.reshape(()) for variance in self.variances[1:])]

        def conditional(part: Monomial, x: Array) -> Estimate:
            return GaussianFeature([x, *centres[1:]], variances).estimate(Expansion({part: 1.0}))

        def plain(form: Form) -> Form:
            offset = -Form(form.weights).at(centres) if form.is_centred else form.offset
            return Form(form.weights, offset)

        parts = [ONE, ONE]
        for base, number in monomial.items():
            part = Monomial({base._replace(forms=tuple(map(plain, base.forms))): number})
            parts[2 in part.rows] *= part
        first, second = (partial(conditional, part) for part in parts)
        forms = (form for part in parts for base in part for form in base.forms + base.kinks)
        kinks = tuple(Form((f.weights[0], 0.0, 0.0), f.at([0.0, *centres[1:]])) for f in forms)
        both = Factor("other", (X,), lambda x: first(x).mean * second(x).mean, kinks)
        outer = integrate(Monomial({both: 1}), self.at, self.variances)
        inner = first(self.centres[0]) * second(self.centres[0])
        return Estimate(
            inner.clean, outer.mean, inner.drift + outer.drift, inner.error + outer.error
        )


def _exponential(log_clean: Array, log_mean: Array, log_ratio: Array) -> Estimate:
    clean, is_close = np.exp(log_clean), np.abs(log_ratio) < 1
    drift = clean * np.expm1(np.where(is_close, log_ratio, 0))
    if is_close.all():
        return Estimate(clean, clean + drift, drift)
    mean = np.exp(log_mean)
    return Estimate(clean, mean, np.where(is_close, drift, mean - clean))
