"""A transformer that replaces recorded rows by their posterior means."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from perturb._checks import Array
from perturb._parallel import root_seed
from perturb._stored import Stored
from perturb.data.groups import duplicate_rows
from perturb.data.options import Correlations, Errors, Limits
from perturb.models.classifier import generator_of, read_sample_weight
from perturb.models.gram import AS_FLOATS, masked_as_nan
from perturb.models.splitting import as_groups
from perturb.noise import NoiseLike, NoisyRows
from perturb.recorded.deconvolution import Posterior, Prior, fit_prior
from perturb.recorded.error_columns import ErrorColumns, with_numeric_flags
from perturb.recorded.mixture import Sample


class DeconvolvingEstimator(Stored, BaseEstimator):
    """An estimator that finds the noise in the columns of X, and fits a prior to the true rows."""

    limits: Limits
    correlations: Correlations = None  # for pickles from before it was a parameter
    n_components: int | None
    random_state: Any

    def _training_sample(self, table: Array, weights: Array, groups: ArrayLike | None) -> Sample:
        """The rows of a validated X whose `weights` are positive, with their noise."""
        columns, rows = ErrorColumns.of(self, table).fitted_to(table)
        kept = weights > 0
        self._column_roles = dict(vars(columns))
        counts = weights[kept]
        if counts.min() != 1 or (counts % 1).any():  # they are no counts, so only ratios matter
            counts = counts / counts.mean()
        codes = duplicate_rows(rows.X) if groups is None else as_groups(groups, len(rows))
        return Sample.of(rows[kept], counts, None if codes is None else codes[kept])

    def _seed(self) -> int:
        return root_seed(generator_of(self.random_state))

    def _rows(self, X: ArrayLike) -> NoisyRows:
        check_is_fitted(self)
        return ErrorColumns(**self._column_roles).read(self._validate(X, reset=False))

    def _validate(self, X: ArrayLike, *, reset: bool) -> Array:
        X = masked_as_nan(with_numeric_flags(X, self.limits))
        return validate_data(self, X, reset=reset, **AS_FLOATS)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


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
        table = self._validate(X, reset=True)
        sample = self._training_sample(table, read_sample_weight(sample_weight, len(table)), None)
        prior = fit_prior(sample, components=self.n_components, rng=self._seed())
        self._prior_arrays, self.n_components_ = prior.to_dict(), len(prior.weights)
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
        return super().get_feature_names_out(input_features)[self._column_roles["features"]]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_prior_arrays")
