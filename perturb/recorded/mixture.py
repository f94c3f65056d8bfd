"""A mixture of Gaussians fitted through noise: extreme deconvolution (Bovy, Hogg and Roweis).

If the rows have classes, each Gaussian belongs to one, as in mixture discriminant analysis. Rows
here are standardised, so that each feature's true variance is near 1. A missing value is 0 with an
infinite variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import logsumexp, softmax
from sklearn.cluster import kmeans_plusplus

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.gaussian import Component, Marginal
from perturb.recorded.limits import LimitedMarginal, LimitedRows
from perturb.recorded.units import feature_moments

_BLOCK_ENTRIES = 1 << 22
_SINGLE_RANK, _MIXTURE_RANK = 24, 8  # many Gaussians share the rows, so each affords fewer factors
_POOLING = 10.0  # rows' worth of the pooled covariance in each component's own
_SIZES = (1, 2, 4, 8, 16)  # for each class
_MIN_ROWS_PER_COMPONENT, _ROWS_PER_FACTOR = 15, 15
_MAX_SEARCH_ROWS = 4000  # the sizes are chosen on so many. The last steps use every row
_STEPS, _SEARCH_STEPS, _LAST_STEPS = 30, 8, 2
_MIN_GAIN = 2.0  # in the held-out log-likelihood, for a larger mixture to be kept
_TOLERANCE = 1e-4  # in the log-likelihood of a value


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows, with what else is known of each."""

    rows: NoisyRows
    weights: Array  # (n,) positive: how many rows each counts as
    groups: Array  # (n,) codes, which replicates of one object share
    classes: Array  # (n,) codes

    @classmethod
    def of(cls, rows: NoisyRows, weights: Array | None = None, groups: Array | None = None) -> Self:
        """Rows of one class. By default each counts once, and is an object of its own."""
        n = len(rows)
        weights = np.ones(n) if weights is None else weights
        return cls(rows, weights, np.arange(n) if groups is None else groups, np.zeros(n, int))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: slice | Array) -> "Sample":
        return Sample(self.rows[at], self.weights[at], self.groups[at], self.classes[at])

    def without(self, fold: Array) -> "Sample":
        return self[np.delete(np.arange(len(self)), fold)]

    def by_class(self) -> list["Sample"]:
        return [self[self.classes == code] for code in range(self.classes.max() + 1)]


def class_folds(codes: Array, groups: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Up to `count` stratified folds of whole groups.

    Every fit needs every class, so a group is in no fold if its fold would take a class away.
    """
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), codes[first]))
    places, folds = np.argsort(order)[groups] % count, []
    for fold in range(count):
        is_held_out = places == fold
        is_needed = np.isin(groups, groups[~np.isin(codes, codes[~is_held_out])])
        folds.append(np.flatnonzero(is_held_out & ~is_needed))
    return [fold for fold in folds if len(fold)]


@dataclass(frozen=True, eq=False)
class Mixture:
    """Σₖ πₖ N(mₖ, Vₖ)."""

    weights: Array
    components: tuple[Component, ...]
    classes: Array  # (K,)
    is_tied: bool = False  # whether there is one Gaussian a class, and all share a covariance

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        components = tuple(Component(**each) for each in fields["components"])
        return cls(fields["weights"], components, fields["classes"])

    def of_class(self, code: int) -> "Mixture":
        """One class's components, whose weights add up to its share."""
        own = np.flatnonzero(self.classes == code)
        return Mixture(self.weights[own], tuple(self.components[k] for k in own), self.classes[own])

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
            block = rows[place := slice(start, start + step)]
            kind: Any = LimitedMarginal if isinstance(block, LimitedRows) else Marginal
            marginals = [kind(component, block) for component in self.components]
            densities = np.column_stack([marginal.log_density() for marginal in marginals])
            yield place, marginals, densities + np.log(self.weights)

    def log_likelihood(self, rows: NoisyRows) -> Array:
        """log p(w), shape (n,)."""
        return np.concatenate([logsumexp(joint, axis=1) for _, _, joint in self.blocks(rows)])


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Mixtures of growing size, to be averaged."""

    members: list[Mixture]
    shares: Array
    shrinkage: float

    @classmethod
    def fit(cls, whole: Sample, size: int | None, rng: np.random.Generator) -> Self:
        """One mixture of `size` Gaussians a class, or with None those that held-out rows favour."""
        shrinkage, firsts = _shrinkage(whole), np.unique(whole.classes, return_index=True)[1]
        sample = whole[np.union1d(rng.permutation(len(whole))[:_MAX_SEARCH_ROWS], firsts)]
        folds = class_folds(sample.classes, sample.groups, 4, rng)
        if size or not folds or len(sample) < 4 * _MIN_ROWS_PER_COMPONENT:
            only = _tied_gaussians(sample, shrinkage)
            if size and size > 1:
                start = _kmeans_start(only, sample, size, 1, rng)
                only = _em_steps(start, sample, shrinkage, _STEPS)
            return cls([only], np.ones(1), shrinkage)

        held_out, sample = sample[folds[0]], sample.without(folds[0])
        members = [_tied_gaussians(sample, shrinkage)]
        scores = [_log_joint(members[0], held_out)]
        shares, best, failures = np.ones(1), float(held_out.weights @ scores[0]), 0
        most = max(np.bincount(sample.classes).max() // _MIN_ROWS_PER_COMPONENT, 1)
        for size in _SIZES[1:] if len(firsts) == 1 else _SIZES:
            if size > most or failures == 2:
                break
            start = _kmeans_start(members[0], sample, size, _MIN_ROWS_PER_COMPONENT, rng)
            member = _em_steps(start, sample, shrinkage, _SEARCH_STEPS)
            score = _log_joint(member, held_out)
            tried, total = _stacking_weights(np.column_stack([*scores, score]), held_out.weights)
            if total > best + _MIN_GAIN:
                members, scores, shares, best = [*members, member], [*scores, score], tried, total
            elif size > 1:
                failures += 1
        return cls(members, shares, shrinkage)

    def refitted(self, sample: Sample) -> Self:
        """Each member after a few steps of EM on these rows, which largely forgets any others."""
        members = [_em_steps(each, sample, self.shrinkage, _LAST_STEPS) for each in self.members]
        return replace(self, members=members)

    def average(self) -> Mixture:
        weights = [s * member.weights for s, member in zip(self.shares, self.members, strict=True)]
        components = tuple(each for member in self.members for each in member.components)
        classes = [member.classes for member in self.members]
        return Mixture(np.concatenate(weights), components, np.concatenate(classes))


def _log_joint(mixture: Mixture, sample: Sample) -> Array:
    """log p(w, class), shape (n,)."""
    logs = np.empty(len(sample))
    for code in np.unique(sample.classes):
        own = sample.classes == code
        logs[own] = mixture.of_class(code).log_likelihood(sample.rows[own])
    return logs


def _stacking_weights(scores: Array, weights: Array) -> tuple[Array, float]:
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


def _tied_gaussians(sample: Sample, shrinkage: float) -> Mixture:
    """EM starts from each class's moments, since it is slow to shrink a variance under noise."""
    members, observed = sample.by_class(), np.isfinite(sample.rows.var)
    means, spreads = np.stack([feature_moments(m.rows, m.weights) for m in members], axis=1)
    counts = sample.weights[:, None] * observed
    within = ((counts * spreads[sample.classes] ** 2).sum(axis=0) + 1) / (counts.sum(axis=0) + 1)
    loadings, size = np.zeros((len(within), _rank(sample))), len(means)
    starts = tuple(Component(mean, loadings, within) for mean in means)
    mixture = Mixture(np.full(size, 1 / size), starts, np.arange(size), is_tied=True)
    return _em_steps(mixture, sample, shrinkage, _STEPS)


def _kmeans_start(
    tied: Mixture, sample: Sample, most: int, min_rows: int, rng: np.random.Generator
) -> Mixture:
    """A start for EM: k-means of each class's posterior means, and the covariance left within."""
    sizes = (np.bincount(sample.classes) // min_rows).clip(1, most)
    components = []
    for code, (whole, size) in enumerate(zip(tied.components, sizes, strict=True)):
        centres, within = whole.mean[None], whole.covariance
        if size > 1:
            blocks = tied.of_class(code).blocks(sample.rows[sample.classes == code])
            points = np.concatenate([only.posterior_means() for _, (only,), _ in blocks])
            centres, _ = kmeans_plusplus(points, int(size), random_state=rng.integers(2**31))
            for _ in range(5):
                nearest = vq(points, centres)[0]
                for k in np.unique(nearest):
                    centres[k] = points[nearest == k].mean(axis=0)
            offsets = centres[nearest] - points.mean(axis=0)
            values, vectors = np.linalg.eigh(within - offsets.T @ offsets / len(points))
            within = (vectors * values.clip(whole.uniqueness.min())) @ vectors.T
        d, rank = whole.loadings.shape
        rank = _MIXTURE_RANK if rank > 1.5 * _MIXTURE_RANK else rank  # a smaller cut saves no time
        start = Component(whole.mean, np.zeros((d, rank)), np.diag(within))
        for _ in range(5):
            start = start.fitted_to(whole.mean, within)
        components += [replace(start, mean=centre) for centre in centres]
    classes = np.repeat(tied.classes, sizes)
    return Mixture((tied.weights / sizes)[classes], tuple(components), classes)


def _em_steps(mixture: Mixture, sample: Sample, shrinkage: float, steps: int) -> Mixture:
    """Steps of EM. Covariances are shrunk to the pooled one, and that to its diagonal.

    A row's worth of the identity keeps a variance from collapsing onto repeated exact values.
    """
    n, members, before = sample.weights.sum(), sample.by_class(), -np.inf
    for _ in range(steps):
        sums = [_e_step(mixture.of_class(code), rows) for code, rows in enumerate(members)]
        counts, means, scatters, likelihoods = map(np.concatenate, zip(*sums, strict=True))
        scatter = scatters.sum(axis=0)
        diagonal = np.diag((np.diag(scatter) + 1) / (n + 1))
        pooled = (scatter + (shrinkage + 1) * diagonal) / (n + shrinkage + 1)
        if mixture.is_tied:
            shared = mixture.components[0].fitted_to(means[0], pooled)
            components = tuple(replace(shared, mean=mean) for mean in means)
        else:
            covariances = (scatters + _POOLING * pooled) / (counts + _POOLING)[:, None, None]
            components = tuple(map(Component.fitted_to, mixture.components, means, covariances))
        mixture = replace(mixture, weights=(counts + 1) / (counts + 1).sum(), components=components)
        if abs(likelihoods.sum() - before) < _TOLERANCE * n * len(pooled):
            break
        before = likelihoods.sum()
    return mixture


def _e_step(mixture: Mixture, sample: Sample) -> tuple[Array, Array, Array, Array]:
    """The true rows' count, mean and scatter in each component, and each row's log-likelihood.

    With responsibilities q, the scatter about the old mean is Σ q (V + V (u uᵀ − P) V).
    """
    size, d = len(mixture.weights), sample.rows.X.shape[1]
    counts = np.full(size, np.finfo(float).eps)  # an empty component keeps its mean
    scores, curvatures, totals = np.zeros((size, d)), np.zeros((size, d, d)), np.empty(len(sample))
    for place, marginals, joint in mixture.blocks(sample.rows):
        totals[place] = np.logaddexp.reduce(joint, axis=1)
        responsibilities = sample.weights[place] * np.exp(joint.T - totals[place])
        for k, (shares, marginal) in enumerate(zip(responsibilities, marginals, strict=True)):
            counts[k] += shares.sum()
            scores[k] += shares @ marginal.scores
            curvatures[k] += (marginal.scores.T * shares) @ marginal.scores
            by_noise = shares.sum(keepdims=True) if sample.rows.is_common else shares
            curvatures[k] -= marginal.precision.weighted_sum(by_noise)
    means = np.array([component.mean for component in mixture.components])
    covariances = np.array([component.covariance for component in mixture.components])
    shifts = np.einsum("kij,kj->ki", covariances, scores) / counts[:, None]
    scatters = counts[:, None, None] * (covariances - shifts[:, :, None] * shifts[:, None, :])
    scatters += covariances @ curvatures @ covariances
    return counts, means + shifts, (scatters + scatters.mT) / 2, sample.weights * totals
