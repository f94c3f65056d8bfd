"""Edits that come from the noise model.

Each adds its own change to the matrix it is given, so earlier edits in a chain are kept.
"""

from typing import ClassVar

import numpy as np

from perturb._checks import Array, as_number
from perturb.edits.base import Edit, RowArrays, TrainingRows, row_arrays
from perturb.kernels.base import expectations_of
from perturb.models.classifier import NotApplicable, constructor_noise, needing_moments
from perturb.moments.unbiased import unbiased_matrix
from perturb.noise import NoiseLike, NoisyRows, noisy_rows


class _NoiseEdit(Edit):
    def __init__(self, *, noise: NoiseLike = None, scale: float = 1.0) -> None:
        self.noise = noise
        self.scale = scale

    def _learn(self, train: TrainingRows, given: RowArrays | None) -> NoisyRows:
        """Keep the kernel and the rows, with this edit's own noise or else the `given` one."""
        name = type(self).__name__
        self.scale_ = as_number(self.scale, f"{name}'s scale", least=0)
        if train.X is None:
            raise NotApplicable(
                f"{name} needs the input rows, which kernel='precomputed' does not give: pass "
                "the rows and a kernel, which in apply are X= and kernel="
            )
        self.kernel_, self._units = train.kernel, train._units
        self.noise_ = None if self.noise is None else constructor_noise(self.noise, self)
        if self.noise_ is not None:
            rows = self._with_own_noise(train.X)
        elif given is not None:
            rows = NoisyRows(*given).scale_noise(self.scale_)
        else:
            raise ValueError(
                f"{name} needs to know the noise: give {name}(noise=...), or error bars in "
                f"fit(X, y, noise_std=...), or train_noise in compare_edits"
            )
        self._rows = row_arrays(rows)
        return rows

    def _with_own_noise(self, X: Array) -> NoisyRows:
        """The noise is stated in the user's units, which may not be those of `X`."""
        centre, scale, columns = self._units
        stated = noisy_rows(X * scale + centre, self.noise_, columns=columns)
        return stated.scale_noise(self.scale_ / scale).around(X)

    def _moment(self, name: str, a: NoisyRows, b: NoisyRows) -> Array:
        with needing_moments(type(self).__name__, self.kernel_):
            return expectations_of(self.kernel_).matrix(a, b, name)


class _DriftEdit(_NoiseEdit):
    """Adds or removes the drift E K' − K."""

    _sign: ClassVar[int] = 1

    def __init__(
        self, *, noise: NoiseLike = None, scale: float = 1.0, new_rows: str = "two-sided"
    ) -> None:
        super().__init__(noise=noise, scale=scale)
        self.new_rows = new_rows

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        rows = self._learn(train, train._expected if self._sign > 0 else train._carried)
        if self.new_rows not in ("one-sided", "two-sided"):
            raise ValueError(f"new_rows must be 'one-sided' or 'two-sided', not {self.new_rows!r}")
        self._new = train._new
        return self._edited(K, rows, rows)

    def edit_new(self, K: Array, X: Array | None) -> Array:
        assert X is not None  # edit_train refuses precomputed kernels
        rows = NoisyRows(*self._rows)
        if self.new_rows == "one-sided":
            new = NoisyRows.clean(X)
        elif self.noise_ is not None:
            new = self._with_own_noise(X)
        elif self._new is not None:
            new = NoisyRows(*self._new).around(X).scale_noise(self.scale_)
        else:
            new = rows.mean_noise_around(X)
        return self._edited(K, new, rows)

    def _edited(self, K: Array, a: NoisyRows, b: NoisyRows) -> Array:
        """K, edited as the matrix of `a` against `b`. For the training rows, `b` is `a`."""
        clean, mean = expectations_of(self.kernel_).value(a.X, b.X), self._moment("mean", a, b)
        # This order avoids cancellation where the mean is far smaller than the clean value.
        return (K - self._sign * clean) + self._sign * mean


class ExpectedGram(_DriftEdit):
    """E k(x_i + ε_i, x_j + ε_j): the mean of the noisy Gram matrix.

    Parameters
    ----------
    noise : GaussianNoise, float or array of shape (d,), optional
        None takes the noise given to `fit` or `compare_edits`.
    scale : float
        Multiplies the noise's standard deviation.
    new_rows : {"two-sided", "one-sided"}
        "two-sided" averages over noise on the new row too, and suits new rows that are like the
        training rows. A new row gets this edit's own `noise`, or else the training rows' mean
        covariance; under the `recorded_noise` of `compare_edits`, its own error bars. "one-sided"
        averages over the training row's noise only, and suits new rows that bring their own.
    """


class Debias(_DriftEdit):
    """Undo the expected drift of training rows that are already noisy.

    This is the matrix of `unbiased_gram` wherever that exists. For other kernels, and for an RBF
    kernel that is too narrow for the noise, it is K − (E K' − K) at the noisy rows: an
    approximation, which removes the bias of order σ² and leaves one of order σ⁴. The result is
    usually indefinite.

    Parameters
    ----------
    noise : GaussianNoise, float or array of shape (d,), optional
        The noise in the training rows. None takes that given to `fit` or `compare_edits`.
    scale : float
        Multiplies the noise's standard deviation.
    new_rows : {"one-sided", "two-sided"}
        "one-sided" undoes the training row's noise only, and suits clean new rows. "two-sided"
        suits new rows that are as noisy as the training rows.

    Attributes
    ----------
    unbiased_ : bool
        Whether the training matrix is the unbiased one. If so, each new row's is too, unless that
        row's own noise is too large for it.
    """

    _sign = -1

    def __init__(
        self, *, noise: NoiseLike = None, scale: float = 1.0, new_rows: str = "one-sided"
    ) -> None:
        super().__init__(noise=noise, scale=scale, new_rows=new_rows)

    def _edited(self, K: Array, a: NoisyRows, b: NoisyRows) -> Array:
        expectations = expectations_of(self.kernel_)
        estimate = unbiased_matrix(expectations, a, b)
        missing = np.flatnonzero(~np.isfinite(estimate).all(axis=1))
        if a is b:
            self.unbiased_ = not missing.size
        if not self.unbiased_:
            return super()._edited(K, a, b)
        edited = (K - expectations.value(a.X, b.X)) + estimate
        if missing.size:
            edited[missing] = super()._edited(K[missing], a[missing], b)
        return edited


class NoiseDraw(_NoiseEdit):
    """k(x_i + ε_i, x_j + ε_j) for one draw. New rows meet that noisy copy, and get no noise.

    Parameters
    ----------
    noise : GaussianNoise, float or array of shape (d,), optional
        None takes the noise given to `fit` or `compare_edits`.
    scale : float
        Multiplies the noise's standard deviation.
    """

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        rows = self._learn(train, train._expected)
        self.copy_ = rows.sample(train.rng)
        value = expectations_of(self.kernel_).value
        return (K - value(rows.X, rows.X)) + value(self.copy_, self.copy_)

    def edit_new(self, K: Array, X: Array | None) -> Array:
        assert X is not None  # edit_train refuses precomputed kernels
        value = expectations_of(self.kernel_).value
        return (K - value(X, NoisyRows(*self._rows).X)) + value(X, self.copy_)


class EntryNoise(_NoiseEdit):
    """K + E, with E symmetric, Gaussian and otherwise independent. New rows are unchanged.

    Each entry gets the variance that noise on the rows would give it, or else one `std` for all.
    No set of noisy rows has such a matrix, and the result is usually indefinite.

    Parameters
    ----------
    noise : GaussianNoise, float or array of shape (d,), optional
        The noise on the rows. None takes that given to `fit` or `compare_edits`.
    std : float, optional
        In place of `noise`: the standard deviation of every entry of E. It needs no input rows.
    relative : bool
        Whether `std` is a share of the standard deviation of the entries of K.
    scale : float
        Multiplies the standard deviation of `noise`, or `std`.
    """

    def __init__(
        self,
        *,
        noise: NoiseLike = None,
        std: float | None = None,
        relative: bool = False,
        scale: float = 1.0,
    ) -> None:
        super().__init__(noise=noise, scale=scale)
        self.std = std
        self.relative = relative

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        noise = np.triu(train.rng.standard_normal(K.shape) * self._std(K, train))
        return K + noise + np.triu(noise, 1).T

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return K

    def _std(self, K: Array, train: TrainingRows) -> float | Array:
        if self.std is not None:
            if self.noise is not None:
                raise ValueError("EntryNoise takes noise= or std=, not both: leave one out")
            std = as_number(self.std, "EntryNoise's std", least=0)
            std *= as_number(self.scale, "EntryNoise's scale", least=0)
            return std * float(K.std()) if self.relative else std
        if self.relative:
            raise ValueError(
                "EntryNoise's relative=True describes std=: give one, or use "
                "noise=GaussianNoise(relative=...) for noise in proportion to the values"
            )
        rows = self._learn(train, train._expected)
        return np.sqrt(self._moment("variance", rows, rows))
