"""A mixture of Gaussians fitted through noise: extreme deconvolution (Bovy, Hogg and Roweis).

Rows here are standardised, so that each feature's true variance is near 1. A missing value is 0
with an infinite variance.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.gaussian import Component, Marginal
from perturb.recorded.limits import LimitedRows, marginal_of

_BLOCK_ENTRIES = 1 << 22
_SINGLE_RANK, _MIXTURE_RANK = 24, 8  # many Gaussians share the rows, so each affords fewer factors
_POOLING = 10.0  # rows' worth of the pooled covariance in each component's own
_SIZES = (2, 4, 8, 16)
_MIN_ROWS_PER_COMPONENT, _ROWS_PER_FACTOR = 15, 15
_MAX_SEARCH_ROWS = 4000  # the sizes are chosen on so many. The last steps use every row
_STEPS, _SEARCH_STEPS, _LAST_STEPS = 30, 8, 2
_MIN_GAIN = 2.0  # in the held-out log-likelihood, for a larger mixture to be kept
_TOLERANCE = 1e-4  # in the log-likelihood of a row


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows, how many rows each counts as, and which are replicates of one object."""

    rows: NoisyRows
    weights: Array  # (n,) positive
    groups: Array  # (n,) codes

    @classmethod
    def of(cls, rows: NoisyRows, weights: Array | None = None, groups: Array | None = None) -> Self:
        """By default each row counts once, and is an object of its own."""
        n = len(rows)
        weights = np.ones(n) if weights is None else weights
        return cls(rows, weights, np.arange(n) if groups is None else groups)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Array) -> "Sample":
        return Sample(self.rows[index], self.weights[index], self.groups[index])

    def shuffled(self, rng: np.random.Generator) -> "Sample":
        """The groups in random order, with each one's rows together."""
        names, codes = np.unique(self.groups, return_inverse=True)
        return self[np.argsort(np.argsort(rng.permutation(len(names)))[codes], kind="stable")]


@dataclass(frozen=True, eq=False)
class Mixture:
    """Σₖ πₖ N(mₖ, Vₖ)."""

    weights: Array
    components: tuple[Component, ...]
    coarse: int = 0  # in an average of mixtures, the components before those of the largest

    def to_arrays(self) -> dict[str, Any]:
        """The form in which an estimator stores it."""
        return vars(self) | {"components": list(map(asdict, self.components))}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        components = tuple(Component(**each) for each in arrays["components"])
        return cls(arrays["weights"], components, arrays["coarse"])

    def blocks(
        self, rows: NoisyRows, vectors: int = 0
    ) -> Iterator[tuple[slice, list[Marginal], Array]]:
        """Blocks of rows: their places, each component's marginal, and log πₖ p(w | k), (rows, K).

        The blocks leave room for the caller to hold `vectors` of length d for each row.
        """
        d = rows.X.shape[1]
        for component in self.components:
            rank = d if rows.is_correlated else component.loadings.shape[1]
            vectors += 3 if rows.is_common else 3 + rank
            vectors += 2 * d if isinstance(rows, LimitedRows) else 0
        step = max(_BLOCK_ENTRIES // (d * vectors), 1)
        for start in range(0, len(rows), step):
            place = slice(start, start + step)
            marginals = [marginal_of(component, rows[place]) for component in self.components]
            densities = np.column_stack([marginal.log_density() for marginal in marginals])
            yield place, marginals, densities + np.log(self.weights)

    def log_likelihood(self, rows: NoisyRows) -> Array:
        """Shape (n,)."""
        return np.concatenate([logsumexp(joint, axis=1) for _, _, joint in self.blocks(rows)])


def fit_mixture(whole: Sample, size: int | None, rng: np.random.Generator) -> Mixture:
    """A mixture of `size` Gaussians, or with None an average of mixtures of growing size."""
    shrinkage = _shrinkage(whole)
    sample = whole.shuffled(rng)[:_MAX_SEARCH_ROWS]
    if size is None and len(sample) >= 2 * _SIZES[0] * _MIN_ROWS_PER_COMPONENT:
        members, shares = _search(sample, shrinkage, rng)
    else:
        fitted = _single_gaussian(sample, shrinkage)
        if size is not None and size > 1:
            fitted = _em_steps(
                _kmeans_start(fitted, sample.rows, size, rng), sample, shrinkage, _STEPS
            )
        members, shares = [fitted], np.ones(1)
    members = [_em_steps(member, whole, shrinkage, _LAST_STEPS) for member in members]
    weights = [share * member.weights for share, member in zip(shares, members, strict=True)]
    components = (component for member in members for component in member.components)
    return Mixture(np.concatenate(weights), tuple(components), sum(map(len, weights[:-1])))


def _search(
    sample: Sample, shrinkage: float, rng: np.random.Generator
) -> tuple[list[Mixture], Array]:
    """Mixtures of growing size, and the shares that serve a held-out quarter of the rows best."""
    held_out, sample = sample[: len(sample) // 4], sample[len(sample) // 4 :]
    members = [_single_gaussian(sample, shrinkage)]
    scores = [members[0].log_likelihood(held_out.rows)]
    shares, best, failures = np.ones(1), float(held_out.weights @ scores[0]), 0
    for size in _SIZES:
        if size * _MIN_ROWS_PER_COMPONENT > len(sample) or failures == 2:
            break
        start = _kmeans_start(members[0], sample.rows, size, rng)
        member = _em_steps(start, sample, shrinkage, _SEARCH_STEPS)
        score = member.log_likelihood(held_out.rows)
        tried, total = stacking_weights(np.column_stack([*scores, score]), held_out.weights)
        if total > best + _MIN_GAIN:
            members, scores, shares, best = [*members, member], [*scores, score], tried, total
        else:
            failures += 1
    return members, shares


def stacking_weights(scores: Array, weights: Array) -> tuple[Array, float]:
    """The s that maximise Σᵢ wᵢ log Σⱼ sⱼ exp(scoreᵢⱼ), with a row more each; and the sum."""
    shares = np.full(scores.shape[1], 1 / scores.shape[1])
    likelihoods = softmax(scores, axis=1)
    for _ in range(_STEPS):
        counts = shares * (weights / (likelihoods @ shares) @ likelihoods) + 1
        shares = counts / counts.sum()
    return shares, weights @ logsumexp(scores + np.log(shares), axis=1)


def _shrinkage(sample: Sample) -> float:
    """How many rows' worth of its own diagonal to add to the covariance.

    Under an inverse Wishart prior of ν rows, correlations have a mean square near 1/ν. The mean
    square is estimated with its sampling error taken out, and half of that ν is used, since real
    correlations are more uneven than that prior's.
    """
    rows, counts, total_count = sample.rows, sample.weights[:, None], sample.weights.sum()
    weights = np.broadcast_to(1 / (1 + rows.var), rows.X.shape)
    values = weights * rows.X
    information, products = weights.T @ (counts * weights), values.T @ (counts * values)
    if rows.cov is not None:
        cov = np.broadcast_to(rows.cov, (len(rows), *products.shape))
        products -= np.einsum("ni,nj,nij->ij", counts * weights, weights, cov)
    pairs = ~np.eye(len(products), dtype=bool)
    excess, total = (products**2 - information)[pairs].sum(), (information**2)[pairs].sum()
    return 0.5 * (total / excess if excess * total_count > total else total_count)


def _rank(sample: Sample) -> int:
    """As many factors as the rows can afford, and at least those that stand clear of chance.

    Independent features have no eigenvalue far above (1 + √(d/n))², the Marchenko–Pastur edge.
    """
    rows, n, d = sample.rows, sample.weights.sum(), sample.rows.X.shape[1]
    values = np.sqrt(sample.weights)[:, None] * rows.X / (1 + rows.var)
    lengths = np.linalg.norm(values, axis=0)
    spectrum = np.linalg.svd(values / np.where(lengths > 0, lengths, 1.0), compute_uv=False)
    clear = np.count_nonzero(spectrum > 1 + np.sqrt(d / n))
    return int(min(max(clear + 1, n // _ROWS_PER_FACTOR), _SINGLE_RANK, d))


def _single_gaussian(sample: Sample, shrinkage: float) -> Mixture:
    d = sample.rows.X.shape[1]
    start = Component(np.zeros(d), np.zeros((d, _rank(sample))), np.ones(d))
    return _em_steps(Mixture(np.ones(1), (start,)), sample, shrinkage, _STEPS)


def _kmeans_start(single: Mixture, rows: NoisyRows, size: int, rng: np.random.Generator) -> Mixture:
    """A start for EM: k-means of the rows' posterior means, and the covariance left within them."""
    points = np.concatenate([only.posterior_means() for _, (only,), _ in single.blocks(rows)])
    centres, _ = kmeans_plusplus(points, size, random_state=rng.integers(2**31))
    for _ in range(5):
        nearest = pairwise_distances_argmin(points, centres)
        for k in np.unique(nearest):
            centres[k] = points[nearest == k].mean(axis=0)
    whole, d = single.components[0], points.shape[1]
    offsets, rank = centres[nearest] - points.mean(axis=0), whole.loadings.shape[1]
    values, vectors = np.linalg.eigh(whole.covariance - offsets.T @ offsets / len(points))
    within = (vectors * values.clip(whole.uniqueness.min())) @ vectors.T
    rank = _MIXTURE_RANK if rank > 1.5 * _MIXTURE_RANK else rank  # a smaller cut saves no time
    start = Component(whole.mean, np.zeros((d, rank)), np.diag(within))
    for _ in range(5):
        start = start.fitted_to(whole.mean, within)
    components = (replace(start, mean=centre) for centre in centres)
    return Mixture(np.full(size, 1 / size), tuple(components))


def _em_steps(mixture: Mixture, sample: Sample, shrinkage: float, steps: int) -> Mixture:
    """Steps of EM. Covariances are shrunk to the pooled one, and that to its diagonal.

    A row's worth of the identity keeps a variance from collapsing onto repeated exact values.
    """
    n, before = sample.weights.sum(), -np.inf
    for _ in range(steps):
        counts, means, scatters, likelihood = _e_step(mixture, sample)
        scatter = scatters.sum(axis=0)
        diagonal = np.diag((np.diag(scatter) + 1) / (n + 1))
        pooled = (scatter + (shrinkage + 1) * diagonal) / (n + shrinkage + 1)
        covariances = pooled[None]
        if len(counts) > 1:
            covariances = (scatters + _POOLING * pooled) / (counts + _POOLING)[:, None, None]
        components = map(Component.fitted_to, mixture.components, means, covariances)
        mixture = Mixture((counts + 1) / (counts + 1).sum(), tuple(components))
        if abs(likelihood - before) < _TOLERANCE:
            break
        before = likelihood
    return mixture


def _e_step(mixture: Mixture, sample: Sample) -> tuple[Array, Array, Array, float]:
    """The true rows' count, mean and scatter in each component, and the mean log-likelihood.

    With responsibilities q, the scatter about the old mean is Σ q (V + V (u uᵀ − P) V).
    """
    size, d = len(mixture.weights), sample.rows.X.shape[1]
    counts = np.full(size, np.finfo(float).eps)  # an empty component keeps its mean
    scores, curvatures, likelihood = np.zeros((size, d)), np.zeros((size, d, d)), 0.0
    for place, marginals, joint in mixture.blocks(sample.rows):
        totals, weights = np.logaddexp.reduce(joint, axis=1), sample.weights[place]
        likelihood += weights @ totals / sample.weights.sum()
        responsibilities = weights * np.exp(joint.T - totals)
        for k, (shares, marginal) in enumerate(zip(responsibilities, marginals, strict=True)):
            counts[k] += shares.sum()
            scores[k] += shares @ marginal.scores
            curvatures[k] += (marginal.scores.T * shares) @ marginal.scores
            curvatures[k] -= marginal.total_precision(shares)
    means = np.array([component.mean for component in mixture.components])
    covariances = np.array([component.covariance for component in mixture.components])
    shifts = np.einsum("kij,kj->ki", covariances, scores) / counts[:, None]
    scatters = counts[:, None, None] * (covariances - shifts[:, :, None] * shifts[:, None, :])
    scatters += covariances @ curvatures @ covariances
    return counts, means + shifts, (scatters + scatters.mT) / 2, likelihood
