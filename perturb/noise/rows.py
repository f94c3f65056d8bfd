"""Rows with all their noise. Every term is worked out from the clean rows, and the terms add:

    x'_i = x_i + ε_i + shift_i + Σ loadings_i · z[batch of i] + custom draws,

where ε_i ~ N(0, Σ_i) is independent between rows, and z ~ N(0, I). Σ_i is held in the smallest
form that fits it, so code elsewhere asks for a trace or a product and need not know the form.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from perturb._checks import Array
from perturb._parallel import stream
from perturb.noise.affine import AffineMap
from perturb.noise.terms import BatchTerm, CustomTerm


@dataclass(frozen=True, eq=False)
class NoisyRows:
    """Rows and their noise, whatever kind and shape the user gave it.

    The first axis of `var` and `cov` has length 1 when all rows share the noise. Code that reads
    only those two asks first for `require_gaussian` or `marginal`.
    """

    X: Array  # (n, d)
    var: Array  # (1 or n, d)
    cov: Array | None = None  # (1 or n, d, d), or None when features are uncorrelated
    shift: Array | None = None  # (n, d)
    batches: tuple[BatchTerm, ...] = ()
    customs: tuple[CustomTerm, ...] = ()

    @classmethod
    def clean(cls, X: Array) -> Self:
        """Rows with no noise."""
        return cls(X, np.zeros((1, X.shape[1])))

    @classmethod
    def with_variances(cls, X: Array, var: Array) -> Self:
        """Rows with variances of shape (1 or n, d). Equal rows of them are kept once."""
        return cls(X, var[:1] if (var == var[:1]).all() else var)

    @classmethod
    def with_covariance(cls, X: Array, cov: Array) -> Self:
        """Rows with covariances of shape (1 or n, d, d). Of diagonal ones only `var` is kept."""
        var = np.diagonal(cov, axis1=1, axis2=2).copy()
        return cls(X, var, cov if np.count_nonzero(cov) > np.count_nonzero(var) else None)

    def __len__(self) -> int:
        return len(self.X)

    # What noise there is

    @cached_property
    def is_clean(self) -> bool:
        """Whether nothing moves the rows."""
        return self.is_gaussian and not self.var.any()

    @property
    def is_gaussian(self) -> bool:
        """Whether nothing but independent Gaussian noise moves the rows."""
        return not (self.has_bias or self.has_random_terms)

    @property
    def has_bias(self) -> bool:
        return self.shift is not None and bool(self.shift.any())

    @property
    def has_batches(self) -> bool:
        return any(term.loadings.any() for term in self.batches)

    @property
    def has_random_terms(self) -> bool:
        """Whether batch offsets or custom draws move the rows."""
        return bool(self.customs) or self.has_batches

    @property
    def has_function(self) -> bool:
        """Whether a function draws noise, which may then tie any rows together."""
        return any(term.is_function for term in self.customs)

    @cached_property
    def spread(self) -> Array:
        """Each feature's standard deviation over the rows, and exactly 0 if it is constant."""
        return np.subtract(self.X, self.X[0], order="F").std(axis=0)

    @cached_property
    def typical_squares(self) -> Array:
        """Roughly how far each value moves, squared, shape (1 or n, d), without heavy tails."""
        sizes = [] if self.shift is None else [self.shift]
        sizes += [term.loadings for term in self.batches]
        squares = [np.mean(size**2, axis=0) for size in sizes]
        squares += [np.median(term.draw(stream(0, 0), 1)[0] ** 2, axis=0) for term in self.customs]
        return self.var + sum(squares)

    def noise_to_spread(self) -> Array:
        """Each feature's root-mean-square noise over its spread, shape (d,); 0 if constant."""
        noise = np.sqrt(self.typical_squares.mean(axis=0))
        return noise / np.where(self.spread > 0, self.spread, np.inf)

    # Rows with independent Gaussian noise alone

    def require_gaussian(self, name: str) -> Self:
        """These rows, or an error that names the other kinds of noise in the argument `name`."""
        found = {
            "Bias": self.shift is not None,
            "BatchNoise": self.batches,
            "CustomNoise": self.customs,
        }
        refuse_kinds((kind for kind, is_present in found.items() if is_present), name)
        return self

    @property
    def gaussian(self) -> "NoisyRows":
        """The clean rows with their independent Gaussian noise, and no other."""
        if self.shift is None and not self.batches and not self.customs:
            return self
        return NoisyRows(self.X, self.var, self.cov)

    def shifted(self) -> "NoisyRows":
        """The biased rows, with the independent Gaussian noise alone."""
        return self.gaussian if self.shift is None else self.gaussian.around(self.X + self.shift)

    def marginal(self) -> "NoisyRows":
        """The biased rows with all their Gaussian noise: right for any one row taken alone."""
        rows = self.shifted()
        for term in self.batches:
            rows = rows.plus_noise(NoisyRows.with_variances(rows.X, term.loadings**2))
        return rows

    # Other rows, or other noise

    def __getitem__(self, index: slice | Array | list[int]) -> "NoisyRows":
        own = slice(None) if self.is_common else index
        return NoisyRows(
            self.X[index],
            self.var[own],
            None if self.cov is None else self.cov[own],
            None if self.shift is None else self.shift[index],
            tuple(term[index] for term in self.batches),
            tuple(term[index] for term in self.customs),
        )

    def around(self, X: Array) -> "NoisyRows":
        """The same noise on other rows, which must be as many unless it is Gaussian and common."""
        return replace(self, X=X)

    def plus_noise(self, other: "NoisyRows") -> "NoisyRows":
        """These rows with the noise of `other` too, which is independent of their own."""
        if self.is_correlated or other.is_correlated:
            rows = NoisyRows.with_covariance(self.X, self.covariances() + other.covariances())
        else:
            rows = NoisyRows(self.X, self.var + other.var)
        shifts = [r.shift for r in (self, other) if r.shift is not None]
        batches = (replace(term, source=n) for n, term in enumerate(self.batches + other.batches))
        shift = np.sum(shifts, axis=0) if shifts else None
        customs = self.customs + other.customs
        return replace(rows, shift=shift, batches=tuple(batches), customs=customs)

    def scale_noise(self, factor: float | Array) -> "NoisyRows":
        """Multiply every term of the noise by a number, or by one a feature."""
        return self._with_columns(self.X, slice(None), np.broadcast_to(factor, self.X.shape[1]))

    def widened(self, X: Array, is_measured: Array) -> "NoisyRows":
        """The wider table `X`, whose measured columns are these rows'. The rest get no noise."""
        return self._with_columns(X, (np.cumsum(is_measured) - 1).clip(0), is_measured)

    def _with_columns(self, X: Array, columns: slice | Array, factors: Array) -> "NoisyRows":
        """`X` with the noise of these `columns`, times `factors`."""
        cov, customs = self.cov, (term.scaled(factors, columns) for term in self.customs)
        return NoisyRows(
            X,
            self.var[:, columns] * factors**2,
            None if cov is None else cov[:, columns][:, :, columns] * np.outer(factors, factors),
            None if self.shift is None else self.shift[:, columns] * factors,
            tuple(term.scaled(factors, columns) for term in self.batches),
            tuple(term for term in customs if term.factors.any()),
        )

    def mapped(self, affine: AffineMap) -> "NoisyRows":
        """The rows and their noise after an affine map.

        A map that mixes features leaves batch offsets and custom draws no form by feature. They
        become one function that draws them, which shares no batch with other rows.
        """
        scaled, X = self.scale_noise(1 / affine.scale), affine(self.X)
        if affine.matrix is None:
            return scaled.around(X)
        across = affine.matrix.T
        left = across * scaled.var[:, None, :] if scaled.cov is None else across @ scaled.cov
        rows = NoisyRows.with_covariance(X, left @ affine.matrix)
        if scaled.has_random_terms:
            sampler = partial(scaled._add_mapped_changes, affine.matrix)
            return replace(rows, customs=(CustomTerm.on(X, sampler, "noise"),))
        return rows if scaled.shift is None else replace(rows, shift=scaled.shift @ affine.matrix)

    def _add_mapped_changes(self, matrix: Array, X: Array, rng: np.random.Generator) -> Array:
        return X + self.changes(draw_batches(rng, 1, self), rng, 1)[0] @ matrix

    # The covariances Σ_i of the independent Gaussian noise

    @property
    def is_common(self) -> bool:
        """Whether all rows share one covariance."""
        return len(self.var) == 1

    @property
    def is_correlated(self) -> bool:
        """Whether the noise of a row's features is correlated."""
        return self.cov is not None

    @cached_property
    def is_isotropic(self) -> bool:
        """Whether each row's covariance is a multiple of the identity."""
        return self.cov is None and bool((self.var == self.var[:, :1]).all())

    def mean_noise_around(self, X: Array) -> "NoisyRows":
        """Any other rows, each with the mean of these rows' covariances."""
        cov = None if self.cov is None else self.cov.mean(axis=0, keepdims=True)
        return NoisyRows(X, self.var.mean(axis=0, keepdims=True), cov)

    def noise_beyond(self, other: "NoisyRows") -> "NoisyRows":
        """These rows with the positive part of Σ_i − Σ'_i, where Σ' is the noise of `other`."""
        if self.is_clean or other.is_clean:
            return self
        if not (self.is_correlated or other.is_correlated):
            return NoisyRows(self.X, (self.var - other.var).clip(0))
        values, vectors = np.linalg.eigh(self.covariances() - other.covariances())
        excess = (vectors * values.clip(0)[:, None, :]) @ vectors.mT
        return NoisyRows.with_covariance(self.X, excess)

    def covariances(self) -> Array:
        """Σ_i as full matrices, shape (1 or n, d, d)."""
        return self.var[:, :, None] * np.eye(self.X.shape[1]) if self.cov is None else self.cov

    def products(self, vectors: Array) -> Array:
        """Σ_i v_i for one vector a row, or one for all. Shape (1 or n, d)."""
        return self.var * vectors if self.cov is None else (self.cov @ vectors[..., None])[..., 0]

    def quadratic_forms(self, Y: Array) -> Array:
        """y_jᵀ Σ_i y_j for vectors of shape (m, d). Shape (1 or n, m)."""
        if self.cov is None:
            return self.var @ (Y**2).T
        return np.array([np.einsum("jk,jk->j", Y @ cov, Y) for cov in self.cov]).clip(0)

    def traces(self, matrix: Array) -> Array:
        """tr(matrix Σ_i), shape (1 or n,)."""
        if self.cov is None:
            return self.var @ matrix.diagonal()
        return self.cov.reshape(len(self.cov), -1) @ matrix.ravel()

    def overlaps(self, other: "NoisyRows") -> Array:
        """tr(Σ_i Σ'_j) with the noise of `other`, shape (1 or n, 1 or m)."""
        if self.cov is None or other.cov is None:
            return self.var @ other.var.T
        left, right = (cov.reshape(len(cov), -1) for cov in (self.cov, other.cov))
        return (left @ right.T).clip(0)

    def weighted_covariance(self, weights: Array) -> Array:
        """The sum over rows of weights_i Σ_i, shape (d, d)."""
        weights = weights.sum(keepdims=True) if self.is_common else weights
        if self.cov is None:
            return np.diag(weights @ self.var)
        return np.tensordot(weights, self.cov, 1)

    # Drawing

    @cached_property
    def root(self) -> Array:
        """Matrices R with R Rᵀ = Σ, shape (1 or n, d, d). Singular covariances have one too."""
        std, correlation = split_covariance(self.covariances())
        values, vectors = np.linalg.eigh(correlation)
        # The symmetric root is unique, so a seed's draws vary smoothly with the covariance.
        root = (vectors * np.sqrt(values.clip(0))[:, None, :]) @ vectors.mT
        return std[:, :, None] * root

    def colour(self, white: Array) -> Array:
        """Turn standard normal values of shape (..., n, d) into the noise ε."""
        if self.cov is None:
            return white * np.sqrt(self.var)
        if self.is_common:
            return white @ self.root[0].T
        return (self.root @ white[..., None])[..., 0]

    def copies(self, white: Array) -> Array:
        """The noisy copies x + ε that standard normal values of shape (..., n, d) stand for."""
        return self.X + self.colour(white)

    def changes(self, normals: Mapping[int, Array], rng: np.random.Generator, count: int) -> Any:
        """What all but ε adds, (count, n, d), given each source's z, (count, batches, d)."""
        total = 0.0 if self.shift is None else self.shift
        for term in self.batches:
            total = total + term.loadings * normals[term.source][:, term.codes]
        return total + sum(term.draw(rng, count) for term in self.customs)

    def sample(self, rng: np.random.Generator, draws: int | None = None) -> Array:
        """Random noisy copies of the rows: shape (n, d), or (draws, n, d)."""
        (copies,) = sample_together(rng, 1 if draws is None else draws, self)
        return copies[0] if draws is None else copies

    def sharing_batches_with(self, first: "NoisyRows", arguments: str) -> "NoisyRows":
        """These rows, recoded so that a batch that `first` names too has one z for both.

        The terms that name their batches are paired in order. The others get sources of their own.
        """
        theirs, ours = ([t for t in r.batches if t.names is not None] for r in (first, self))
        if ours and theirs and len(ours) != len(theirs):
            raise ValueError(
                f"{arguments} have {len(theirs)} and {len(ours)} BatchNoise terms with batches, "
                "which are paired in order: give both the same terms, with std=0 where one is "
                "absent"
            )
        partners = dict(zip(ours, theirs, strict=False))
        terms = (
            term.coded_like(partners[term], arguments)
            if term in partners
            else replace(term, source=len(first.batches) + term.source)
            for term in self.batches
        )
        return replace(self, batches=tuple(terms))


def draw_batches(rng: np.random.Generator, count: int, *sides: NoisyRows) -> dict[int, Array]:
    """Random z for each source that these rows read, shape (count, batches, d)."""
    shapes: dict[int, tuple[int, int]] = {}
    for term in (term for side in sides for term in side.batches):
        shape = (int(term.codes.max()) + 1, term.loadings.shape[1])
        shapes[term.source] = max(shape, shapes.get(term.source, shape))
    return {source: rng.standard_normal((count, *shape)) for source, shape in shapes.items()}


def sample_together(rng: np.random.Generator, draws: int, *sides: NoisyRows) -> list[Array]:
    """Noisy copies, (draws, n, d), of sets of rows that may share batches."""
    copies = [side.copies(rng.standard_normal((draws, *side.X.shape))) for side in sides]
    if codes := [term.codes for side in sides for term in side.batches]:
        # A few rows of a large table need the offsets of only their own batches.
        used = np.unique(np.concatenate(codes))
        recoded = ([replace(t, codes=used.searchsorted(t.codes)) for t in s.batches] for s in sides)
        sides = tuple(replace(s, batches=tuple(t)) for s, t in zip(sides, recoded, strict=True))
    normals = draw_batches(rng, draws, *sides)
    for copy, side in zip(copies, sides, strict=True):
        if not side.is_gaussian:
            copy += side.changes(normals, rng, draws)
    return copies


def refuse_kinds(kinds: Iterable[str], name: str) -> None:
    """Raise if the argument `name`, which must be Gaussian, holds any of these other kinds."""
    if found := " and ".join(dict.fromkeys(kinds)):
        raise TypeError(
            f"{name} holds {found}, but only GaussianNoise is taken here. Other noise works in "
            "gram_moments, gram_drift, check_moments, measure_error, predict_error, noise_curve "
            "and run_study"
        )


def split_covariance(cov: Array) -> tuple[Array, Array]:
    """The standard deviations (..., d) and the correlations (..., d, d) of covariances."""
    std = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    unit = np.where(std > 0, std, 1.0)
    return std, cov / unit[..., :, None] / unit[..., None, :]
