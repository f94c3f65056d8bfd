"""A mixture of Gaussians fitted through noise: extreme deconvolution (Bovy, Hogg and Roweis).

Rows here are standardised, so that each feature's true variance is near 1. A missing value is 0
with an infinite variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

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
class Mixture:
    """Σₖ πₖ N(mₖ, Vₖ)."""

    weights: Array
    components: tuple[Component, ...]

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


def fit_mixture(rows: NoisyRows, size: int | None, rng: np.random.Generator) -> Mixture:
    """A mixture of `size` Gaussians, or with None an average of mixtures of growing size."""
    shrinkage = _shrinkage(rows)
    sample = rows[rng.permutation(len(rows))[:_MAX_SEARCH_ROWS]]
    if size is None and len(sample) >= 2 * _SIZES[0] * _MIN_ROWS_PER_COMPONENT:
        members, shares = _search(sample, shrinkage, rng)
    else:
        fitted = _single_gaussian(sample, shrinkage)
        if size is not None and size > 1:
            fitted = _em_steps(_kmeans_start(fitted, sample, size, rng), sample, shrinkage, _STEPS)
        members, shares = [fitted], np.ones(1)
    members = [_em_steps(member, rows, shrinkage, _LAST_STEPS) for member in members]
    weights = [share * member.weights for share, member in zip(shares, members, strict=True)]
    components = (component for member in members for component in member.components)
    return Mixture(np.concatenate(weights), tuple(components))


def _search(
    rows: NoisyRows, shrinkage: float, rng: np.random.Generator
) -> tuple[list[Mixture], Array]:
    """Mixtures of growing size, and the shares that serve a held-out quarter of the rows best."""
    held_out, rows = rows[: len(rows) // 4], rows[len(rows) // 4 :]
    members = [_single_gaussian(rows, shrinkage)]
    scores = [members[0].log_likelihood(held_out)]
    shares, best, failures = np.ones(1), scores[0].sum(), 0
    for size in _SIZES:
        if size * _MIN_ROWS_PER_COMPONENT > len(rows) or failures == 2:
            break
        member = _em_steps(
            _kmeans_start(members[0], rows, size, rng), rows, shrinkage, _SEARCH_STEPS
        )
        score = member.log_likelihood(held_out)
        tried, total = _stacking_weights(np.column_stack([*scores, score]))
        if total > best + _MIN_GAIN:
            members, scores, shares, best = [*members, member], [*scores, score], tried, total
        else:
            failures += 1
    return members, shares


def _stacking_weights(scores: Array) -> tuple[Array, float]:
    """The shares s that maximise Σᵢ log Σⱼ sⱼ exp(scoreᵢⱼ), with a row more each; and that sum."""
    shares = np.full(scores.shape[1], 1 / scores.shape[1])
    for _ in range(_STEPS):
        counts = softmax(scores + np.log(shares), axis=1).sum(axis=0) + 1
        shares = counts / counts.sum()
    return shares, logsumexp(scores + np.log(shares), axis=1).sum()


def _shrinkage(rows: NoisyRows) -> float:
    """How many rows' worth of the identity to add to the covariance.

    Under an inverse Wishart prior of ν rows, correlations have a mean square near 1/ν. The mean
    square is estimated with its sampling error taken out, and half of that ν is used, since real
    correlations are more uneven than that prior's.
    """
    weights = np.broadcast_to(1 / (1 + rows.var), rows.X.shape)
    values = weights * rows.X
    information, products = weights.T @ weights, values.T @ values
    if rows.cov is not None:
        cov = np.broadcast_to(rows.cov, (len(rows), *products.shape))
        products -= np.einsum("ni,nj,nij->ij", weights, weights, cov)
    pairs = ~np.eye(len(products), dtype=bool)
    excess, total = (products**2 - information)[pairs].sum(), (information**2)[pairs].sum()
    return 0.5 * (total / excess if excess * len(rows) > total else len(rows))


def _rank(rows: NoisyRows) -> int:
    """As many factors as the rows can afford, and at least those that stand clear of chance.

    Independent features have no eigenvalue far above (1 + √(d/n))², the Marchenko–Pastur edge.
    """
    n, d = rows.X.shape
    values = rows.X / (1 + rows.var)
    lengths = np.linalg.norm(values, axis=0)
    spectrum = np.linalg.svd(values / np.where(lengths > 0, lengths, 1.0), compute_uv=False)
    clear = np.count_nonzero(spectrum > 1 + np.sqrt(d / n))
    return int(min(max(clear + 1, n // _ROWS_PER_FACTOR), _SINGLE_RANK, d))


def _single_gaussian(rows: NoisyRows, shrinkage: float) -> Mixture:
    d = rows.X.shape[1]
    start = Component(np.zeros(d), np.zeros((d, _rank(rows))), np.ones(d))
    return _em_steps(Mixture(np.ones(1), (start,)), rows, shrinkage, _STEPS)


def _kmeans_start(single: Mixture, rows: NoisyRows, size: int, rng: np.random.Generator) -> Mixture:
    """A start for EM: k-means of the rows' posterior means, each with the single covariance."""
    points = np.concatenate([only.posterior_means() for _, (only,), _ in single.blocks(rows)])
    centres, _ = kmeans_plusplus(points, size, random_state=rng.integers(2**31))
    for _ in range(5):
        nearest = pairwise_distances_argmin(points, centres)
        for k in np.unique(nearest):
            centres[k] = points[nearest == k].mean(axis=0)
    whole, d = single.components[0], points.shape[1]
    if whole.loadings.shape[1] > 1.5 * _MIXTURE_RANK:  # a smaller cut would save no time
        narrow = Component(whole.mean, np.zeros((d, _MIXTURE_RANK)), np.ones(d))
        for _ in range(5):
            narrow = narrow.fitted_to(whole.mean, whole.covariance)
        whole = narrow
    components = (Component(centre, 0.8 * whole.loadings, whole.uniqueness) for centre in centres)
    return Mixture(np.full(size, 1 / size), tuple(components))


def _em_steps(mixture: Mixture, rows: NoisyRows, shrinkage: float, steps: int) -> Mixture:
    """Steps of EM. Covariances are shrunk to the pooled one, and that to the identity."""
    identity, before = np.eye(rows.X.shape[1]), -np.inf
    for _ in range(steps):
        counts, means, scatters, likelihood = _e_step(mixture, rows)
        pooled = (scatters.sum(axis=0) + shrinkage * identity) / (len(rows) + shrinkage)
        covariances = pooled[None]
        if len(counts) > 1:
            covariances = (scatters + _POOLING * pooled) / (counts + _POOLING)[:, None, None]
        components = map(Component.fitted_to, mixture.components, means, covariances)
        mixture = Mixture((counts + 1) / (counts + 1).sum(), tuple(components))
        if abs(likelihood - before) < _TOLERANCE:
            break
        before = likelihood
    return mixture


def _e_step(mixture: Mixture, rows: NoisyRows) -> tuple[Array, Array, Array, float]:
    """The true rows' count, mean and scatter in each component, and the mean log-likelihood.

    With responsibilities q, the scatter about the old mean is Σ q (V + V (u uᵀ − P) V).
    """
    size, d = len(mixture.weights), rows.X.shape[1]
    counts = np.full(size, np.finfo(float).eps)  # an empty component keeps its mean
    scores, curvatures, likelihood = np.zeros((size, d)), np.zeros((size, d, d)), 0.0
    for _, marginals, joint in mixture.blocks(rows):
        likelihood += logsumexp(joint, axis=1).sum() / len(rows)
        for k, (shares, marginal) in enumerate(
            zip(softmax(joint, axis=1).T, marginals, strict=True)
        ):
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
