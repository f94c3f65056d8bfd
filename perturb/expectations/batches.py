"""Moments of k(x', y') for two rows in one batch, which are jointly Gaussian.

A stationary kernel sees only x' − y', which is one Gaussian row against the origin. The inner
product is still a quadratic form. In a product of the two kinds, the stationary factor tilts the
joint noise, as in `products`.
"""

from itertools import combinations_with_replacement

import numpy as np

from perturb.expectations.base import Expectations
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.moments import Moments
from perturb.expectations.products import ProductTile
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs


def batch_moments(kernel: Expectations, pairs: RowPairs) -> Moments | None:
    """The moments at each pair, if a rule reaches them. The drift is from the biased rows."""
    origin = NoisyRows.clean(np.zeros((1, pairs.a.X.shape[1])))
    if kernel.is_stationary:
        return kernel.pairs(pairs.difference, origin)
    inner = InnerProducts.in_batches(pairs)
    if moments := kernel.of_dots(inner.forms()):
        return moments
    terms = [term for term in kernel.summands() if not term.is_white]
    products = [s.factors * t.factors for s, t in combinations_with_replacement(terms, 2)]
    is_standard = all(term.is_standard for term in terms)
    if not (is_standard and all(p.is_within_reach(correlated=p.degree > 0) for p in products)):
        return None
    return ProductTile(pairs.difference, origin, inner).moments(terms)
