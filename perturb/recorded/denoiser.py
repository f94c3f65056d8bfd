"""A transformer that replaces recorded rows by their posterior means."""

from dataclasses import asdict
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from perturb._checks import Array
from perturb.data.table import Correlations, Errors, Limits
from perturb.models.classifier import generator_of, read_sample_weight
from perturb.models.gram import AS_FLOATS
from perturb.noise import NoiseLike
from perturb.recorded.deconvolution import Posterior, Prior, fit_prior
from perturb.recorded.estimator import DeconvolvingEstimator


class Denoiser(OneToOneFeatureMixin, TransformerMixin, DeconvolvingEstimator):
    """w → E[x | w]: the best guess at the true row x behind each recorded row w = x + ε.

    `fit` learns the distribution of the true rows, a mixture of Gaussians, and uses no labels.
    A badly measured or missing value is then filled in from the row's better ones. The output
    has one column a feature, in the features' own units, and suits any model.

    Parameters
    ----------
    errors : str, list of str or mapping, optional
        Which columns of X hold standard deviations. For a data frame, what `read_table` takes,
        such as ``"{}_err"``; features with no error column are exact. ``"stacked"`` means that X
        is ``np.hstack([values, standard_deviations])``. A value is missing if it is NaN, or if
        its error bar is NaN or infinite. A feature with no error bar in training is exact.
    correlations : str, list of str or mapping, optional
        Which columns of a data frame hold the correlations or covariances between two features'
        errors, as `read_table` takes them, such as ``"{}_{}_corr"``. They are never features.
    limits : str, list of str or mapping, optional
        Which columns of X flag values as limits: ``<`` or 1 where the true value is under the one
        given, ``>`` or -1 where it is over. For a data frame, what `read_table` takes, such as
        ``"l_{}"``. ``"stacked"`` means that X ends with a flag for each feature.
    noise : GaussianNoise, float or array of shape (d,), optional
        Noise that all rows share, in place of `errors`. With neither, only missing values change.
    n_components : int, optional
        The number of Gaussians. By default held-out rows choose it; 1 is quickest.
    random_state : int, RandomState, Generator or None
        Seeds the fit of the mixture.

    Attributes
    ----------
    n_components_ : int
        The number of Gaussians in the fitted mixture.
    """

    def __init__(
        self,
        *,
        errors: Errors = None,
        limits: Limits = None,
        correlations: Correlations = None,
        noise: NoiseLike = None,
        n_components: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.errors = errors
        self.limits = limits
        self.correlations = correlations
        self.noise = noise
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the distribution of the true rows from `X` and its error columns, without `y`.

        `sample_weight`, of shape (n,), is how much each row counts in that distribution.
        """
        self.__dict__.pop("_prior_arrays", None)  # a failed fit must not leave half an older one
        table = validate_data(self, self._as_numbers(X), **AS_FLOATS)
        sample = self._training_sample(table, read_sample_weight(sample_weight, len(table)), None)
        prior = fit_prior(sample, components=self.n_components, rng=generator_of(self.random_state))
        self._prior_arrays, self.n_components_ = asdict(prior), len(prior.mixture.weights)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return each row's posterior mean, shape (m, d). Exact values stay as they are."""
        return self.posterior(X).mean

    def posterior(self, X: ArrayLike) -> Posterior:
        """Return the distribution of each true row.

        Returns
        -------
        Posterior
            ``.mean`` and ``.variance`` of shape (m, d), ``.covariance`` of shape (m, d, d), and
            ``.sample(rng, draws)``.
        """
        rows = self._rows(X)
        return Prior.from_dict(self._prior_arrays).posterior(rows)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the features, shape (d,), without those of their error columns."""
        check_is_fitted(self)
        places = [self._columns.index(name) for name in self._roles["features"]]
        return super().get_feature_names_out(input_features)[places]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_prior_arrays")
